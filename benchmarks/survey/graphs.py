"""The graphs that families draw, and sums of products over them."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.survey.draws import FEWEST_SITES, MOST_SITES, Setting, Tables
from benchmarks.survey.exact.sites import Product
from benchmarks.survey.exact.states import Geometry

Bond = tuple[int, int, float]

_CELLS = {"square": np.eye(2), "triangular": np.array([[1, 0], [1 / 2, math.sqrt(3) / 2]])}
# By neighbour order, in cells.
_STEPS = {
    "square": [[(1, 0), (0, 1)], [(1, 1), (1, -1)]],
    "triangular": [[(1, 0), (0, 1), (1, -1)]],
}


class Graph(NamedTuple):
    """A `system.lattice`, with its bonds by neighbour order."""

    table: Tables
    n_sites: int
    orders: list[list[Bond]]
    positions: np.ndarray | None = None
    angles: Sequence[float] = ()
    """Of each nearest bond, to the x axis."""
    sides: np.ndarray | None = None
    """The Cartesian edges of the whole lattice."""

    @property
    def geometry(self) -> Geometry:
        """What the observables need to know."""
        bonds = [(i, j) for order in self.orders[:1] for i, j, _ in order]
        if self.sides is None:
            return Geometry(bonds, self.positions, self.angles)
        counts = np.array([*itertools.product(range(-2, 3), repeat=len(self.sides))])
        shifts = counts @ self.sides * self.table.get("periodic", True)
        ways = self.positions[:, None, None] - self.positions[:, None] + shifts
        momenta = 2 * np.pi * counts[counts.any(axis=1)] @ np.linalg.inv(self.sides).T
        sizes = np.linalg.norm(momenta, axis=1)
        distances, steps = (
            np.linalg.norm(ways, axis=3).min(axis=2),
            momenta[sizes < 1.001 * min(sizes)],
        )
        return Geometry(bonds, self.positions, self.angles, distances, steps)

    def on_bonds(self, couplings: Sequence[float], *parts: tuple[complex, str]) -> list[Product]:
        """Return each factor and product on the bonds of the first orders, times their coupling."""
        return [
            (coupling * weight * factor, text, (i, j))
            for coupling, order in zip(couplings, self.orders, strict=False)
            for i, j, weight in order
            for factor, text in parts
        ]

    def on_sites(self, *parts: tuple[float, str]) -> list[Product]:
        """Return each factor and product on every site."""
        return [(factor, text, (i,)) for factor, text in parts for i in range(self.n_sites)]


def chain(n_sites: int, is_periodic: bool) -> Graph:
    """Return a chain with its first two orders."""
    orders = [
        [(i, (i + step) % n_sites, 1.0) for i in range(n_sites if is_periodic else n_sites - step)]
        for step in (1, 2)
    ]
    table = {"kind": "chain", "size": [n_sites], "periodic": is_periodic}
    places, angles = np.arange(n_sites)[:, None], [0.0] * len(orders[0])
    return Graph(table, n_sites, orders, places, angles, np.array([[n_sites]]))


def torus(kind: str, rows: int, columns: int) -> Graph:
    """Return a periodic square or triangular lattice, whose axes have 3 sites or more."""
    cells = [*itertools.product(range(rows), range(columns))]
    orders = [
        [
            (x * columns + y, (x + dx) % rows * columns + (y + dy) % columns, 1.0)
            for (x, y), (dx, dy) in itertools.product(cells, steps)
        ]
        for steps in _STEPS[kind]
    ]
    angles = [math.atan2(dy, dx) for dx, dy in _STEPS[kind][0] @ _CELLS[kind]] * len(cells)
    table = {"kind": kind, "size": [rows, columns]}
    return Graph(
        table, len(cells), orders, cells @ _CELLS[kind], angles, [[rows], [columns]] * _CELLS[kind]
    )


def random_graph(setting: Setting, n_sites: int, is_frustrated: bool = False) -> Graph:
    """Return a path with chords, whose weights differ."""
    rng, path = setting.rng, setting.folder / "bonds.txt"
    chords = {tuple(sorted(rng.choice(n_sites, 2, False).tolist())) for _ in range(n_sites // 2)}
    if is_frustrated:
        # A chord between two even sites closes a loop of odd length.
        chords.add(tuple(sorted(rng.choice(range(0, n_sites, 2), 2, False).tolist())))
    pairs = sorted({(i, i + 1) for i in range(n_sites - 1)} | chords)
    bonds = [(i, j, round(rng.uniform(0.4, 1.5), 2)) for i, j in pairs]
    path.write_text("".join(f"{i} {j} {weight}\n" for i, j, weight in bonds))
    return Graph({"kind": "edges", "file": str(path)}, n_sites, [bonds])


def any_graph(setting: Setting, most: int = MOST_SITES, fewest: int = FEWEST_SITES) -> Graph:
    """Return a ring, a chain, a torus or a random graph."""
    n_sites = setting.n_sites(most, fewest)
    kind = setting.one_of("ring", "chain", "square", "triangular", "edges", "edges")
    shapes = [(a, b) for a in (3, 4) for b in range(a, 7) if a * b in setting.sizes(most, fewest)]
    if kind in _CELLS and shapes:
        return torus(kind, *min(shapes, key=lambda shape: abs(math.prod(shape) - n_sites)))
    return random_graph(setting, n_sites) if kind == "edges" else chain(n_sites, kind != "chain")


def by_order(setting: Setting, graph: Graph, chance_of_minus: float) -> list[float]:
    """Draw a first coupling, and in half of the draws a second."""
    first = setting.signed(chance_of_minus)
    has_second = len(graph.orders) > 1 and setting.rng.random() < 0.5
    return [first, setting.coupling(-0.7, 0.7)] if has_second else [first]
