"""Numba SIMD forms of the hot loops, for CPUs. Each has a JAX form that is its reference."""
