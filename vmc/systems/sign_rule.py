"""The sign rule that makes the most exchange terms negative."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree

from vmc.systems.lattices import Bonds, Lattice


def best_sign_rule(n_sites: int, bonds: Bonds) -> tuple[np.ndarray, bool]:
    """Return a sign for each site, and whether it leaves no bond frustrated.

    A bond with J > 0 wants opposite signs, and one with J < 0 equal ones. The candidates
    satisfy spanning trees that take the strongest bonds first, or one strength before all.
    """
    strengths = np.abs(bonds.weights)
    favoured = np.unique(strengths)[::-1][:4]
    costs = [2 - strengths / strengths.max() - (strengths == f) + 1 for f in favoured]
    candidates = [_satisfying_tree(n_sites, bonds, cost) for cost in costs]

    def frustration(signs: np.ndarray) -> float:
        # Quantum fluctuations favour strong bonds: the power puts the change from the Neel
        # to the striped rule near J2 = 0.6 on the square lattice, not at the classical 0.5.
        is_frustrated = signs[bonds.pairs].prod(axis=1) * bonds.weights > 0
        return float(np.sum(strengths[is_frustrated] ** 1.4))

    best = min(candidates, key=frustration, default=np.ones(n_sites))
    return best, frustration(best) == 0


def spiral(signs: np.ndarray, lattice: Lattice) -> np.ndarray | None:
    """Return a phase for each site that spreads a sign rule's seam over all bonds, if it has one.

    Signs that alternate along an odd period meet out of step at the boundary. A state that starts
    with them keeps a defect there, where the ground state has half a turn along the whole period.
    """
    torus = lattice.torus
    by_cell = signs.reshape(len(torus), -1)
    steps = torus.index(np.eye(len(torus.size), dtype=int))
    alternates = (by_cell[steps, 0] != by_cell[0, 0]).astype(int)
    is_regular = np.array_equal(by_cell, np.outer((-1) ** (torus.points @ alternates), by_cell[0]))
    is_odd = (torus.matrix @ alternates) % 2 * np.array(lattice.periodic)
    if not (is_regular and is_odd.any()):
        return None
    return np.exp(1j * np.pi * torus.shares(torus.points) @ is_odd).repeat(by_cell.shape[1])


def _satisfying_tree(n_sites: int, bonds: Bonds, costs: np.ndarray) -> np.ndarray:
    shape = (n_sites, n_sites)
    # Among equals, prefer bonds between near indices: that keeps the tree regular.
    costs = costs + 1e-9 * np.ptp(bonds.pairs, axis=1) / n_sites
    tree = minimum_spanning_tree(coo_array((costs, bonds.pairs.T), shape=shape))
    wanted = dict(zip(map(frozenset, bonds.pairs.tolist()), -np.sign(bonds.weights), strict=True))
    signs = np.ones(n_sites)
    for root in np.unique(connected_components(tree, directed=False)[1], return_index=True)[1]:
        order, parents = breadth_first_order(tree, root, directed=False)
        for site in order[1:]:
            signs[site] = signs[parents[site]] * wanted[frozenset((site, parents[site]))]
    return signs
