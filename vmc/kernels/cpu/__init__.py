"""The hot loops in Numba, with SIMD vectors."""

LANES = 8
"""The numbers in a SIMD vector. Models lay out their tables by it, without loading Numba."""
