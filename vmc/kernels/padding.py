"""Lengths and arrays, filled up to what a kernel takes at once."""

import jax.numpy as jnp
from jax import Array


def round_up(count: int, multiple: int) -> int:
    """Return the least multiple that is not below `count`."""
    return count + -count % multiple


def pad_to(array: Array, *sizes: int, value: float = 0) -> Array:
    """Fill the last axes up to these sizes."""
    shape = (*array.shape[: array.ndim - len(sizes)], *sizes)
    ends = [(0, size - have) for size, have in zip(shape, array.shape, strict=True)]
    return jnp.pad(array, ends, constant_values=value)


def pad_to_multiple(array: Array, multiple: int, value: float = 0) -> Array:
    """Fill the last axis up to a multiple."""
    return pad_to(array, round_up(array.shape[-1], multiple), value=value)
