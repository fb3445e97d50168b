"""The kinds of `measure.observables`. `vmc/config/kinds.py` gives each its name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from vmc.config import kinds
from vmc.config.measure_table import Measure
from vmc.config.schema import Sampler
from vmc.errors import InputError
from vmc.kinds import correlations
from vmc.measure import electrons, observables, quaternions
from vmc.measure.density_matrix import DensityMatrix
from vmc.measure.entanglement import Renyi2
from vmc.measure.forces import Forces
from vmc.measure.observables import Waves
from vmc.measure.order import Momenta, Order
from vmc.measure.passes import Estimator
from vmc.operators.terms import Terms
from vmc.spaces.base import Continuum, is_local, probe_states
from vmc.spaces.foreign import n_fermions_in
from vmc.spaces.levels import LevelSpace
from vmc.systems.base import System
from vmc.systems.fermions.system import FermionSystem
from vmc.systems.lattices import Lattice
from vmc.systems.molecules.pyscf_input import orthonormal_basis
from vmc.systems.molecules.system import Molecule
from vmc.systems.spins.quaternions import QuaternionSystem


class Request(NamedTuple):
    """What an estimator is built for."""

    name: str
    system: Any
    """A system of a class that the observable's kind suits."""
    table: Measure
    sampler: Sampler


class ObservableKind(NamedTuple):
    """One observable, for some systems."""

    suits: Callable[[System], bool]
    estimator: Callable[[Request], Estimator | None]
    """Returns None if the observable has a pass of its own, or is a part of another's."""


def kind_for(name: str, system: System) -> ObservableKind | None:
    """Return the first kind of that name that suits the system."""
    return next((kind for kind in kinds.OBSERVABLES.tables(name) if kind.suits(system)), None)


def _on_sites(*operators: str) -> Callable[[System], bool]:
    """Return the test for a wave function on sites of which some have one of these operators."""

    def suits(system: System) -> bool:
        sites = (
            system.any_sites if is_local(system.space) and not system.is_density_matrix else None
        )
        return sites is not None and any(map(sites.having, operators))

    return suits


def _has_spins(system: System) -> bool:
    return system.is_density_matrix or _on_sites("Sz")(system)


def _is_discrete(system: System) -> bool:
    return not (system.is_density_matrix or isinstance(system.space, Continuum))


def _is_a(physics: type[System]) -> Callable[[System], bool]:
    return lambda system: isinstance(system, physics)


def _sharing_a_pass(
    suits: Callable[[System], bool], family: correlations.Family, *names: str
) -> ObservableKind:
    """Return one kind for several names. Its estimator has all of them that are asked for."""

    def estimator(request: Request) -> Estimator | None:
        system, asked = request.system, request.table.observables or ()
        own = [name for name in asked if name in names and kind_for(name, system) is kind]
        return family(own, system.any_sites, system.graph) if request.name == own[0] else None

    return (kind := ObservableKind(suits, estimator))


def _has_electrons_on_a_lattice(system: System) -> bool:
    has_spins = isinstance(system, FermionSystem) and len(system.space.counts) > 1
    return has_spins and isinstance(system.graph, Lattice) and system.n_sites > 1


def _order(request: Request) -> Estimator:
    lattice = request.system.graph
    bonds = lattice.paths(lattice.shells(1)[0].pairs).displacements
    distinct = np.unique(bonds.round(6), axis=0, return_index=True)[1]
    waves = Waves(lattice.positions, lattice.momenta, np.ones(lattice.n_sites, bool))
    return Order(Momenta(waves, bonds[distinct]))


def sites_of_a_region(system: System) -> int:
    """Return how many sites a region can be chosen from."""
    return system.any_sites.n_sites if system.any_sites else system.physical_space.size


def _has_entanglement(system: System) -> bool:
    """The signs of fermions are known only on sites that have names."""
    return _is_discrete(system) and (bool(system.any_sites) or n_fermions_in(system.space) is None)


def _renyi2(request: Request) -> Estimator:
    region, n_sites = request.table.region or [], sites_of_a_region(request.system)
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
    if (sites := request.system.any_sites) is None:
        return Renyi2(tuple(region), tuple(region), ())
    fermions = np.flatnonzero(np.broadcast_to(sites.levels.are_fermions, sites.zero.n_sites))
    return Renyi2(tuple(region), tuple(sites.modes(region)), tuple(fermions.tolist()))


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


MAGNETIZATION = _sharing_a_pass(_has_spins, correlations.magnetization, "magnetization")
OF_SPINS = _sharing_a_pass(
    _has_spins,
    correlations.of_spins,
    *("correlations", "structure_factor", "structure_factor_zz", "structure_factor_xy"),
    *("binder", "correlation_ratio", "spin_squared"),
)
OF_DIMERS = _sharing_a_pass(_on_sites("Sz"), correlations.of_dimers, "dimer_correlations")
OCCUPATIONS = ObservableKind(_is_a(FermionSystem), lambda r: electrons.Occupations(r.system.space))
DENSITY = _sharing_a_pass(_on_sites("n"), correlations.density, "density")
OF_DENSITIES = _sharing_a_pass(
    _on_sites("n"),
    correlations.of_densities,
    *("density_correlations", "connected_density_correlations", "density_structure_factor"),
)
OF_HOPS = _sharing_a_pass(
    _on_sites("b", "c", "c_up"), correlations.of_hops, "one_body", "momentum_distribution"
)
OF_SINGLETS = _sharing_a_pass(
    _on_sites("c_up"), correlations.of_singlets, "pairing", "pairing_by_distance"
)
ORDER = ObservableKind(_has_electrons_on_a_lattice, _order)
RENYI2 = ObservableKind(_has_entanglement, _renyi2)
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
