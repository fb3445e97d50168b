"""Lattices, with the sizes and the site order of NetKet's graphs of the same names.

They are laid out here because NetKet takes seconds to import, and refuses or doubles
bonds on short periodic axes.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import matrix_power
from scipy.spatial import KDTree

from vmc.errors import InputError
from vmc.spaces.base import LocalSpace
from vmc.spaces.grid import Grid
from vmc.spaces.mixed import MixedSpace
from vmc.spaces.torus import Torus
from vmc.systems.unit_cells import PRECISION, UNIT_CELLS, UnitCell

_MOST_PAIRS_TO_SORT = 2_000_000
# The share of a bond by which rounding parts equal lengths: 3% with 0.33 for 1/3, or 0.9 for 0.866.
_ROUNDING = 0.04


class Bonds(NamedTuple):
    """Pairs i < j, [n, 2], each with the factor on its coupling."""

    pairs: np.ndarray
    weights: np.ndarray


class Paths(NamedTuple):
    """The shortest way from one site to another, for some pairs."""

    displacements: np.ndarray
    """Cartesian, [n, dimensions]."""
    turns: np.ndarray
    """The twists of the boundaries that it crosses, summed. NaN if two shortest ways disagree."""
    n_ways: np.ndarray
    """How many ways are as short."""


@dataclass(frozen=True)
class Lattice:
    """Copies of a unit cell. A pair's order is that of its shortest distance.

    Args:
        extent: The cells along each axis, or the periods of a tilted torus.
        twist: Across each boundary, what is created there takes a phase of so many turns.
        own_cell: The cell, unless `kind` names one.
        may_be_rounded: If so, orders of nearly the same length are refused.
        repeats_bonds: Whether terms count a bond once for each way round the torus.
        flux: A further twist, which is spread evenly over the bonds.
    """

    kind: str
    extent: Sequence[int] | Sequence[Sequence[int]]
    periodic: Sequence[bool]
    twist: Sequence[float] | None = None
    own_cell: UnitCell | None = None
    may_be_rounded: bool = False
    repeats_bonds: bool = False
    flux: Sequence[float] | None = None

    def __str__(self) -> str:
        boundary = ["open", "partly periodic", "periodic"][any(self.periodic) + all(self.periodic)]
        shape = str(self.extent) if self.torus.is_tilted else "x".join(map(str, self.size))
        twist = f" with the twist {self.twist}" if self.is_twisted else ""
        return f"{boundary} {shape} {self.kind} lattice{twist}"

    @property
    def cell(self) -> UnitCell:
        """The unit cell."""
        return self.own_cell or UNIT_CELLS[self.kind]

    @cached_property
    def torus(self) -> Torus:
        """The torus of the cells."""
        return Torus.of(self.extent)

    @property
    def translations(self) -> Torus:
        """The torus of the translations. An open axis has none."""
        return self.torus if all(self.periodic) else Torus.of(np.where(self.periodic, self.size, 1))

    @property
    def size(self) -> tuple[int, ...]:
        """The lengths of the box in which the cells are counted."""
        return self.torus.size

    @property
    def grid(self) -> Grid:
        """The cells, as a deep model sees them."""
        return Grid(self.size, tuple(self.periodic), self.torus if self.torus.is_tilted else None)

    @property
    def n_sites(self) -> int:
        return len(self.torus) * len(self.cell.sites)

    @property
    def is_twisted(self) -> bool:
        """Whether any boundary or bond has a phase."""
        return bool(np.any(np.mod(self.twist or 0, 1)) or np.any(self.flux or 0))

    @cached_property
    def positions(self) -> np.ndarray:
        """Cartesian positions, [sites, dimensions]. The site within a cell counts fastest."""
        corners = self.torus.points @ self.cell.vectors
        return (corners[:, None] + self.cell.sites).reshape(self.n_sites, -1)

    @property
    def gauge(self) -> np.ndarray | None:
        """A phase for each site that spreads the twist evenly, so that translations hold again."""
        if not np.any(np.mod(self.twist or 0, 1)):
            return None
        least = np.array(self.twist) - np.round(self.twist or 0)
        return np.exp(-2j * np.pi * self.torus.shares(self.cell.in_cells(self.positions)) @ least)

    @property
    def momenta(self) -> np.ndarray:
        """Cartesian momenta at which order can show, [n, dimensions].

        First comes one for each cell. Then come those that an open axis allows as well, and then
        all of these again in each further zone, and with opposite signs on the legs of a ladder.
        """
        fractions = self.torus.dual.shares(self.torus.dual.points)
        if not all(self.periodic):
            grid = [[Fraction(m, length) for m in range(length)] for length in self.size]
            # Neel order repeats after 2 cells, and order at 120 degrees after 3.
            periods = (
                (2, 3) if len(self.cell.point_operations) % 3 == 0 and len(grid) == 2 else (2,)
            )
            ordered = sorted({Fraction(m, period) for period in periods for m in range(period)})
            wider = [
                axis + ordered * (not wraps)
                for axis, wraps in zip(grid, self.periodic, strict=True)
            ]
            distinct = dict.fromkeys([*itertools.product(*grid), *itertools.product(*wider)])
            fractions = np.array([*distinct], float)
        fractions = np.vstack([zone + np.round(fractions, 12) % 1 for zone in self.cell.zones])
        along = 2 * np.pi * fractions @ np.linalg.pinv(self.cell.vectors).T
        return np.vstack([along + across for across in self.cell.momenta_across])

    @property
    def _momentum_steps(self) -> np.ndarray:
        """The Cartesian momentum of one whole wave along each period, [axes, dimensions]."""
        return 2 * np.pi * np.linalg.pinv(self.torus.matrix @ self.cell.vectors).T

    def momentum(self, counts: ArrayLike) -> np.ndarray:
        """Return the Cartesian momenta with so many waves along each period, [..., axes]."""
        return np.asarray(counts) @ self._momentum_steps

    @property
    def shortest_momenta(self) -> np.ndarray:
        """The shortest Cartesian momenta that the lattice resolves, but for 0."""
        counts = [k for k in itertools.product(range(-3, 4), repeat=len(self.size)) if any(k)]
        lengths = np.linalg.norm(steps := counts @ self._momentum_steps, axis=1)
        return steps[lengths < (1 + PRECISION) * lengths.min()]

    @property
    def momentum_of_the_twist(self) -> np.ndarray:
        """By how much the twist shifts the momenta of a particle."""
        twist = np.array(self.twist or np.zeros(len(self.size)))
        return (twist - np.round(twist)) @ self._momentum_steps

    def sites_at(self, positions: np.ndarray) -> np.ndarray:
        """Return the site at each Cartesian position, or -1."""
        cell, found = self.cell, np.full(len(positions), -1)
        for place, offset in enumerate(cell.sites):
            cells = np.rint(cell.in_cells(positions - offset)).astype(int)
            miss = np.linalg.norm(cells @ cell.vectors + offset - positions, axis=1)
            is_inside = (np.array(self.periodic) | ((cells >= 0) & (cells < self.size))).all(axis=1)
            is_there = is_inside & (miss < 10 * PRECISION * self.shortest_bond)
            found[is_there] = len(cell.sites) * self.torus.index(cells[is_there]) + place
        return found

    def paths(self, pairs: np.ndarray) -> Paths:
        """Return the shortest way from the first site of each pair to the second."""
        direct, periods = self.positions[pairs[:, 1]] - self.positions[pairs[:, 0]], self.periods
        near = direct - np.rint(direct @ np.linalg.pinv(periods)) @ periods
        # Among equals, the way that crosses no boundary comes first.
        ways = np.stack([direct, *(near + shift for shift in self._images([1] * len(periods)))])
        lengths = np.linalg.norm(ways, axis=2)
        is_shortest = lengths < lengths.min(axis=0) + PRECISION * self.shortest_bond
        best = is_shortest.argmax(axis=0), np.arange(len(pairs))
        turns, n_ways = self.turns(ways, direct), is_shortest[1:].sum(axis=0)
        agree = ~is_shortest | np.isclose(np.exp(2j * np.pi * (turns - turns[best])), 1)
        return Paths(ways[best], np.where(agree.all(axis=0), turns[best], np.nan), n_ways)

    def turns(self, ways: np.ndarray, direct: np.ndarray) -> np.ndarray:
        """Return the twist along Cartesian ways between sites that lie `direct` apart."""
        if not self.is_twisted:
            return np.zeros((ways - direct).shape[:-1])
        along, around = (self.torus.shares(self.cell.in_cells(d)) for d in (ways, ways - direct))
        zero = np.zeros(len(self.size))
        return np.rint(around) @ (zero + (self.twist or 0)) + along @ (zero + (self.flux or 0))

    def shells(self, n_orders: int) -> list[Bonds]:
        """Return the bonds of the first orders, or of all that there are. No pair occurs twice."""
        radius, longest = 1.01 * self.shortest_bond, np.linalg.norm(np.ptp(self.positions, axis=0))
        if all(self.periodic):
            across = np.linalg.norm(self.periods, axis=1).sum() / 2
            longest = min(longest, across + np.linalg.norm(np.ptp(self.cell.sites, axis=0)))
        while len(shells := self._shells_within(radius)) < n_orders and radius < 1.01 * longest:
            radius *= 1.25
        if self.may_be_rounded and shells:
            self._require_distinct_lengths(self._length(shells[:n_orders][-1]))
        return shells[:n_orders]

    def runs_backward(self, pairs: np.ndarray, order: int = 0) -> np.ndarray:
        """Return whether the positive direction leads from j to i, also across a boundary."""
        displacements = self.paths(pairs).displacements
        first_axis = (np.abs(displacements) > 1e-9).argmax(axis=1)
        return displacements[np.arange(len(pairs)), first_axis] < 0

    def length_of(self, order: int) -> float:
        """Return the distance between the neighbours of an order."""
        return self._length(self.shells(order)[-1])

    def _length(self, shell: Bonds) -> float:
        return float(np.linalg.norm(self.paths(shell.pairs[:1]).displacements))

    def _require_distinct_lengths(self, longest: float) -> None:
        """Refuse an order up to this length that rounding may have parted from the next."""
        reach = _ROUNDING * self.shortest_bond
        lengths = map(self._length, self._shells_within(longest + 2 * reach))
        for order, (a, b) in enumerate(itertools.pairwise(lengths), 1):
            if a <= longest and b - a < reach and not self._are_a_step_apart(a, b):
                raise InputError(
                    f"this cell gives bonds of the lengths {a:.5g} and {b:.5g}, which would be "
                    f"the neighbour orders {order} and {order + 1}. If they are meant to be equal, "
                    "give its vectors and sites to five digits. If not, set "
                    "system.lattice.distorted = true."
                )

    def _are_a_step_apart(self, a: ArrayLike, b: ArrayLike) -> np.ndarray:
        """A step sideways hardly lengthens a long bond, but it adds to its square."""
        return np.square(b) - np.square(a) > self.shortest_bond**2 / 2

    @cached_property
    def shortest_bond(self) -> float:
        """The least distance of two sites of the endless lattice."""
        cells = (
            np.array([*itertools.product((-1, 0, 1), repeat=len(self.size))]) @ self.cell.vectors
        )
        patch = (cells[:, None] + self.cell.sites).reshape(-1, cells.shape[1])
        return float(KDTree(patch).query(patch, [2])[0].min())

    @cached_property
    def periods(self) -> np.ndarray:
        """Cartesian periods of the axes that wrap, shortened by one another."""
        periods = (self.torus.matrix @ self.cell.vectors)[np.array(self.periodic)]
        while True:
            before = periods.copy()
            for a, b in itertools.permutations(periods, 2):
                a -= np.trunc(a @ b / (b @ b) + 0.499 * np.sign(a @ b)) * b
            if np.array_equal(periods, before):
                return periods

    def _images(self, reach: Sequence[int]) -> np.ndarray:
        counts = [*itertools.product(*(range(-k, k + 1) for k in reach))]
        return np.array(counts).reshape(len(counts), -1) @ self.periods

    def _shells_within(self, radius: float) -> list[Bonds]:
        inverse, margin = np.linalg.pinv(self.periods), PRECISION * self.shortest_bond
        positions = self.positions - np.floor(self.positions @ inverse) @ self.periods
        # A pair counts by its shortest way, which never goes round more than twice.
        reach = radius * np.linalg.norm(inverse, axis=0)
        shifts = self._images([min(int(k) + 1, 2) for k in reach])
        images = KDTree((shifts[:, None] + positions).reshape(-1, positions.shape[1]))
        n_neighbours = images.query_ball_point(
            positions[self.n_sites // 2], radius, return_length=True
        )
        if n_neighbours * self.n_sites > 2 * _MOST_PAIRS_TO_SORT:
            raise InputError(
                f"system: so many neighbour orders give the {self} more bonds than the limit of "
                f"about {_MOST_PAIRS_TO_SORT // 2:,}. List fewer couplings."
            )
        found = KDTree(positions).sparse_distance_matrix(images, radius, output_type="ndarray")
        found = found[np.argsort(found["v"])]
        pairs = np.column_stack([found["i"], found["j"] % self.n_sites])
        is_ordered = pairs[:, 0] < pairs[:, 1]
        pairs, nearest = np.unique(pairs[is_ordered], axis=0, return_index=True)
        distances = found["v"][is_ordered][nearest]
        # A shell ends at a gap. The radius may have cut the last one short.
        distinct = np.unique(distances)
        following = np.append(distinct[1:], radius)
        ends = distinct[
            (following - distinct > margin) | self._are_a_step_apart(distinct, following)
        ]
        orders = np.searchsorted(ends, distances)
        shells = (pairs[orders == order] for order in range(len(ends)))
        return [Bonds(shell, np.ones(len(shell))) for shell in shells]


@dataclass(frozen=True)
class EdgeGraph:
    """Listed edges. Higher orders count the edges on the shortest path."""

    n_sites: int
    edges: Bonds
    backward: Sequence[int] = ()
    """The places of the edges that lead from their higher site to their lower."""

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

    def runs_backward(self, pairs: np.ndarray, order: int) -> np.ndarray:
        """A pair follows the edges between its sites, unless those lead both ways or neither."""
        arrows, backward = self.edges.pairs.copy(), list(self.backward)
        arrows[backward] = arrows[backward, ::-1]
        steps = coo_array((np.ones(len(arrows)), arrows.T), shape=(self.n_sites,) * 2).tocsr()
        paths, (i, j) = matrix_power(steps, order), pairs.T
        return (paths[j, i] > 0) & (paths[i, j] == 0)

    def length_of(self, order: int) -> float:
        return order


Graph = Lattice | EdgeGraph
"""Sites, and their neighbours by order."""


def gauge_of(graph: Graph | None, space: LocalSpace) -> np.ndarray | None:
    """Return a twisted lattice's gauge for each mode of a space."""
    if not isinstance(graph, Lattice) or (gauge := graph.gauge) is None:
        return None
    if not isinstance(space, MixedSpace):
        return np.resize(gauge, space.size)
    return np.where(space.levels.feel_a_twist, gauge[space.site_of_each_mode], 1)


def neighbours(graph: Graph, n_orders: int, key: str) -> list[Bonds]:
    """Return the bonds of the first orders, or blame a key if the graph has fewer."""
    if len(shells := graph.shells(n_orders)) < n_orders:
        raise InputError(
            f"{key} has {n_orders} neighbour orders, but the {graph} has only {len(shells)}. "
            "Take fewer, or enlarge the lattice."
        )
    return shells
