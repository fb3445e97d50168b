"""Fermions on a lattice, and electrons in the orbitals of an FCIDUMP file."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from vmc.errors import InputError
from vmc.io.fcidump import Fcidump
from vmc.operators.hopping import Hopping
from vmc.operators.integrals import Integrals
from vmc.spaces.fermions import FermionSpace
from vmc.systems.base import System
from vmc.systems.fermions import mean_field
from vmc.systems.fermions.polarisation import Polarised, lower_multiplets
from vmc.systems.lattices import Bonds, Graph, couplings
from vmc.systems.sign_rule import best_sign_rule

MAX_SITES = 1024
MAX_EXCITATIONS = 500_000
# Correlations screen the interaction, so plain mean-field theory orders too strongly.
_SCREENING = 0.5
# Below 1, so that two equal determinants do not cancel.
_SECOND_SHARE = 0.9
# An interaction of up to this many gaps is spread too thinly to open a closed shell.
_SAFE_SHELL = 2


@dataclass(frozen=True, kw_only=True)
class FermionSystem(System):
    """A system of fermions."""

    space: FermionSpace
    orbitals: Callable[[], np.ndarray]
    """Computes the starts that mean fields suggest, [starts, determinants, sites, fermions]."""
    multiplets: Callable[[], list[Polarised]]
    """Computes the states of higher spin that mean fields put lower, with their true energies."""


@dataclass(frozen=True, kw_only=True)
class OrbitalSystem(FermionSystem):
    """Electrons in molecular orbitals."""

    reference: np.ndarray
    """The determinant with the lowest energy."""


def hubbard(graph: Graph, t: list[float], u: float, n_up: int, n_down: int) -> FermionSystem:
    """Return H = -t sum (c^+ c + h.c.) + u sum n_up n_down."""
    sites = np.arange(graph.n_sites)
    on_site = Bonds(np.column_stack([sites, sites + len(sites)]), np.full(len(sites), u))
    return _on_lattice("Hubbard", graph, t, on_site, {"n_down": n_down, "n_up": n_up})


def spinless(graph: Graph, t: list[float], v: list[float], n_fermions: int) -> FermionSystem:
    """Return H = -t sum (c^+ c + h.c.) + v sum n_i n_j."""
    return _on_lattice("t-V", graph, t, couplings(graph, v, "v"), {"n_fermions": n_fermions})


def _on_lattice(
    name: str, graph: Graph, t: list[float], interaction: Bonds, counts: dict[str, int]
) -> FermionSystem:
    n_sites = graph.n_sites
    if n_sites > MAX_SITES:
        raise InputError(f"system.lattice: fermions are limited to {MAX_SITES:,} sites.")
    for key, count in counts.items():
        if count > n_sites:
            raise InputError(f"system.{key} = {count}, but only {n_sites} fit on the sites.")
    space, bonds = FermionSpace(n_sites, tuple(counts.values())), couplings(graph, t, "t")
    if not (space.n_fermions and (len(bonds.pairs) or interaction.weights.any())):
        raise InputError("system: with no fermion, or with no coupling, there is nothing to solve.")
    amplitudes = np.tile(-bonds.weights, len(counts))
    hamiltonian = Hopping(space.for_each_species(bonds.pairs), amplitudes, *interaction)
    open_share = sum(2 * n * (n_sites - n) / n_sites**2 for n in space.counts)
    bandwidth = 2 * bonds.largest_sum(n_sites)
    orbitals = functools.cache(lambda: _lattice_orbitals(space, bonds, interaction))
    return FermionSystem(
        description=f"{name} model, {graph}, {' + '.join(map(str, space.counts))} fermions",
        space=space,
        hamiltonian=hamiltonian,
        exchange_bonds=bonds.pairs,
        energy_scale=(bandwidth + interaction.largest_sum(space.size)) / 3,
        n_connected=math.ceil(open_share * len(bonds.pairs)),
        graph=graph,
        orbitals=orbitals,
        multiplets=functools.cache(
            lambda: _lattice_multiplets(space, bonds, interaction, orbitals()[0])
        ),
    )


def _hartree(hopping: np.ndarray, coupling: np.ndarray) -> mean_field.Fock:
    """Return the field of the densities. `coupling` is between modes, not between sites."""

    def fock(density: np.ndarray) -> np.ndarray:
        fields = coupling @ np.einsum("sii->si", density).ravel()
        return hopping + fields.reshape(len(density), 1, -1) * np.eye(len(hopping))

    return fock


def _lattice_multiplets(
    space: FermionSpace, bonds: Bonds, interaction: Bonds, first_start: np.ndarray
) -> list[Polarised]:
    if len(space.counts) == 1 or (interaction.weights <= 0).all():
        return []  # Attraction gives the least spin (Lieb, 1989).
    hopping, coupling = -bonds.matrix(space.n_orbitals), interaction.matrix(space.size)
    usual = np.hsplit(first_start[0], [space.counts[0]])
    # The sums of two determinants that start an open shell hold a triplet already.
    fewest_flips = 2 if len(first_start) == 2 and space.counts[0] == space.counts[1] else 1
    found = lower_multiplets(hopping, _hartree(hopping, _SCREENING * coupling), usual, fewest_flips)
    bare = _hartree(hopping, coupling)
    return [each._replace(energy=mean_field.energy(hopping, bare, each.orbitals)) for each in found]


def _lattice_orbitals(space: FermionSpace, bonds: Bonds, interaction: Bonds) -> np.ndarray:
    """Return the starts: the free orbitals for a closed shell, and rivals of other symmetry."""
    size, n_species = space.n_orbitals, len(space.counts)
    hopping, coupling = -bonds.matrix(size), _SCREENING * interaction.matrix(space.size)
    levels = np.linalg.eigvalsh(hopping)
    width = np.ptp(levels) or np.abs(coupling).max()
    # Random fields lift a degeneracy alike on every rank.
    noise = 0.1 * width * np.random.default_rng(0).normal(size=(3, n_species, size))

    def shifted(fields: np.ndarray) -> np.ndarray:
        return hopping + fields.reshape(n_species, 1, size) * np.eye(size)

    gaps = [levels[n] - levels[n - 1] for n in space.counts if 0 < n < size]
    is_half_filled = 2 * space.n_fermions == space.size
    if min(gaps, default=1) > 1e-6 * width and not is_half_filled:
        fields = [0 * noise[0]]
        if interaction.largest_sum(space.size) > _SAFE_SHELL * min(gaps, default=math.inf):
            # Orbitals in strong random fields have a part in every symmetry sector.
            fields += [*(3 * noise[:2])]
        starts = [mean_field.lowest_orbitals(shifted(field), space.counts) for field in fields]
        return np.array([np.hstack(start) for start in starts])[:, None]

    # A staggered field seeds Neel order.
    stagger = width / 4 * best_sign_rule(size, Bonds(bonds.pairs, abs(bonds.weights)))[0]
    fields = [noise[0] / 100 + stagger * np.array([[1], [-1]])[:n_species], *noise]
    starts = [mean_field.lowest_orbitals(shifted(field), space.counts) for field in fields]
    best, second, *_ = mean_field.hartree_fock(hopping, _hartree(hopping, coupling), starts)
    if space.counts[1:] == space.counts[:1]:
        # A sum with the spins exchanged restores the symmetry that the mean field broke.
        second = np.roll(best, space.counts[0], axis=1)
    # Opposite weak fields fill an open shell from its two ends.
    weak = np.diag(noise[1, 0]) / 1000
    ends = [
        mean_field.lowest_orbitals([hopping + s * weak] * n_species, space.counts) for s in (1, -1)
    ]
    pairs = [(best, second), (np.hstack(ends[0]), np.hstack(ends[1]))]
    if n_species == 2:
        pairs.append((np.hstack([ends[0][0], ends[1][1]]), np.hstack([ends[1][0], ends[0][1]])))
    scales = [np.append(sign * _SECOND_SHARE, np.ones(space.n_fermions - 1)) for sign in (1, -1)]
    return np.array([(one, other * scale) for one, other in pairs for scale in scales])


def from_integrals(file: Fcidump) -> FermionSystem:
    """Return a molecule in second quantisation."""
    space, (_, core, one_body, eri) = FermionSpace(len(file.one_body), file.counts[::-1]), file
    hamiltonian = Integrals(space, core, one_body, eri)
    if hamiltonian.n_connected > MAX_EXCITATIONS:
        raise InputError(
            f"system.file: each determinant has {hamiltonian.n_connected:,} excitations, and the "
            f"limit is {MAX_EXCITATIONS:,}. Choose a smaller active space."
        )
    reference = _lowest_determinant(hamiltonian, np.diag(one_body))

    def fock(density: np.ndarray) -> np.ndarray:
        direct = np.einsum("pqrs,rs->pq", eri, density.sum(axis=0))
        return one_body + direct - np.einsum("prsq,xrs->xpq", eri, density)

    start = [np.eye(space.n_orbitals)[:, own > 0] for own in reference.reshape(2, -1)]
    levels = np.linalg.eigvalsh(fock(mean_field.densities(start)))
    orbitals = functools.cache(
        lambda: np.stack(mean_field.hartree_fock(one_body, fock, [start]))[None]
    )

    def multiplets() -> list[Polarised]:
        found = lower_multiplets(one_body, fock, np.hsplit(orbitals()[0, 0], [space.counts[0]]))
        return [each._replace(energy=each.energy + core) for each in found]

    return OrbitalSystem(
        description=f"{file.counts[0]} + {file.counts[1]} electrons in {space.n_orbitals} orbitals",
        space=space,
        hamiltonian=hamiltonian,
        energy_scale=float(np.ptp(levels) + np.abs(eri).max()) / 4 or 1.0,
        n_connected=hamiltonian.n_connected,
        orbitals=orbitals,
        multiplets=functools.cache(multiplets),
        reference=reference,
    )


def _lowest_determinant(hamiltonian: Integrals, levels: np.ndarray) -> np.ndarray:
    """Descend by single excitations. Not all programs list the orbitals by their energy."""
    space, energies = hamiltonian.space, jax.jit(hamiltonian.diagonal)
    counts, moves = np.array(space.counts)[:, None], np.triu_indices(space.n_orbitals, 1)
    moves = np.eye(space.size, dtype=np.int8)[space.for_each_species(np.array(moves).T)].sum(axis=1)
    found = []
    for ranks in (np.arange(len(levels)), levels.argsort(kind="stable").argsort()):
        x, energy = (ranks < counts).astype(np.int8).ravel(), math.inf
        while True:
            others = np.vstack([x, np.where(moves @ x[:, None] == 1, x ^ moves, x)]).astype(np.int8)
            values = np.asarray(energies(others)).round(9)
            if values.min() >= energy:
                break
            x, energy = others[values.argmin()], values.min()
        found.append((energy, x))
    return min(found, key=lambda pair: pair[0])[1]
