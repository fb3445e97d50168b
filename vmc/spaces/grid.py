"""The grid of unit cells that a deep model sees."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.spaces.torus import Torus


@dataclass(frozen=True)
class Grid:
    """Cells in row-major order, each with a run of consecutive sites."""

    size: tuple[int, ...]
    periodic: tuple[bool, ...]
    tilted: Torus | None = None
    """If the boundaries do not join straight: how they do."""

    @property
    def torus(self) -> Torus:
        """The torus of the cells, as if all axes wrapped."""
        return self.tilted or Torus.of(self.size)

    def of_patches(self, patch: Sequence[int]) -> "Grid":
        """Return the grid whose cells are patches of so many of these."""
        tilted = self.tilted and Torus.of(self.tilted.matrix // patch)
        return Grid(tuple((np.array(self.size) // patch).tolist()), self.periodic, tilted)

    @property
    def n_cells(self) -> int:
        """The number of cells."""
        return math.prod(self.size)

    @property
    def cells(self) -> np.ndarray:
        """Each cell's coordinates, [cells, axes]."""
        return np.indices(self.size).reshape(len(self.size), -1).T

    @property
    def neighbours(self) -> np.ndarray:
        """The cells within 1 on every axis, [cells, window]; `n_cells` outside."""
        return self.displaced(np.array([*itertools.product((-1, 0, 1), repeat=len(self.size))]))

    def displaced(self, offsets: np.ndarray) -> np.ndarray:
        """Return the cell at each offset from each cell, [cells, offsets]; `n_cells` outside."""
        return self._cells_at(self.cells[:, None] + offsets)

    def _cells_at(self, points: np.ndarray) -> np.ndarray:
        is_inside = (np.array(self.periodic) | ((points >= 0) & (points < self.size))).all(axis=-1)
        return np.where(is_inside, self.torus.index(points), self.n_cells)

    def with_border(self, x: Array) -> Array:
        """[n, cells, channels] -> [n, *size + 2, channels], with the neighbours on all sides."""
        if self.tilted:
            points = np.moveaxis(np.indices([length + 2 for length in self.size]), 0, -1) - 1
            return self._taken(x, self._cells_at(points))
        box = x.reshape(len(x), *self.size, -1)
        return functools.reduce(self._padded, range(1, box.ndim - 1), box)

    def _padded(self, box: Array, axis: int) -> Array:
        ends = [(1, 1) if other == axis else (0, 0) for other in range(box.ndim)]
        return jnp.pad(box, ends, "wrap" if self.periodic[axis - 1] else "constant")

    def gathered_windows(self, x: Array) -> Array:
        """Return `windows` in one pass, whose own derivative is slow."""
        return self._taken(x, self.neighbours).reshape(*x.shape[:2], -1)

    def _taken(self, x: Array, cells: np.ndarray) -> Array:
        return x[:, cells] if all(self.periodic) else x.at[:, cells].get(mode="fill", fill_value=0)

    @functools.partial(jax.jit, static_argnums=0)
    def windows(self, x: Array) -> Array:
        """[n, cells, channels] -> the channels of each cell's `neighbours`, side by side."""
        if self.tilted:
            return self.gathered_windows(x)
        # Slices, since the derivative of an index array is a slow scatter.
        windows = x.reshape(len(x), *self.size, -1)
        for axis in range(len(self.size), 0, -1):
            padded = self._padded(windows, axis)
            shifts = (
                jax.lax.slice_in_dim(padded, k, k + self.size[axis - 1], 1, axis) for k in range(3)
            )
            windows = jnp.concatenate(list(shifts), axis=-1)
        return windows.reshape(*x.shape[:2], -1)

    def displacements(self) -> np.ndarray:
        """Number the displacements between cells from 0, [cells, cells]."""
        steps = self.cells[:, None] - self.cells
        steps = np.where(self.periodic, self.torus.wrapped(steps), steps)
        _, numbers = np.unique(steps.reshape(-1, len(self.size)), axis=0, return_inverse=True)
        return numbers.reshape(self.n_cells, -1)


def join_parts(parts: Array) -> Array:
    """[..., 1] -> a real log psi; [..., 2] -> a complex one."""
    return parts[..., 0] if parts.shape[-1] == 1 else jax.lax.complex(parts[..., 0], parts[..., 1])
