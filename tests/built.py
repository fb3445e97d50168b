"""Systems and states from the tables of a config."""

import jax
import numpy as np

from vmc.config.reading import read_config
from vmc.kinds.systems.building import build_system, read_inputs
from vmc.operators.sites import Sites
from vmc.parallel.world import World
from vmc.systems.lattices import Bonds, neighbours


def system_for(table):
    config = read_config({"system": table})
    return build_system(config, read_inputs(config, World()))


def on(lattice, kind, **keys):
    table = {"kind": lattice.kind, "size": list(lattice.size), "periodic": list(lattice.periodic)}
    return system_for({"kind": kind, "lattice": table} | keys)


def heisenberg(lattice, j, **keys):
    return on(lattice, "heisenberg", j=j, **keys)


def couplings(graph, j):
    """Return the bonds whose coupling is not zero, with j[k] on the neighbours of order k + 1."""
    n_orders = max((order + 1 for order, value in enumerate(j) if value), default=1)
    shells = neighbours(graph, n_orders, "system.j")
    pairs = np.vstack([shell.pairs for shell in shells])
    values = np.concatenate(
        [value * shell.weights for value, shell in zip(j, shells, strict=False)]
    )
    return Bonds(pairs[values != 0], values[values != 0])


def ring_of(n_sites, kind, **keys):
    return {"kind": kind, "lattice": {"kind": "chain", "size": [n_sites]}} | keys


def sites_of(site, n_sites):
    return Sites(n_sites=n_sites, **site)


def dense(operator, space):
    """Return the matrix within a space. Elements that lead out of it are an error."""
    states = space.all_states()
    places = {row.tobytes(): k for k, row in enumerate(states)}
    _, others, elements = map(np.asarray, jax.jit(operator.connections)(states))
    matrix = np.zeros((len(states),) * 2, complex)
    for row, slot in np.argwhere(elements):
        matrix[row, places[others[row, slot].tobytes()]] += elements[row, slot]
    return matrix
