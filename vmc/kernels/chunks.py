"""Loops that bound memory by handing a function a few rows at a time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from vmc.kernels.padding import round_up
from vmc.parallel import devices
from vmc.parallel.communicator import PyTree


def _length(rows: PyTree) -> int:
    return len(jax.tree.leaves(rows)[0])


def _split(rows: PyTree, chunk_size: int) -> tuple[PyTree, Array]:
    """Return equal chunks, so that the function compiles once, and which rows are not padding."""
    n = _length(rows)
    n_chunks = -(-n // chunk_size)
    positions = jnp.arange(n_chunks * -(-n // n_chunks)).reshape(n_chunks, -1)
    chunks = jax.tree.map(lambda leaf: jnp.asarray(leaf)[jnp.minimum(positions, n - 1)], rows)
    return chunks, positions < n


def map_chunks(function: Callable[[PyTree], PyTree], rows: PyTree, chunk_size: int) -> PyTree:
    """Apply a function from rows to rows, with at most `chunk_size` of them in each call."""
    n = _length(rows)
    if n <= chunk_size:
        return function(rows)
    results = jax.lax.map(function, _split(rows, chunk_size)[0])
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:n], results)


def fill_by_parts(function: Callable[[Array], Array], rows: Array, chunk_size: int) -> Array:
    """Return [parts, rows, k] from chunks [rows, parts, k], without a second copy."""
    n = len(rows)
    n_chunks = -(-n // chunk_size)
    if n_chunks == 1:
        return function(rows).swapaxes(0, 1)
    size = -(-n // n_chunks)

    def fill(chunk: Array, out: Array) -> Array:
        start = jnp.minimum(chunk * size, n - size)  # The last chunk overlaps, in place of padding.
        found = function(jax.lax.dynamic_slice_in_dim(rows, start, size))
        return jax.lax.dynamic_update_slice_in_dim(out, found.swapaxes(0, 1), start, axis=1)

    like = jax.eval_shape(function, rows[:size])
    empty = jnp.zeros((like.shape[1], n, like.shape[2]), like.dtype)
    return jax.lax.fori_loop(0, n_chunks, fill, empty)


def sum_chunks(
    function: Callable[[PyTree, Array], PyTree], rows: PyTree, weights: Array, chunk_size: int
) -> PyTree:
    """Add up `function(rows, weights)` over chunks. Rows of weight 0 must add nothing."""
    if _length(rows) <= chunk_size:
        return function(rows, weights)
    (rows, weights), is_real = _split((rows, weights), chunk_size)
    chunks = rows, weights * is_real.reshape(is_real.shape + (1,) * (weights.ndim - 2))
    shapes = jax.eval_shape(function, *jax.tree.map(lambda leaf: leaf[0], chunks))

    def add(total: PyTree, chunk: PyTree) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, total, function(*chunk)), None

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), chunks)[0]


class _Wanted:
    """The true entries of a matrix, in chunks whose number may change without a recompilation."""

    def __init__(self, wanted: Array, chunk_size: int) -> None:
        self._n_columns = wanted.shape[1]
        # Only the last chunk is padded. Keeping chunks short keeps that waste small.
        shortest = max(wanted.size // 32, devices.planned().least_rows)
        self.chunk_size = min(chunk_size, shortest, max(wanted.size, 1))
        self.capacity = round_up(wanted.size, self.chunk_size)
        # XLA would work out all that follows from a constant while it compiles, and slowly.
        flat = jax.lax.optimization_barrier(wanted.ravel())
        self.counts = jnp.cumsum(flat, dtype=jnp.int32)
        self.n_chunks = -(-self.counts[-1] // self.chunk_size)
        slots = jnp.where(flat, self.counts - 1, self.capacity)
        padding = jnp.full(self.capacity, jnp.argmax(flat), jnp.int32)
        self._listed = padding.at[slots].set(jnp.arange(flat.size, dtype=jnp.int32), mode="drop")

    def fold(self, body: Callable[[Array, PyTree], PyTree], start: PyTree) -> PyTree:
        """Run `body(chunk, value)` over the chunks that hold an entry."""
        # The name tells `benchmarks.launches` how often the loop can run.
        with jax.named_scope(f"at_most_{self.capacity // self.chunk_size}"):
            return jax.lax.fori_loop(0, self.n_chunks, body, start)

    def entries(self, chunk: Array | int) -> tuple[Array, Array]:
        """Return a chunk's rows and columns. Padding repeats the first entry."""
        flat = jax.lax.dynamic_slice_in_dim(self._listed, chunk * self.chunk_size, self.chunk_size)
        return flat // self._n_columns, flat % self._n_columns


def map_wanted(function: Callable[[Array, Array], Array], wanted: Array, chunk_size: int) -> Array:
    """Return `function(rows, columns)` where the matrix `wanted` is true, and 0 elsewhere."""
    listed = _Wanted(wanted, chunk_size)

    def fill(chunk: Array, values: Array) -> Array:
        found = function(*listed.entries(chunk))
        return jax.lax.dynamic_update_slice_in_dim(values, found, chunk * listed.chunk_size, 0)

    dtype = jax.eval_shape(function, *listed.entries(0)).dtype
    values = listed.fold(fill, jnp.zeros(listed.capacity, dtype))
    return jnp.where(wanted, values[listed.counts - 1].reshape(wanted.shape), 0)


def sum_wanted(
    function: Callable[[Array, Array, Array], PyTree], wanted: Array, chunk_size: int
) -> PyTree:
    """Add up `function(rows, columns, is_real)` over the true entries of the matrix `wanted`."""
    listed = _Wanted(wanted, chunk_size)

    def term(chunk: Array | int) -> PyTree:
        positions = chunk * listed.chunk_size + jnp.arange(listed.chunk_size)
        return function(*listed.entries(chunk), positions < listed.counts[-1])

    def add(chunk: Array, total: PyTree) -> PyTree:
        return jax.tree.map(jnp.add, total, term(chunk))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, 0))
    return listed.fold(add, zeros)
