"""The Hubbard and the t-V model, with the mean fields that their states start from."""

import functools
import math
from typing import ClassVar

import numpy as np
from pydantic import Field

from vmc.config.fields import Count, Whole
from vmc.errors import InputError
from vmc.operators.hopping import Hopping
from vmc.spaces.fermions import FermionSpace
from vmc.systems.fermions import mean_field
from vmc.systems.fermions.polarisation import Polarised, lower_multiplets
from vmc.systems.fermions.system import FermionSystem
from vmc.systems.lattice_tables import ByOrder, Coupling, LatticeKind
from vmc.systems.lattices import Bonds, Graph, couplings
from vmc.systems.sign_rule import best_sign_rule

MAX_SITES = 1024
# Correlations screen the interaction, so plain mean-field theory orders too strongly.
_SCREENING = 0.5
# Below 1, so that two equal determinants do not cancel.
_SECOND_SHARE = 0.9
# An interaction of up to this many gaps is spread too thinly to open a closed shell.
_SAFE_SHELL = 2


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
        has_slow_spins=len(counts) > 1,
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


class HubbardKind(LatticeKind):
    """H = -t sum (c^+ c + h.c.) + u sum n_up n_down."""

    energy_unit: ClassVar = "that of t and u"
    observables_unit: ClassVar = "numbers of particles; spin_squared is S (S + 1)"

    t: ByOrder = Field(default=[1.0])
    u: Coupling
    n_up: Whole
    n_down: Whole

    def on_graph(self, graph: Graph) -> FermionSystem:
        return hubbard(graph, self.t, self.u, self.n_up, self.n_down)


class SpinlessKind(LatticeKind):
    """H = -t sum (c^+ c + h.c.) + v sum n_i n_j."""

    energy_unit: ClassVar = "that of t and v"
    observables_unit: ClassVar = "numbers of particles"

    t: ByOrder = Field(default=[1.0])
    v: ByOrder
    n_fermions: Count

    def on_graph(self, graph: Graph) -> FermionSystem:
        return spinless(graph, self.t, self.v, self.n_fermions)
