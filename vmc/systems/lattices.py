"""Lattices, with the sizes and the site order of NetKet's graphs of the same names.

They are laid out here because NetKet takes seconds to import, and refuses or doubles
bonds on short periodic axes.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from vmc.errors import InputError

_MOST_PAIRS_TO_SORT = 2_000_000


class Bonds(NamedTuple):
    """Pairs i < j, [n, 2], each with the factor on its coupling."""

    pairs: np.ndarray
    weights: np.ndarray

    def largest_sum(self, n_sites: int) -> float:
        """Return the largest sum of |weight| over the bonds of one site."""
        return float(np.bincount(self.pairs.ravel(), np.abs(self.weights).repeat(2), n_sites).max())

    def matrix(self, n_sites: int) -> np.ndarray:
        """Return the weights as a dense, symmetric matrix."""
        upper = coo_array((self.weights, self.pairs.T), shape=(n_sites, n_sites)).toarray()
        return upper + upper.T


class Graph(Protocol):
    """Sites, and their neighbours by order."""

    @property
    def n_sites(self) -> int:
        """The number of sites."""

    def shells(self, n_orders: int) -> list[Bonds]:
        """Return the bonds of the first orders: fewer lists if there are no more."""


class UnitCell(NamedTuple):
    """Cartesian primitive vectors, and the sites in units of them."""

    vectors: np.ndarray
    sites: np.ndarray

    @property
    def zones(self) -> np.ndarray:
        """The reciprocal lattice vectors that give the sites of a cell distinct phases, 0 first."""
        offsets = self.sites - self.sites[0]
        period = math.lcm(*(Fraction(x).limit_denominator(12).denominator for x in offsets.ravel()))
        shifts = np.array(list(itertools.product(range(period), repeat=offsets.shape[1])))
        phases = np.rint(period * shifts @ offsets.T) % period
        return shifts[np.sort(np.unique(phases, axis=0, return_index=True)[1])]


_HEXAGONAL = np.array([[1, 0], [0.5, math.sqrt(0.75)]])
UNIT_CELLS = {
    "chain": UnitCell(np.eye(1), np.zeros((1, 1))),
    "square": UnitCell(np.eye(2), np.zeros((1, 2))),
    "cubic": UnitCell(np.eye(3), np.zeros((1, 3))),
    "triangular": UnitCell(_HEXAGONAL, np.zeros((1, 2))),
    "honeycomb": UnitCell(_HEXAGONAL, np.array([[1, 1], [2, 2]]) / 3),
    "kagome": UnitCell(_HEXAGONAL, np.array([[1, 0], [0, 1], [1, 1]]) / 2),
}


@dataclass(frozen=True)
class Lattice:
    """Copies of a unit cell. A pair's order is that of its shortest distance."""

    kind: str
    size: Sequence[int]
    periodic: Sequence[bool]

    def __str__(self) -> str:
        boundary = ["open", "partly periodic", "periodic"][any(self.periodic) + all(self.periodic)]
        return f"{boundary} {'x'.join(map(str, self.size))} {self.kind} lattice"

    @property
    def cell(self) -> UnitCell:
        """The unit cell."""
        return UNIT_CELLS[self.kind]

    @property
    def n_sites(self) -> int:
        return math.prod(self.size) * len(self.cell.sites)

    @property
    def positions(self) -> np.ndarray:
        """Cartesian positions, [sites, dimensions]. The site within a cell counts fastest."""
        cells = np.indices(self.size).reshape(len(self.size), -1).T
        return (cells[:, None] + self.cell.sites).reshape(self.n_sites, -1) @ self.cell.vectors

    @property
    def momenta(self) -> np.ndarray:
        """Cartesian momenta at which order can show, [n, dimensions].

        First comes one for each cell, in the cells' order. Then come those that an open axis
        allows as well, and then all of these again in each further zone.
        """
        grid = [[Fraction(m, length) for m in range(length)] for length in self.size]
        # Neel order repeats after 2 cells, and order at 120 degrees after 3.
        periods = (2, 3) if self.cell.vectors is _HEXAGONAL else (2,)
        ordered = sorted({Fraction(m, period) for period in periods for m in range(period)})
        wider = [
            axis if wraps else axis + ordered
            for axis, wraps in zip(grid, self.periodic, strict=True)
        ]
        distinct = dict.fromkeys([*itertools.product(*grid), *itertools.product(*wider)])
        fractions = np.vstack([zone + np.array([*distinct], float) for zone in self.cell.zones])
        return 2 * np.pi * fractions @ np.linalg.inv(self.cell.vectors).T

    def shells(self, n_orders: int) -> list[Bonds]:
        """Return the bonds of the first orders. No pair occurs twice."""
        # The n-th distance is at most n primitive vectors, which have length 1.
        longest, radius = min(n_orders, sum(self.size)), 1.0
        while len(shells := self._shells_within(radius + 1e-6)) < n_orders and radius < longest:
            radius = min(1.25 * radius, longest)
        return shells[:n_orders]

    def _shells_within(self, radius: float) -> list[Bonds]:
        reach = [range(-k, k + 1) for k in self._images_needed(radius)]
        shifts = (np.array(list(itertools.product(*reach))) * self.size) @ self.cell.vectors
        images = KDTree((shifts[:, None] + self.positions).reshape(-1, len(self.size)))
        n_neighbours = images.query_ball_point(
            self.positions[self.n_sites // 2], radius, return_length=True
        )
        if n_neighbours * self.n_sites > 2 * _MOST_PAIRS_TO_SORT:
            raise InputError(
                f"system: so many neighbour orders give the {self} more bonds than the limit of "
                f"about {_MOST_PAIRS_TO_SORT // 2:,}. List fewer couplings."
            )
        found = KDTree(self.positions).sparse_distance_matrix(images, radius, output_type="ndarray")
        found.sort(order="v")
        pairs = np.column_stack([found["i"], found["j"] % self.n_sites])
        is_ordered = pairs[:, 0] < pairs[:, 1]
        pairs, nearest = np.unique(pairs[is_ordered], axis=0, return_index=True)
        _, orders = np.unique(found["v"][is_ordered][nearest].round(6), return_inverse=True)
        shells = (pairs[orders == order] for order in range(orders.max(initial=-1) + 1))
        return [Bonds(shell, np.ones(len(shell))) for shell in shells]

    def _images_needed(self, radius: float) -> list[int]:
        axes = zip(self.size, self.periodic, strict=True)
        return [math.ceil((1.2 * radius + 1) / length) if wraps else 0 for length, wraps in axes]


@dataclass(frozen=True)
class EdgeGraph:
    """Listed edges. Higher orders count the edges on the shortest path."""

    n_sites: int
    edges: Bonds

    def __str__(self) -> str:
        return f"graph of {len(self.edges.pairs)} edges"

    def shells(self, n_orders: int) -> list[Bonds]:
        if n_orders == 1:
            return [self.edges]
        if (self.edges.weights != 1).any():
            raise InputError(
                "[system] lists several neighbour orders, but the edges have weights, and it is "
                "not clear what those mean for the further ones. List all bonds in the file."
            )
        links = coo_array((self.edges.weights, self.edges.pairs.T), shape=(self.n_sites,) * 2)
        distances = np.triu(dijkstra(links, directed=False, limit=n_orders))
        shells = (np.argwhere(distances == order + 1) for order in range(n_orders))
        return [Bonds(shell, np.ones(len(shell))) for shell in shells if len(shell)]


def couplings(graph: Graph, j: Sequence[float], key: str = "j") -> Bonds:
    """Return the bonds whose coupling is not zero, with j[k] on the neighbours of order k + 1."""
    n_orders = max((order + 1 for order, value in enumerate(j) if value), default=1)
    shells = graph.shells(n_orders)
    if len(shells) < n_orders:
        raise InputError(
            f"system.{key} has {n_orders} neighbour orders, but the {graph} has only "
            f"{len(shells)}. Shorten the list, or enlarge the lattice."
        )
    pairs = np.vstack([shell.pairs for shell in shells])
    values = np.concatenate(
        [value * shell.weights for value, shell in zip(j, shells, strict=False)]
    )
    return Bonds(pairs[values != 0], values[values != 0])
