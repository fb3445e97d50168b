"""The grid of unit cells that a deep model sees."""

import itertools
import math
from dataclasses import dataclass

import jax
import numpy as np
from jax import Array


@dataclass(frozen=True)
class Grid:
    """Cells in row-major order, each with a run of consecutive sites."""

    size: tuple[int, ...]
    periodic: tuple[bool, ...]

    @property
    def n_cells(self) -> int:
        """The number of cells."""
        return math.prod(self.size)

    @property
    def cells(self) -> np.ndarray:
        """Each cell's coordinates, [cells, axes]."""
        return np.indices(self.size).reshape(len(self.size), -1).T

    def neighbours(self, reach: int) -> np.ndarray:
        """Return the cells within `reach` on every axis, [cells, window]; `n_cells` outside."""
        offsets = np.array(list(itertools.product(range(-reach, reach + 1), repeat=len(self.size))))
        moved = self.cells[:, None] + offsets
        is_inside = (np.array(self.periodic) | ((moved >= 0) & (moved < self.size))).all(axis=2)
        indices = np.ravel_multi_index(tuple(np.moveaxis(moved, 2, 0)), self.size, mode="wrap")
        return np.where(is_inside, indices, self.n_cells)

    def displacements(self) -> np.ndarray:
        """Number the displacements between cells from 0, [cells, cells]."""
        steps = self.cells[:, None] - self.cells
        steps = np.where(self.periodic, steps % self.size, steps).reshape(-1, len(self.size))
        return np.unique(steps, axis=0, return_inverse=True)[1].reshape(self.n_cells, -1)


def join_parts(parts: Array) -> Array:
    """[..., 1] -> a real log psi; [..., 2] -> a complex one."""
    return parts[..., 0] if parts.shape[-1] == 1 else jax.lax.complex(parts[..., 0], parts[..., 1])
