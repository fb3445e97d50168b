"""The facts of a system: its Hamiltonian, and what is derived from that."""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

import numpy as np

from vmc.io.text import Json
from vmc.measure.convergence import ErrorModel
from vmc.operators.conversion import UsersOperator
from vmc.operators.sites import AnySites, Sites
from vmc.operators.terms import Terms
from vmc.parallel.world import World
from vmc.spaces.base import Space, is_local
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.foreign import n_fermions_in
from vmc.spaces.sites import FERMION, Levels
from vmc.systems.geometry import PlacedTerm
from vmc.systems.lattices import Graph
from vmc.systems.spectrum import mean_of_the_spectrum
from vmc.systems.symmetries import Symmetries


class OpenCharge(NamedTuple):
    """A conserved charge of which no rule says where the ground state lies."""

    key: str
    """The key of `[system]` which fixes it."""
    values: tuple[float, ...]
    """The values worth a search."""


@dataclass(frozen=True, kw_only=True)
class System:
    """A Hamiltonian on a space, with what is known about its ground state.

    Each physics has a subclass, in a folder of its own, with further facts.
    """

    has_only_signs: ClassVar[bool] = False
    """Whether its built-in models are real, but for their sign."""
    is_density_matrix: ClassVar[bool] = False
    """Whether a steady state is sought, whose gradient goes through connected configurations."""
    hottest_beta: ClassVar[float] = 0.0
    """The flattest power of psi that replicas can sample: above 0 in a space without bounds."""

    description: str
    space: Space
    hamiltonian: UsersOperator
    """An `Operator`; on a discrete space, a `DiscreteOperator`."""
    energy_scale: float
    """The energy of a local excitation, roughly. Learning rates are in inverse energy."""
    n_connected: int
    """About how many amplitudes a local energy takes."""
    exchange_bonds: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))
    """Pairs of sites whose contents the Hamiltonian exchanges, [n, 2]."""
    has_long_changes: bool = False
    """Whether it takes more than flips and exchanges of two sites to follow the Hamiltonian."""
    is_positive: bool = False
    """Whether the ground state has no signs beyond those of `sign_rule`."""
    sign_rule: np.ndarray | None = None
    graph: Graph | None = None
    understood: list[str] = field(default_factory=list)
    """Lines on the lattice and the bonds that the input has been taken to mean."""
    placed: list[PlacedTerm] = field(default_factory=list)
    """The terms with their sites, if the Hamiltonian was given by a list of them."""
    parameters: dict[str, float | str] = field(default_factory=dict)
    """The named couplings, which the terms of observables may use too."""
    gauge: np.ndarray | None = None
    """Phases that act like a sign rule, but outside any projection: see `Lattice.gauge`."""
    has_spin_flip: bool = False
    """Whether a flip of all spins is known to be a symmetry within the space."""
    has_slow_spins: bool = False
    """Whether spin excitations lie far below those of the charges, as in a Hubbard model."""
    is_in_hartree: bool = False
    open_charge: OpenCharge | None = None
    open_counts: tuple[str, ...] = ()
    """The keys of conserved charges that are left open, and whose sectors share no model."""
    notes: list[str] = field(default_factory=list)
    """What was derived rather than given, for the log."""
    n_levels: int = 1
    """How many of the lowest states are wanted."""
    labels: list[dict[str, Json]] = field(default_factory=list)
    """If the space is a family: what tells its systems apart, for the result."""
    digest: str = ""
    """The hash of a Hamiltonian from a user's code, which the ranks compare."""
    given_hilbert: object = None
    """The Hilbert space of a NetKet operator, whatever sector the run takes."""

    @property
    def n_systems(self) -> int:
        """The number of geometries, or of Hamiltonians."""
        return len(self.labels) or 1

    @property
    def n_sites(self) -> int:
        """The sites of its graph, or else its orbitals, its atoms or its spins."""
        space = self.physical_space
        counts = getattr(space, "n_orbitals", 0), len(getattr(space, "charges", ())), space.size
        return self.graph.n_sites if self.graph else next(filter(None, counts))

    @property
    def n_members(self) -> int:
        """The number of wave functions that are sought: each state of each system."""
        return self.n_levels * self.n_systems

    @property
    def physical_space(self) -> Space:
        """Where observables act."""
        return self.space

    @property
    def operator(self) -> UsersOperator:
        """What the loss is made of."""
        return self.hamiltonian

    @functools.cached_property
    def error_model(self) -> ErrorModel:
        """What this system's energies are judged against."""
        n_particles = n_fermions_in(self.space) or self.physical_space.size
        mean = mean_of_the_spectrum(self.hamiltonian, self.space)
        facts = self.energy_scale, self.has_slow_spins, self.is_in_hartree
        return ErrorModel.of(mean, n_particles, *facts)

    @property
    def is_real(self) -> bool:
        """Whether its terms are known to be real, with any twist spread evenly."""
        return (
            isinstance(self.hamiltonian, Terms) and self.hamiltonian.is_real and self.gauge is None
        )

    @property
    def sites(self) -> Sites | None:
        """The sites of the physical space, if they are all alike."""
        return sites if isinstance(sites := self.any_sites, Sites) else None

    @property
    def any_sites(self) -> AnySites | None:
        """The sites of the physical space, if their operators have names."""
        named = self.hamiltonian.sites if isinstance(self.hamiltonian, Terms) else None
        return named or Sites.of(self.physical_space)

    @property
    def has_loose_fermions(self) -> bool:
        """Whether it has terms on fermions whose numbers are not fixed, species by species."""
        is_loose = isinstance(self.hamiltonian, Terms) and not isinstance(self.space, FermionSpace)
        return is_loose and FERMION in self.hamiltonian.levels.sites

    @functools.cached_property
    def charges(self) -> dict[str, float]:
        """What the space fixes, by the keys of `[system]`, whether given or derived."""
        sites, space = self.any_sites, self.physical_space
        return sites.fixed_in(space) if sites and is_local(space) else {}

    @property
    def unary_levels(self) -> Levels | None:
        """The sites' levels, if built-in models see a site of n levels as n - 1 spins 1/2."""
        return None

    @functools.cached_property
    def keeps(self) -> Symmetries:
        """Tells whether a permutation of the sites, and a spin flip, is a symmetry."""
        return Symmetries(self.hamiltonian, self.space, self.gauge)

    def shared(self, ranks: World) -> Self:
        """Return the system with any long work at its start done by rank 0. All ranks call it."""
        return self


def at_charge(system: System, key: str, value: float) -> System:
    """Return the system with another value of a charge."""
    sites = Sites.of(system.space)
    assert sites is not None
    return dataclasses.replace(system, space=sites.space(**{key: value}))
