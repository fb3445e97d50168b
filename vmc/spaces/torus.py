"""Points with whole coordinates, of which those that differ by a period are the same."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Torus:
    """The periods are the rows of a matrix. If it is not diagonal, the torus is tilted."""

    periods: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, periods: ArrayLike) -> "Torus":
        """Return the torus of a matrix, or of one length for each axis."""
        matrix = np.asarray(periods, int)
        return cls(tuple(map(tuple, (np.diag(matrix) if matrix.ndim == 1 else matrix).tolist())))

    @property
    def matrix(self) -> np.ndarray:
        """[periods, axes]"""
        return np.array(self.periods, int).reshape(len(self.periods), len(self.periods))

    @cached_property
    def box(self) -> np.ndarray:
        """Periods of the same torus that form an upper triangle, by Euclid's algorithm."""
        rows = self.matrix
        for axis in range(len(rows)):
            for other in range(axis + 1, len(rows)):
                while rows[other, axis]:
                    rows[axis] -= rows[axis, axis] // rows[other, axis] * rows[other]
                    rows[[axis, other]] = rows[[other, axis]]
            rows[axis] *= np.sign(rows[axis, axis])
        return rows

    @property
    def size(self) -> tuple[int, ...]:
        """The lengths of a box that holds each point once."""
        return tuple(np.diag(self.box).tolist())

    @property
    def is_tilted(self) -> bool:
        """Whether any period lies off its axis."""
        return bool(np.count_nonzero(self.matrix - np.diag(np.diag(self.matrix))))

    def __len__(self) -> int:
        return math.prod(self.size)

    @property
    def points(self) -> np.ndarray:
        """The points of the box, [points, axes], with the last axis fastest."""
        return np.indices(self.size).reshape(len(self.size), len(self)).T

    def wrapped(self, points: ArrayLike) -> np.ndarray:
        """Return the points of the box that are the same as these, [..., axes]."""
        points = np.array(points, int)
        for axis, period in enumerate(self.box):
            points -= points[..., axis, None] // period[axis] * period
        return points

    def index(self, points: ArrayLike) -> np.ndarray:
        """Return the row of `self.points` that is the same as each point, [..., axes]."""
        strides = [math.prod(self.size[axis + 1 :]) for axis in range(len(self.size))]
        return self.wrapped(points) @ np.array(strides, int)

    def shares(self, points: ArrayLike) -> np.ndarray:
        """Return points [..., axes] in units of the periods."""
        return np.asarray(points) @ np.linalg.inv(self.matrix)

    @property
    def dual(self) -> "Torus":
        """The momenta k, as the whole numbers k . period / 2 pi."""
        return Torus.of(self.matrix.T)
