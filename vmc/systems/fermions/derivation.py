"""From terms on fermions to a system, by way of their hops and their densities' interaction."""

import functools
import itertools
import math

import numpy as np

from vmc.errors import InputError
from vmc.operators.invariance import Invariance
from vmc.operators.terms import Terms
from vmc.operators.transitions import exchanges, transitions
from vmc.spaces.fermions import FermionSpace
from vmc.systems.fermions.starts import Quadratic, lattice_multiplets, lattice_orbitals
from vmc.systems.fermions.system import FermionSystem
from vmc.systems.lattices import Graph, gauge_of

MAX_SITES = 1024


def require_few_sites(n_sites: int) -> None:
    """Refuse a lattice whose determinants would take too long."""
    if n_sites > MAX_SITES:
        raise InputError(f"system: fermions are limited to {MAX_SITES:,} sites.")


def fermion_system(
    name: str, terms: Terms, space: FermionSpace, graph: Graph | None
) -> FermionSystem:
    """Return the system. The terms must keep the count of each species."""
    require_few_sites(size := space.n_orbitals)
    if not space.n_fermions:
        raise InputError("system: with no fermion, there is nothing to solve.")
    listed = [each for change in transitions(terms) for each in change]
    parts = _quadratic(terms, space)
    hops, long = exchanges(listed), [each for each in listed if len(each.sites) > 2]
    further = np.zeros(space.size)
    for each in long:
        further[[*each.sites]] += 4 * each.strength
    levels = np.einsum("sii->si", parts.hopping).real
    bandwidth = (
        2 * (np.abs(parts.hopping).sum(axis=2) - np.abs(levels)).max() + levels.std(axis=1).max()
    )
    scale = (bandwidth + (np.abs(parts.coupling).sum(axis=1) + further).max()) / 3
    fillings = np.array(space.counts)[hops[:, 0] // size] / size
    gauge = gauge_of(graph, space)
    is_hubbard = _is_hubbard(parts) and space.double_occupancy
    is_hubbard = is_hubbard and all(len(string) <= 2 for string in terms.strings)
    if not space.double_occupancy:
        # A mean field feels the ban as a repulsion.
        ban = bandwidth * np.roll(np.eye(space.size), size, 1)
        parts = parts._replace(coupling=parts.coupling + ban)
    orbitals = functools.cache(lambda: lattice_orbitals(space, parts))
    return FermionSystem(
        description=f"{name}, {' + '.join(map(str, space.counts))} fermions",
        space=space,
        hamiltonian=terms,
        exchange_bonds=np.array([*dict.fromkeys(map(tuple, hops % size))], int).reshape(-1, 2),
        has_long_changes=bool(long) or not space.double_occupancy,
        energy_scale=float(f"{scale:.12g}") or 1.0,
        n_connected=math.ceil(2 * fillings @ (1 - fillings) + sum(t.chance for t in long) - 1e-9),
        graph=graph,
        # Determinants hold the twist themselves, so it cancels unless a projection comes between.
        gauge=gauge,
        sign_rule=None if gauge is None else gauge.conj(),
        has_spin_flip=space.counts[1:] == space.counts[:1]
        and Invariance(terms, gauge).under_permutation(np.roll(np.arange(space.size), size)),
        has_slow_spins=len(space.counts) > 1,
        orbitals=orbitals,
        quadratic=parts,
        multiplets=functools.cache(
            lambda: lattice_multiplets(space, parts, orbitals()[0]) if is_hubbard else []
        ),
    )


def lowest_orbitals(terms: Terms, count: int) -> np.ndarray:
    """Return those of free fermions, [fermionic modes, count]. Other sites are left out."""
    is_fermion = np.broadcast_to(terms.levels.are_fermions, terms.n_sites)
    own = terms.like(
        each for each in terms.strings.items() if all(is_fermion[i] for i, _ in each[0])
    )
    one_body = _one_and_two(own)[0][np.ix_(is_fermion, is_fermion)]
    # A slight mixing of all modes picks the same orbitals from a degenerate shell on every host.
    noise = np.random.default_rng(0).normal(size=one_body.shape)
    one_body = one_body + 1e-3 * (np.abs(one_body).max() or 1) * (noise + noise.T)
    return np.linalg.eigh(one_body.real if terms.is_real else one_body)[1][:, :count]


def _one_and_two(terms: Terms) -> tuple[np.ndarray, np.ndarray, float]:
    """Return what one fermion, and the densities of two, feel where all else is empty."""
    one_body, coupling = np.zeros((terms.n_sites,) * 2, complex), np.zeros((terms.n_sites,) * 2)
    constant = 0.0
    for string, weight in terms.strings.items():
        moved = [i for i, (shift, _) in string if shift]
        # The letters of order 1 hold a factor 2 n - 1.
        signed = [i for i, (_, order) in string if order]
        if len(moved) == 2:
            element = weight * (-1) ** (len(signed) - (moved[0] in signed))
            one_body[moved, moved[::-1]] += element, element.conjugate()
        elif not moved:
            constant += weight.real * (-1) ** len(signed)
            one_body[signed, signed] -= 2 * weight * (-1) ** len(signed)
            for i, j in itertools.permutations(signed, 2):
                coupling[i, j] += 4 * weight.real * (-1) ** len(signed)
    return one_body, coupling, constant


def _quadratic(terms: Terms, space: FermionSpace) -> Quadratic:
    (one_body, coupling, constant), size = _one_and_two(terms), space.n_orbitals
    hopping = np.array([one_body[k : k + size, k : k + size] for k in range(0, space.size, size)])
    hopping[np.abs(hopping) < 1e-12 * np.abs(coupling).max()] = 0
    return Quadratic(hopping.real if terms.is_real else hopping, coupling, constant)


def _is_hubbard(parts: Quadratic) -> bool:
    """Return whether two species hop alike, and meet only on a site."""
    hopping, size = parts.hopping, parts.hopping.shape[1]
    are_alike = len(hopping) == 2 and np.isrealobj(hopping) and np.allclose(*hopping)
    return are_alike and not (parts.coupling * (1 - np.roll(np.eye(2 * size), size, 1))).any()
