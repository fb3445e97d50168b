"""What the survey's families draw from: couplings, sizes and graphs."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from benchmarks.survey_exact import Level

FEWEST_SITES, MOST_SITES = 7, 20

Bond = tuple[int, int, float]


class Setting(NamedTuple):
    """What a family draws from."""

    rng: Generator
    unit: float
    """The energy that all couplings are multiples of."""
    most_sites: int
    folder: Path
    """For the files that the config names."""

    def coupling(self, low: float, high: float) -> float:
        """Draw an energy, between two multiples of the unit."""
        return float(f"{self.unit * self.rng.uniform(low, high):.3g}")

    def signed(self, chance_of_minus: float) -> float:
        """Draw the unit, with either sign."""
        return -self.unit if self.rng.random() < chance_of_minus else self.unit

    def n_sites(self, most: int = MOST_SITES) -> int:
        """Draw a size."""
        return int(self.rng.integers(FEWEST_SITES, min(most, self.most_sites) + 1))


class Draw(NamedTuple):
    """The tables of a config, and the exact level of each of its states or points."""

    tables: dict[str, Any]
    levels: list[Level]


class Graph(NamedTuple):
    """A `system.lattice`, with its bonds by neighbour order."""

    table: dict[str, Any]
    n_sites: int
    orders: list[list[Bond]]

    def bonds(self, couplings: Sequence[float]) -> list[Bond]:
        """Return the bonds of the first orders, each times its coupling."""
        pairs = zip(couplings, self.orders, strict=False)
        return [(i, j, coupling * weight) for coupling, order in pairs for i, j, weight in order]

    def matrix(self, couplings: Sequence[float]) -> np.ndarray:
        """Return those bonds as a symmetric matrix."""
        matrix = np.zeros((self.n_sites, self.n_sites))
        for i, j, weight in self.bonds(couplings):
            matrix[i, j] = matrix[j, i] = weight
        return matrix


def chain(n_sites: int, is_periodic: bool) -> Graph:
    """Return a chain with its first two orders."""
    orders = [
        [(i, (i + step) % n_sites, 1.0) for i in range(n_sites if is_periodic else n_sites - step)]
        for step in (1, 2)
    ]
    return Graph({"kind": "chain", "size": [n_sites], "periodic": is_periodic}, n_sites, orders)


def _torus(kind: str, rows: int, columns: int) -> Graph:
    def bonds(*steps: tuple[int, int]) -> list[Bond]:
        cells = itertools.product(range(rows), range(columns), steps)
        return [
            (x * columns + y, (x + dx) % rows * columns + (y + dy) % columns, 1.0)
            for x, y, (dx, dy) in cells
        ]

    orders = [bonds((1, 0), (0, 1)), bonds((1, 1), (1, -1))]
    if kind == "triangular":
        orders = [bonds((1, 0), (0, 1), (1, -1))]
    return Graph({"kind": kind, "size": [rows, columns]}, rows * columns, orders)


def _random_graph(setting: Setting, n_sites: int) -> Graph:
    """Return a path with chords, whose weights differ."""
    rng, path = setting.rng, setting.folder / "bonds.txt"
    chords = {tuple(sorted(rng.choice(n_sites, 2, False).tolist())) for _ in range(n_sites // 2)}
    pairs = sorted({(i, i + 1) for i in range(n_sites - 1)} | chords)
    bonds = [(i, j, round(rng.uniform(0.5, 1.5), 2)) for i, j in pairs]
    path.write_text("".join(f"{i} {j} {weight}\n" for i, j, weight in bonds))
    return Graph({"kind": "edges", "file": str(path)}, n_sites, [bonds])


def any_graph(setting: Setting, most: int = MOST_SITES) -> Graph:
    """Return a ring, a chain, a torus or a random graph."""
    rng, n_sites = setting.rng, setting.n_sites(most)
    kind = str(rng.choice(["ring", "chain", "square", "triangular", "edges", "edges"]))
    shapes = [(a, b) for a in (3, 4) for b in range(a, 7) if a * b <= min(most, setting.most_sites)]
    if kind in ("square", "triangular") and shapes:
        return _torus(kind, *shapes[rng.integers(len(shapes))])
    return _random_graph(setting, n_sites) if kind == "edges" else chain(n_sites, kind != "chain")
