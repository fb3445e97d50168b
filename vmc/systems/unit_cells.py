"""Unit cells. Those with the names of NetKet's graphs have their vectors and their site order."""

import itertools
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

PRECISION = 1e-3
"""Lengths that agree to this share of a bond count as equal, so 0.866 serves for sqrt(3) / 2."""

_MOST_ZONES_ALONG_AN_AXIS = 4


class UnitCell(NamedTuple):
    """Primitive vectors [axes, dimensions], and sites [sites, dimensions]. Both are Cartesian.

    A ladder or a bilayer has more dimensions than axes.
    """

    vectors: np.ndarray
    sites: np.ndarray

    def in_cells(self, positions: np.ndarray) -> np.ndarray:
        """Return Cartesian positions in units of the vectors."""
        return positions @ np.linalg.pinv(self.vectors)

    @property
    def zones(self) -> np.ndarray:
        """Reciprocal lattice vectors that give the sites of a cell distinct phases, 0 first."""
        offsets = self.in_cells(self.sites - self.sites[0])
        period = math.lcm(*(Fraction(x).limit_denominator(12).denominator for x in offsets.ravel()))
        is_short = period <= _MOST_ZONES_ALONG_AN_AXIS
        shifts = np.array(
            [*itertools.product(range(period if is_short else 2), repeat=offsets.shape[1])]
        )
        phases = np.round(shifts @ offsets.T + PRECISION, 2) % 1
        return shifts[np.sort(np.unique(phases.round(2), axis=0, return_index=True)[1])]

    @property
    def momenta_across(self) -> list[np.ndarray]:
        """0, and for a ladder or a bilayer the momentum that alternates from leg to leg."""
        offsets = self.sites - self.sites[0]
        across = offsets - self.in_cells(offsets) @ self.vectors
        rungs = sorted((d for d in across if np.linalg.norm(d) > PRECISION), key=lambda d: d @ d)
        return [across[0], *(np.pi * d / (d @ d) for d in rungs[:1])]

    @property
    def point_operations(self) -> list[np.ndarray]:
        """The rotations and reflections of the Bravais lattice, on rows of its coordinates."""
        n, metric = len(self.vectors), self.vectors @ self.vectors.T
        matrices = np.array(list(itertools.product((1, 0, -1), repeat=n * n))).reshape(-1, n, n)
        turned = matrices @ metric @ matrices.swapaxes(1, 2)
        kept = matrices[(abs(turned - metric) < PRECISION * np.diag(metric).min()).all(axis=(1, 2))]
        return sorted(kept, key=lambda matrix: (-round(np.linalg.det(matrix)), -np.trace(matrix)))


def _cell(vectors: np.ndarray, sites: list[list[float]] | None = None) -> UnitCell:
    """The sites are in units of the vectors."""
    return UnitCell(vectors, np.array(sites or np.zeros((1, len(vectors)))) @ vectors)


_HEXAGONAL = np.array([[1, 0], [0.5, math.sqrt(0.75)]])
# A square with sides of 1, and the tips of the triangles on two of them.
_TIP = 0.5 + math.sqrt(0.75)
_SHURIKEN = [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5], [_TIP, 0], [0, _TIP]]
UNIT_CELLS = {
    "chain": _cell(np.eye(1)),
    "square": _cell(np.eye(2)),
    "cubic": _cell(np.eye(3)),
    "triangular": _cell(_HEXAGONAL),
    "honeycomb": _cell(_HEXAGONAL, [[1 / 3, 1 / 3], [2 / 3, 2 / 3]]),
    "kagome": _cell(_HEXAGONAL, [[0.5, 0], [0, 0.5], [0.5, 0.5]]),
    "shuriken": UnitCell(2 * _TIP * np.eye(2), np.array(_SHURIKEN)),
    "pyrochlore": UnitCell(
        (1 - np.eye(3)) / 2, np.array([[1, 1, 1], [1, 3, 3], [3, 1, 3], [3, 3, 1]]) / 8
    ),
}
