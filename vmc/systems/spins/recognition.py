"""Finds the lattice that a list of bonds lies on, so that it gets that lattice's defaults."""

import itertools
from collections.abc import Iterator

import numpy as np

from vmc.systems.lattices import Bonds, EdgeGraph, Graph, Lattice
from vmc.systems.unit_cells import UNIT_CELLS

_MOST_ORDERS = 4


def graph_of(n_sites: int, bonds: Bonds) -> Graph:
    """Return a lattice on which each order of neighbours has one weight, or else the bare graph.

    The pairs must be in rising order, and the sites in the lattice's own.
    """
    if not len(bonds.pairs):
        return EdgeGraph(n_sites, bonds)
    found = (lattice for lattice in _candidates(n_sites, bonds.pairs) if _lies_on(lattice, bonds))
    return next(found, EdgeGraph(n_sites, bonds))


def _candidates(n_sites: int, pairs: np.ndarray) -> Iterator[Lattice]:
    """Each axis has a stride in the numbers of the cells, which some bond must bridge."""
    for kind, cell in UNIT_CELLS.items():
        sites_in_a_cell, n_axes = len(cell.sites), len(cell.vectors)
        n_cells, rest = divmod(n_sites, sites_in_a_cell)
        bridged = np.unique(np.diff(pairs // sites_in_a_cell)).tolist()
        strides = [step for step in reversed(bridged) if step > 1 and n_cells % step == 0]
        for inner in () if rest else itertools.combinations(strides, n_axes - 1):
            steps = [*itertools.pairwise([n_cells, *inner, 1])]
            if all(outer % step == 0 and outer > step for outer, step in steps):
                size = [outer // step for outer, step in steps]
                for periodic in itertools.product((True, False), repeat=n_axes):
                    yield Lattice(kind, size, list(periodic))


def _lies_on(lattice: Lattice, bonds: Bonds) -> bool:
    labels = bonds.pairs @ [lattice.n_sites, 1]
    for n_orders in range(1, _MOST_ORDERS + 1):
        if len(shells := lattice.shells(n_orders)) < n_orders:
            return False
        last = np.isin(labels, shells[-1].pairs @ [lattice.n_sites, 1])
        if last.sum() != len(shells[-1].pairs) or np.ptp(bonds.weights[last]):
            return False
        if sum(len(shell.pairs) for shell in shells) == len(labels):
            return True
    return False
