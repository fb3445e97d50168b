"""The sites that a backflow network sees from each site."""

import itertools

import numpy as np

from vmc.models.backflow import Surroundings
from vmc.systems.lattices import Graph, Lattice

_REACH_BY_AXES = {1: 8, 2: 2, 3: 1}


def surroundings(graph: Graph | None, n_sites: int) -> Surroundings:
    """Return the nearby cells on a lattice. Elsewhere, each site is unique and sees all."""
    if not isinstance(graph, Lattice):
        return Surroundings(np.tile(np.arange(n_sites), (n_sites, 1)), np.arange(n_sites))
    reach, size, basis = _REACH_BY_AXES[len(graph.size)], graph.size, len(graph.cell.sites)
    steps = [
        range(
            -min(reach, (n - 1) // 2 if wraps else n - 1),
            1 + min(reach, n // 2 if wraps else n - 1),
        )
        for n, wraps in zip(size, graph.periodic, strict=True)
    ]
    moved = np.indices(size).reshape(len(size), -1, 1).transpose(1, 2, 0)
    moved = moved + np.array([*itertools.product(*steps)])
    is_inside = (np.array(graph.periodic) | ((moved >= 0) & (moved < size))).all(axis=2)
    cells = np.ravel_multi_index(tuple(moved.T), size, mode="wrap").T
    sites = np.where(is_inside[..., None], basis * cells[..., None] + np.arange(basis), n_sites)
    return Surroundings(
        sites.reshape(len(sites), -1).repeat(basis, axis=0), np.arange(n_sites) % basis
    )
