"""Loops that bound memory by handing a function a few rows at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def _length(rows: Any) -> int:
    return len(jax.tree.leaves(rows)[0])


def _split(rows: Any, chunk_size: int) -> tuple[Any, Array]:
    """Return equal chunks, so that the function compiles once, and which rows are not padding."""
    n = _length(rows)
    n_chunks = -(-n // chunk_size)
    positions = jnp.arange(n_chunks * -(-n // n_chunks)).reshape(n_chunks, -1)
    return jax.tree.map(lambda leaf: leaf[jnp.minimum(positions, n - 1)], rows), positions < n


def map_chunks(function: Callable[[Any], Any], rows: Any, chunk_size: int) -> Any:
    """Apply a function from rows to rows, with at most `chunk_size` of them in each call."""
    n = _length(rows)
    if n <= chunk_size:
        return function(rows)
    results = jax.lax.map(function, _split(rows, chunk_size)[0])
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:n], results)


def sum_chunks(
    function: Callable[[Any, Array], Any], rows: Any, weights: Array, chunk_size: int
) -> Any:
    """Add up `function(rows, weights)` over chunks. Rows of weight 0 must add nothing."""
    if _length(rows) <= chunk_size:
        return function(rows, weights)
    (rows, weights), is_real = _split((rows, weights), chunk_size)
    chunks = rows, weights * is_real.reshape(is_real.shape + (1,) * (weights.ndim - 2))
    shapes = jax.eval_shape(function, *jax.tree.map(lambda leaf: leaf[0], chunks))

    def add(total: Any, chunk: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(*chunk)), None

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), chunks)[0]


def map_wanted(function: Callable[[Array, Array], Array], wanted: Array, chunk_size: int) -> Array:
    """Return `function(rows, columns)` where the matrix `wanted` is true, and 0 elsewhere.

    The work follows the number of true entries, which may change without a recompilation.
    """
    n_columns = wanted.shape[1]
    # Only the last chunk is padded. Keeping chunks short keeps that waste small.
    chunk_size = min(chunk_size, max(1, wanted.size // 32))
    capacity = -(-wanted.size // chunk_size) * chunk_size
    flat = wanted.ravel()
    ranks = jnp.cumsum(flat, dtype=jnp.int32)
    listed = jnp.full(capacity, jnp.argmax(flat), jnp.int32)
    positions = jnp.arange(wanted.size, dtype=jnp.int32)
    listed = listed.at[jnp.where(flat, ranks - 1, capacity)].set(positions, mode="drop")

    def evaluate(chunk: Array | int) -> Array:
        entries = jax.lax.dynamic_slice_in_dim(listed, chunk * chunk_size, chunk_size)
        return function(entries // n_columns, entries % n_columns)

    def fill(chunk: Array, values: Array) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(values, evaluate(chunk), chunk * chunk_size, 0)

    values = jnp.zeros(capacity, jax.eval_shape(evaluate, 0).dtype)
    values = jax.lax.fori_loop(0, -(-ranks[-1] // chunk_size), fill, values)
    return jnp.where(flat, values[ranks - 1], 0).reshape(wanted.shape)
