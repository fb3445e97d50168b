"""The observables of spins, bosons and fermions on sites."""

import numpy as np

from vmc.errors import InputError
from vmc.measure import correlations, observables
from vmc.measure.observables import Waves
from vmc.measure.passes import Estimator
from vmc.operators.sites import Sites
from vmc.spaces.sites import SPINS
from vmc.systems.lattices import Graph, Lattice

MAX_SITES_FOR_PAIRS = 2048
OF_SPINS = ("magnetization", "correlations", "structure_factor")
_OF_DENSITIES = ("density", "density_correlations", "density_structure_factor")


def possible(sites: Sites) -> list[str]:
    """Return the names that these sites have."""
    if sites.kind == "spin":
        return [*OF_SPINS, *(_OF_DENSITIES if sites.levels == SPINS else ())]
    return [
        *_OF_DENSITIES,
        "one_body",
        *((*OF_SPINS, "pairing") if sites.kind == "electron" else ()),
    ]


def estimators(names: list[str], sites: Sites, graph: Graph | None) -> list[Estimator]:
    """Return one for each pass that some of those names take."""
    found: list[Estimator] = []
    is_half = sites.levels == SPINS
    if "magnetization" in names:
        found.append(
            observables.Magnetization(sites.n_sites)
            if is_half
            else correlations.magnetization(sites)
        )
    if "density" in names:
        found.append(correlations.density(sites))
    if any(wanted := _pairs(names, OF_SPINS, sites, graph)):
        found.append(
            observables.Correlations(sites.n_sites, *wanted)
            if is_half
            else correlations.spin_correlations(sites, *wanted)
        )
    if any(wanted := _pairs(names, _OF_DENSITIES, sites, graph)):
        found.append(correlations.density_correlations(sites, *wanted))
    if "one_body" in names:
        found.append(correlations.one_body(sites))
    if "pairing" in names:
        found.append(_pairing(sites, graph))
    return found


def _pairs(
    names: list[str], family: tuple[str, str, str], sites: Sites, graph: Graph | None
) -> tuple[str | None, Waves | None]:
    """Return the name of a matrix and the waves of its structure factor, each if it is wanted."""
    _, matrix, transform = family
    if {matrix, transform} & {*names} and sites.n_sites > MAX_SITES_FOR_PAIRS:
        raise InputError(f"all pairs are limited to {MAX_SITES_FOR_PAIRS:,} sites.")
    if transform not in names:
        return matrix if matrix in names else None, None
    if not isinstance(graph, Lattice):
        raise InputError(f"{transform} needs a regular lattice. Use {matrix}.")
    return matrix if matrix in names else None, Waves(transform, graph.positions, graph.momenta)


def _pairing(sites: Sites, graph: Graph | None) -> Estimator:
    """The d wave is cos 2 phi, for a bond at the angle phi to the x axis."""
    if graph is None:
        raise InputError("pairing needs a lattice, or a list of edges.")
    bonds = graph.shells(1)[0].pairs
    if not isinstance(graph, Lattice):
        return correlations.pairing(sites, bonds, np.ones(len(bonds)), None)
    paths = graph.paths(bonds)
    if not np.isin(paths.turns % 1, (0, 0.5)).all():
        raise InputError("pairing needs a twist of 0 or 0.5, as no pair is at rest under another.")
    squares = np.pad(paths.displacements**2, ((0, 0), (0, 1)))
    d_wave = (squares[:, 0] - squares[:, 1]) / squares.sum(axis=1)
    return correlations.pairing(sites, bonds, np.where(paths.turns % 1, -1, 1), d_wave)
