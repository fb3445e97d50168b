"""From terms on a graph to a system of spins, bosons or fermions."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from vmc.config.term_table import TermTable
from vmc.errors import InputError
from vmc.operators.mixed_sites import MixedSites
from vmc.operators.sites import AnySites
from vmc.operators.terms import Terms
from vmc.spaces.base import LocalSpace
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.levels import LevelSpace
from vmc.spaces.mixed import MixedSpace
from vmc.spaces.sites import FERMIONS
from vmc.systems.base import System
from vmc.systems.fermions.derivation import fermion_system, require_few_sites
from vmc.systems.geometry import term_lines
from vmc.systems.lattices import Graph
from vmc.systems.spins.derivation import spin_system
from vmc.systems.terms import charges
from vmc.systems.terms.placing import Placing

MAX_UNARY_SPINS, MAX_MIXED_SITES = 200_000, 2048
SECTOR_KEYS = {"total_sz", "n_particles", "n_fermions", "n_up", "n_down"}


def space_of(sites: AnySites, **sector: float | None) -> LocalSpace:
    """Return the space for some keys of `[system]`."""
    if isinstance(sites, MixedSites):
        if sites.n_sites > MAX_MIXED_SITES:
            raise InputError(f"system: sites of several kinds are limited to {MAX_MIXED_SITES:,}.")
    elif sites.levels == FERMIONS:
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
    sites: AnySites,
    sector: Mapping[str, float | None],
    graph: Graph,
    *,
    parameters: Mapping[str, float | str] | None = None,
    key: str = "system",
    one_sector: bool = True,
    use_sign_rule: bool = True,
) -> System:
    """Return the system of some terms. Errors blame them as `key`."""
    given = {each: value for each, value in sector.items() if value is not None}
    space, placing = space_of(sites, **given), Placing(sites, graph, parameters or {})
    terms, notes, left_open = placing.hamiltonian(entries, space, key), [], tuple[str, ...]()
    if isinstance(sites, MixedSites) or (sites.levels == FERMIONS and not given):
        left_open = charges.open_keys(terms, sites, given)
    if one_sector and left_open == ("total_sz",) and (least := _least_spin(terms, sites, given)):
        (space, note), left_open = least, ()
        notes.append(note)
    if isinstance(space, FermionSpace) and (space.n_fermions or key == "system"):
        system: System = fermion_system(f"{name}, {graph}", terms, space, graph)
    else:
        if isinstance(space, FermionSpace):
            space = LevelSpace(space.size, FERMIONS, space.sums)  # The vacuum has no determinant.
        options = {"one_sector": one_sector, "use_sign_rule": use_sign_rule}
        description = f"{name}, {graph}, {graph.n_sites} sites"
        system = spin_system(description, terms, space, graph, **options)
        if isinstance(space, MixedSpace):
            n_fixed = np.linalg.matrix_rank(space.weights) if space.totals else 0
            system = system.with_many_sectors(charges.n_conserved(terms) > n_fixed)
    of_terms = term_lines(placing.placed) if key != "system" else []
    return dataclasses.replace(
        system,
        understood=[*placing.locator.lines, *of_terms],
        placed=placing.placed,
        parameters=dict(parameters or {}),
        open_counts=left_open,
        notes=[*notes, *system.notes],
    )


def _least_spin(
    terms: Terms, sites: AnySites, given: Mapping[str, float]
) -> tuple[LocalSpace, str] | None:
    """Return the sector that holds a state of every multiplet, if there is one, and a note."""
    has_known_parity = "n_fermions" in given and "fermion" not in (s.kind for s in sites.distinct)
    if not (has_known_parity or not sites.having("n_up")):
        return None
    for value in (0, 0.5) if charges.commutes_with_total_spin(terms, sites) else ():
        with contextlib.suppress(InputError):
            note = f"Sector: total_sz = {value:g}, which holds a state of every multiplet."
            return sites.space(**given, total_sz=value), note
    return None
