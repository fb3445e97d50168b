"""A Hermitian matrix that a group of ranks shares: its lower triangle, by blocks of rows.

The blocks are dealt out in turn to the ranks of a group, so each has an equal share of any lower
right corner. If the job has several groups, each holds the whole triangle and repeats the solve.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.backends import GramFactor, JaxBackend
from vmc.parallel import devices
from vmc.parallel.communicator import Communicator

# A compiled loop has fixed shapes, so its messages are as long as its longest. Each stage has
# a loop of its own.
_MOST_STAGES, _FEWEST_PANELS_IN_A_STAGE = 4, 4
# With fewer rows on a rank, its products run at the speed of its memory.
_FEWEST_ROWS = 32


class Tiling(NamedTuple):
    """How a matrix is cut. A panel is `width` columns, and as many rows: one block of each rank.

    Row i of panel p on the group's rank q is row p width + q height + i of the matrix.
    """

    n_panels: int
    height: int
    group_size: int

    @classmethod
    def of(cls, size: int, group_size: int, backend: JaxBackend) -> "Tiling":
        """Return the tiling with the least padding for the back end's panels."""
        n_panels = -(-size // max(backend.panel_width(size, group_size), group_size))
        height = -(-size // (n_panels * group_size))
        return cls(-(-size // (height * group_size)), height, group_size)

    @property
    def width(self) -> int:
        """The columns of a panel."""
        return self.height * self.group_size

    @property
    def padded(self) -> int:
        """The columns of all panels."""
        return self.n_panels * self.width

    def stages(self) -> Iterator[tuple[int, int]]:
        """Yield the first panel of each stage, and the one after its last."""
        most = _MOST_STAGES if self.group_size > 1 else 1
        count = int(np.clip(self.n_panels // _FEWEST_PANELS_IN_A_STAGE, 1, most))
        return itertools.pairwise(self.n_panels * k // count for k in range(count + 1))


def group_sizes(size: int, n_ranks: int) -> list[int]:
    """Return how many ranks could share a matrix, rising."""
    most = min(n_ranks, max(size // _FEWEST_ROWS, 1))
    return [count for count in range(1, most + 1) if n_ranks % count == 0]


class Layout:
    """This rank's place in a matrix. Its methods take and return its `rows`, [own, padded].

    They hold zeros above the diagonal, and beyond `size`.

    Args:
        group_size: By default, as many ranks as possible share the matrix.
    """

    def __init__(
        self, size: int, comm: Communicator, backend: JaxBackend, group_size: int | None = None
    ) -> None:
        self.size, self.comm, self.backend = size, comm, backend
        group_size = group_size or group_sizes(size, comm.size)[-1]
        self.tiling = tiling = Tiling.of(size, group_size, backend)
        self.group, self._across = comm.groups(tiling.group_size)
        tops = tiling.width * np.arange(tiling.n_panels)[:, None] + np.arange(tiling.height)
        self.indices = jnp.asarray(tops.ravel() + tiling.height * self.group.index)
        """The place of each of its rows in the whole matrix."""

    def zeros(self, dtype: np.dtype) -> Array:
        """Return the rows of a matrix without terms."""
        return jnp.zeros((len(self.indices), self.tiling.padded), dtype)

    def padded(self, vector: Array, value: Array | float = 0) -> Array:
        """Extend the first axis to that of the padded matrix."""
        ends = [(0, self.tiling.padded - self.size)] + [(0, 0)] * (vector.ndim - 1)
        return jnp.pad(vector, ends, constant_values=value)

    def own(self, whole: Array) -> Array:
        """Return this rank's rows of an array that all hold."""
        return whole if self.group.size == 1 else _take(whole, self.indices)

    def of_whole(self, matrix: Array) -> Array:
        """Return the rows of a Hermitian matrix that all hold."""
        return _take(self.padded(jnp.tril(matrix).T).T, self.indices)

    def whole(self, rows: Array) -> Array:
        """Invert `of_whole`."""
        blocks = rows.reshape(self.tiling.n_panels, self.tiling.height, -1)
        lower = self.group.concatenate(blocks, axis=1).reshape(self.tiling.padded, -1)
        lower = lower[: self.size, : self.size]
        return lower + jnp.tril(lower, -1).conj().T

    def add(self, rows: Array, factor: GramFactor) -> Array:
        """Add a term whose factors all ranks hold. That takes no message."""
        a, g = factor.inputs, _as_factor(factor.gradients, rows.dtype)
        factor = GramFactor(a.astype(jnp.result_type(a, float)), g, factor.coefficient)
        mine = GramFactor(self.own(factor.inputs), self.own(g)) if self.group.size > 1 else factor
        return self.backend.add_gram(rows, self.indices, mine, factor)

    def add_product(self, rows: Array, left: Array, right: Array) -> Array:
        """Add left right^H, which must be Hermitian, for [size, k] each that all ranks hold."""
        mine, columns = _outer(self.own(left), rows.dtype), _outer(right, rows.dtype)
        return self.backend.add_gram(rows, self.indices, mine, columns)

    def add_own_outer(self, rows: Array, matrix: Array) -> Array:
        """Add M M^H for the M [size, k] of each rank in the group. End by `over_all_groups`."""
        if self.group.size == 1:
            return self.add(rows, _outer(matrix, rows.dtype))
        height, width = self.tiling.height, self.tiling.width
        for first, end in self.tiling.stages():
            columns = _outer(matrix[: end * width], rows.dtype)

            def add_panel(number: Array, rows: Array, columns: GramFactor = columns) -> Array:
                indices, corner = number * width + jnp.arange(width), (number * height, 0)
                zeros = jnp.zeros((width, len(columns.gradients)), rows.dtype)
                mine = _outer(_take(matrix, indices), rows.dtype)
                part = self.backend.add_gram(zeros, indices, mine, columns)
                total = self.group.alltoall(part.reshape(self.group.size, height, -1)).sum(axis=0)
                total += jax.lax.dynamic_slice(rows, corner, total.shape)
                return jax.lax.dynamic_update_slice(rows, total, corner)

            rows = jax.lax.fori_loop(first, end, add_panel, rows)
        return rows

    def over_all_groups(self, rows: Array) -> Array:
        """Sum what the groups have added by `add_own_outer`."""
        return rows if self._across.size == 1 else self._across.sum(rows)

    def diagonal(self, rows: Array) -> Array:
        """Return this rank's entries of the diagonal."""
        return rows[np.arange(len(rows)), self.indices]

    def shifted(self, rows: Array, shift: Array) -> Array:
        """Add a vector to the diagonal, the padding's included."""
        if devices.planned().is_gpu:
            # A GPU fuses this into the pass before. A CPU is faster in place.
            is_diagonal = self.indices[:, None] == jnp.arange(rows.shape[1])
            return rows + jnp.where(is_diagonal, shift, 0)
        return rows.at[np.arange(len(rows)), self.indices].add(shift[self.indices])

    def part_of_product(self, rows: Array, vectors: Array) -> Array:
        """Return what sums over the group to the matrix times [size] or [size, k]."""
        vectors = self.padded(vectors)
        mine = vectors[self.indices]
        lower = rows @ vectors - (self.diagonal(rows) * mine.T).T
        upper = (mine.conj().T @ rows).conj().T
        both = upper + lower if self.group.size == 1 else upper.at[self.indices].add(lower)
        return both[: self.size]


def _take(whole: Array, indices: Array) -> Array:
    return whole.at[indices].get(mode="fill", fill_value=0)


def _outer(matrix: Array, dtype: np.dtype) -> GramFactor:
    return GramFactor(jnp.ones((len(matrix), 1)), _as_factor(matrix, dtype))


def _as_factor(matrix: Array, dtype: np.dtype) -> Array:
    """Factors of float16 stay so, since their products are much faster."""
    return matrix if matrix.dtype == jnp.float16 else matrix.astype(dtype)
