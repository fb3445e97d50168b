"""The kinds of `measure.observables`. `vmc/config/kinds.py` gives each its name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from vmc.config import kinds
from vmc.config.measure_table import Measure
from vmc.config.schema import Sampler
from vmc.errors import InputError
from vmc.measure import correlations, electrons, observables, quaternions
from vmc.measure.density_matrix import DensityMatrix
from vmc.measure.entanglement import Renyi2
from vmc.measure.forces import Forces
from vmc.measure.observables import Waves
from vmc.measure.order import Momenta, Order
from vmc.measure.passes import Estimator
from vmc.operators.sites import Sites
from vmc.operators.terms import Terms
from vmc.spaces.base import Continuum, is_local, probe_states
from vmc.spaces.foreign import n_fermions_in
from vmc.spaces.levels import LevelSpace
from vmc.spaces.sites import SPINS
from vmc.systems.base import System
from vmc.systems.fermions.system import FermionSystem
from vmc.systems.lattices import Lattice
from vmc.systems.molecules.pyscf_input import orthonormal_basis
from vmc.systems.molecules.system import Molecule
from vmc.systems.spins.quaternions import QuaternionSystem

MAX_SITES_FOR_PAIRS = 2048


class Request(NamedTuple):
    """What an estimator is built for."""

    system: Any
    """A system of a class that the observable's kind suits."""
    table: Measure
    sampler: Sampler

    @property
    def sites(self) -> Sites:
        """The sites of a system whose sites are all alike."""
        return self.system.sites


class ObservableKind(NamedTuple):
    """One observable, for some systems."""

    suits: Callable[[System], bool]
    estimator: Callable[[Request], Estimator | None]
    """Returns None if the observable has a pass of its own, or is a part of another's."""


def kind_for(name: str, system: System) -> ObservableKind | None:
    """Return the first kind of that name that suits the system."""
    return next((kind for kind in kinds.OBSERVABLES.tables(name) if kind.suits(system)), None)


def _on_sites(*names: str) -> Callable[[System], bool]:
    """Return the test for a wave function on sites of these kinds."""

    def suits(system: System) -> bool:
        sites = system.sites if is_local(system.space) and not system.is_density_matrix else None
        return sites is not None and (sites.kind in names or ("half" in names and _is_half(sites)))

    return suits


def _is_half(sites: Sites) -> bool:
    return sites.levels == SPINS


def _has_spins(system: System) -> bool:
    return system.is_density_matrix or _on_sites("spin", "electron")(system)


def _is_discrete(system: System) -> bool:
    return not (system.is_density_matrix or isinstance(system.space, Continuum))


def _is_a(physics: type[System]) -> Callable[[System], bool]:
    return lambda system: isinstance(system, physics)


def _magnetization(request: Request) -> Estimator:
    if _is_half(sites := request.sites):
        return observables.Magnetization(sites.n_sites)
    return correlations.magnetization(sites)


def _spin_correlations(sites: Sites, name: str | None, waves: Waves | None) -> Estimator:
    if _is_half(sites):
        return observables.Correlations(sites.n_sites, name, waves)
    return correlations.spin_correlations(sites, name, waves)


def _of_pairs(
    matrix: str,
    transform: str,
    suits: Callable[[System], bool],
    build: Callable[[Sites, str | None, Waves | None], Estimator],
) -> tuple[ObservableKind, ObservableKind]:
    """Return the kinds of a matrix over pairs of sites and of its structure factor: one pass."""

    def estimator(request: Request) -> Estimator:
        names, sites, graph = request.table.observables or (), request.sites, request.system.graph
        if sites.n_sites > MAX_SITES_FOR_PAIRS:
            raise InputError(
                f"measure.observables: all pairs are limited to {MAX_SITES_FOR_PAIRS:,} sites."
            )
        if transform in names and not isinstance(graph, Lattice):
            raise InputError(
                f"measure.observables: {transform} needs a regular lattice. Use {matrix}."
            )
        waves = Waves(transform, graph.positions, graph.momenta) if transform in names else None
        return build(sites, matrix if matrix in names else None, waves)

    def unless_shared(request: Request) -> Estimator | None:
        return None if matrix in (request.table.observables or ()) else estimator(request)

    return ObservableKind(suits, estimator), ObservableKind(suits, unless_shared)


def _pairing(request: Request) -> Estimator:
    """The d wave is cos 2 phi, for a bond at the angle phi to the x axis."""
    sites, graph = request.sites, request.system.graph
    if graph is None:
        raise InputError("measure.observables: pairing needs a lattice, or a list of edges.")
    bonds = graph.shells(1)[0].pairs
    if not isinstance(graph, Lattice):
        return correlations.pairing(sites, bonds, np.ones(len(bonds)), None)
    paths = graph.paths(bonds)
    if not np.isin(paths.turns % 1, (0, 0.5)).all():
        raise InputError(
            "measure.observables: pairing needs a twist of 0 or 0.5, as no pair is at rest under "
            "another."
        )
    squares = np.pad(paths.displacements**2, ((0, 0), (0, 1)))
    d_wave = (squares[:, 0] - squares[:, 1]) / squares.sum(axis=1)
    return correlations.pairing(sites, bonds, np.where(paths.turns % 1, -1, 1), d_wave)


def _has_electrons_on_a_lattice(system: System) -> bool:
    has_spins = isinstance(system, FermionSystem) and len(system.space.counts) > 1
    return has_spins and isinstance(system.graph, Lattice) and system.n_sites > 1


def _order(request: Request) -> Estimator:
    lattice = request.system.graph
    bonds = lattice.paths(lattice.shells(1)[0].pairs).displacements
    distinct = np.unique(bonds.round(6), axis=0, return_index=True)[1]
    return Order(Momenta(lattice.momenta, lattice.positions, bonds[distinct]))


def _renyi2(request: Request) -> Estimator:
    region, n_sites = request.table.region or [], request.system.physical_space.size
    for site in region:
        if not 0 <= site < n_sites:
            raise InputError(
                f"measure.region: there is no site {site}. They go from 0 to {n_sites - 1}."
            )
    if not region or len(set(region)) < len(region):
        raise InputError("measure.region must list at least one site, and none twice.")
    if request.sampler.get("n_chains", 0) < 2:
        raise InputError(
            "measure.observables: renyi2 needs a metropolis sampler with 2 chains or more."
        )
    return Renyi2(tuple(region))


def v_score(system: System) -> observables.VScore:
    """Return the estimator, which counts fermions where there are any, and otherwise sites."""
    n_particles = n_fermions_in(system.space) or system.space.size
    return observables.VScore(n_particles, _mean_energy(system))


def _mean_energy(system: System) -> float:
    """Return the mean of the spectrum: for spins, over all sectors, as in VarBench."""
    hamiltonian, space = system.hamiltonian, system.space
    if isinstance(hamiltonian, Terms) and all(
        site.kind == "spin" for site in hamiltonian.levels.sites
    ):
        return hamiltonian.mean
    if space.n_states <= 2**16:
        states = space.all_states()
    elif isinstance(space, LevelSpace):
        states = space.uniform_states(2**14)
    else:
        states = probe_states(space, 2**14)
    connections, total = jax.jit(hamiltonian.connections), 0.0
    for chunk in np.array_split(np.asarray(states), -(-len(states) // 512)):
        x, others, elements = map(np.asarray, connections(chunk))
        total += elements[(others == x[:, None]).all(axis=2)].real.sum()
    return float(total / len(states))


_has_densities = _on_sites("half", "boson", "fermion", "electron")

MAGNETIZATION = ObservableKind(_has_spins, _magnetization)
CORRELATIONS, STRUCTURE_FACTOR = _of_pairs(
    "correlations", "structure_factor", _has_spins, _spin_correlations
)
OCCUPATIONS = ObservableKind(_is_a(FermionSystem), lambda r: electrons.Occupations(r.system.space))
DENSITY = ObservableKind(_has_densities, lambda r: correlations.density(r.sites))
DENSITY_CORRELATIONS, DENSITY_STRUCTURE_FACTOR = _of_pairs(
    "density_correlations",
    "density_structure_factor",
    _has_densities,
    correlations.density_correlations,
)
ONE_BODY = ObservableKind(
    _on_sites("boson", "fermion", "electron"), lambda r: correlations.one_body(r.sites)
)
PAIRING = ObservableKind(_on_sites("electron"), _pairing)
ORDER = ObservableKind(_has_electrons_on_a_lattice, _order)
# Exchanging a region of fermions would need signs that the estimator lacks.
RENYI2 = ObservableKind(lambda s: _is_discrete(s) and n_fermions_in(s.space) is None, _renyi2)
V_SCORE = ObservableKind(_is_discrete, lambda r: v_score(r.system))
LANCZOS = ObservableKind(_is_discrete, lambda r: None)
FIDELITY = ObservableKind(
    lambda s: s.n_systems == 1 and (_is_discrete(s) or isinstance(s, Molecule)), lambda r: None
)
SPIN_SQUARED = ObservableKind(
    lambda s: isinstance(s, Molecule) or (isinstance(s, FermionSystem) and len(s.space.counts) > 1),
    lambda r: electrons.SpinSquared(r.system.space),
)

ENERGY_PARTS = ObservableKind(
    _is_a(Molecule), lambda r: electrons.EnergyParts(r.system.hamiltonian)
)
DIPOLE = ObservableKind(_is_a(Molecule), lambda r: electrons.Dipole(r.system.space))
FORCES = ObservableKind(_is_a(Molecule), lambda r: Forces(r.system.hamiltonian))
DENSITY_MATRIX = ObservableKind(
    _is_a(Molecule), lambda r: DensityMatrix(r.system.space, orthonormal_basis(r.system.space))
)

# On SU(2) walkers. All other observables of those are measured on basis states.
ENERGY_CHANNELS = ObservableKind(
    _is_a(QuaternionSystem), lambda r: quaternions.EnergyChannels(r.system.hamiltonian)
)
LOCAL_SPINS = ObservableKind(
    _is_a(QuaternionSystem), lambda r: quaternions.LocalSpins(r.system.space, ("local_spins",))
)
# In a family, the mean would include the spins that pad a small system.
MEAN_SPIN = ObservableKind(
    lambda s: isinstance(s, QuaternionSystem) and s.n_systems == 1,
    lambda r: quaternions.LocalSpins(r.system.space, observables.Magnetization.names),
)
