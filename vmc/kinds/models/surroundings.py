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
    if graph.torus.is_tilted:
        offsets = np.array([*itertools.product(range(-reach, reach + 1), repeat=len(size))])
        offsets = offsets[np.unique(graph.torus.index(offsets), return_index=True)[1]]
    else:
        ends = [
            ((n - 1) // 2, n // 2) if wraps else (n - 1,) * 2
            for n, wraps in zip(size, graph.periodic, strict=True)
        ]
        steps = [range(-min(reach, back), 1 + min(reach, forth)) for back, forth in ends]
        offsets = np.array([*itertools.product(*steps)])
    sites = np.minimum(basis * graph.grid.displaced(offsets)[..., None] + np.arange(basis), n_sites)
    return Surroundings(
        sites.reshape(len(sites), -1).repeat(basis, axis=0), np.arange(n_sites) % basis
    )
