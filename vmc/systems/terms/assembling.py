"""From terms on a graph to a system of spins, bosons or fermions."""

import dataclasses
from collections.abc import Sequence

from vmc.config.term_table import TermTable
from vmc.errors import InputError
from vmc.operators.sites import Sites
from vmc.spaces.base import LocalSpace
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.sites import FERMIONS
from vmc.systems.base import System
from vmc.systems.fermions.derivation import fermion_system, require_few_sites
from vmc.systems.lattices import Graph
from vmc.systems.spins.derivation import spin_system
from vmc.systems.terms.placing import Placing, keeps_sums

MAX_UNARY_SPINS = 200_000
SECTOR_KEYS = {"total_sz", "n_particles", "n_fermions", "n_up", "n_down"}


def space_of(sites: Sites, **sector: float | None) -> LocalSpace:
    """Return the space for some keys of `[system]`."""
    if sites.levels == FERMIONS:
        require_few_sites(sites.n_sites)
    if sites.n_sites * sites.levels.width > MAX_UNARY_SPINS:
        raise InputError(
            f"system: the sites times (their levels - 1) are limited to {MAX_UNARY_SPINS:,}."
        )
    try:
        return sites.space(**sector)
    except InputError as error:
        raise InputError(f"system.{error}") from None


def system_of(
    name: str,
    entries: Sequence[TermTable],
    sites: Sites,
    space: LocalSpace,
    graph: Graph,
    *,
    key: str = "system",
    one_sector: bool = True,
    use_sign_rule: bool = True,
) -> System:
    """Return the system of some terms. Errors blame them as `key`."""
    terms = (placing := Placing(sites, graph)).hamiltonian(entries, space, key)
    if isinstance(space, FermionSpace):
        system: System = fermion_system(f"{name}, {graph}", terms, space, graph)
        return dataclasses.replace(system, bonds=placing.bonds)
    if sites.levels == FERMIONS and not space.sums and keeps_sums(terms, sites.space(n_fermions=1)):
        keys = "n_up and system.n_down" if sites.kind == "electron" else "n_fermions"
        raise InputError(f"These terms conserve the number of fermions, so set system.{keys}.")
    options = {"one_sector": one_sector, "use_sign_rule": use_sign_rule}
    system = spin_system(f"{name}, {graph}, {graph.n_sites} sites", terms, space, graph, **options)
    return dataclasses.replace(system, bonds=placing.bonds)
