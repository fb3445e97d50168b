"""The kinds of `[sampler]`."""

import abc
from typing import Annotated, Literal

from pydantic import Field

from vmc.config.fields import AnyCase, Count, Table, Whole
from vmc.errors import InputError
from vmc.kinds.rules import rules
from vmc.samplers.base import Sampler
from vmc.samplers.composed import EachMember, WithDiagonal
from vmc.samplers.exact import ExactSum
from vmc.samplers.images import ImageMixture
from vmc.samplers.metropolis import Metropolis
from vmc.samplers.replicas import ReplicaExchange
from vmc.samplers.reuse import Reusing
from vmc.systems.base import System

RuleName = Literal[
    "flip", "exchange", "terms", "site", "hop", "swap", "excitation", "gaussian", "langevin", "su2"
]
Sweeps = Annotated[Whole, Field(le=10**7)]

_OPTIONS_OF_CHAINS = {"n_samples", "n_chains", "sweep_size", "n_discard", "n_burn_in", "power"}


class SamplerKind(Table, abc.ABC):
    """A kind of `[sampler]`."""

    @abc.abstractmethod
    def build(self, system: System) -> Sampler:
        """Return the sampler of all the system's members."""

    @property
    def proposals_per_sample(self) -> int:
        """The proposals of all replicas."""
        return 0

    @abc.abstractmethod
    def describe(self, sampler: Sampler) -> str:
        """Return what the log says of it."""


class ExactKind(SamplerKind):
    """The sum over all basis states."""

    def build(self, system: System) -> Sampler:
        """Return the sum, unless the states are too many."""
        try:
            of_one = ExactSum(system.space)
        except InputError as error:
            raise InputError(f"sampler.kind: {error}") from None
        return _with_all_members(system, of_one, None)

    def describe(self, sampler: Sampler) -> str:
        return f"exact sum over {sampler.n_samples:,} states"


class MetropolisKind(SamplerKind):
    """Markov chains."""

    rule: Annotated[RuleName, AnyCase]
    """The moves. Each system takes only some."""
    n_samples: Count
    """Samples of each member in a step, rounded up to a multiple of `n_chains`."""
    n_chains: Count
    """Chains over all ranks. Ranks beyond this number get none."""
    sweep_size: Count
    """Proposals between two samples: about one for each site."""
    n_discard: Sweeps
    """Samples of each chain that are dropped before each step."""
    n_burn_in: Sweeps
    """Samples of each chain that are dropped once, at the start."""
    power: Annotated[float, Field(gt=0, le=2)]
    """The chains sample |psi|^power, with weights that restore |psi|^2."""
    image_sweeps: Annotated[Whole, Field(le=1000)] | None = None
    """For a projected model: sweeps on one image between samples. With 0, moves follow all."""
    reuse_ess: Annotated[float, Field(ge=0, le=1)] | None = None
    """Keeps a batch while its effective size stays above this share."""
    max_reuses: Count | None = None
    """The most further steps on one batch: 10."""
    n_systems: Count | None = None
    """Geometries, or Hamiltonians of a family, in a step: up to 8."""
    n_replicas: Annotated[Count, Field(le=256)] | None = None
    """Above 1, each chain is a ladder of so many replicas."""

    def build(self, system: System) -> Sampler:
        """Return chains, or ladders of them, which may reuse their samples."""
        if self.image_sweeps and (self.n_replicas or 1) > 1:
            raise InputError("sampler.image_sweeps does not go with n_replicas. Remove one.")
        options = self.model_dump(include=_OPTIONS_OF_CHAINS)
        # The configurations that training needs to see also hold much of an energy's variance.
        options["measuring_power"] = 2.0 if system.is_density_matrix else self.power
        try:
            if self.rule not in (known := rules(system)):
                raise InputError(f"{self.rule} is for other systems. Use {' or '.join(known)}.")
            chains = Metropolis(known[self.rule](), **options)
            if self.image_sweeps:
                chains = ImageMixture(chains.rule, image_sweeps=self.image_sweeps, **options)
            if self.n_replicas is not None and self.n_replicas > 1:
                chains = ReplicaExchange(
                    chains.rule, self.n_replicas, system.hottest_beta, **options
                )
        except InputError as error:
            raise InputError(f"sampler.rule: {error}") from None
        if self.reuse_ess and self.max_reuses:
            reusing = Reusing(chains, self.reuse_ess, self.max_reuses)
            return _with_all_members(system, reusing, self.n_systems)
        return _with_all_members(system, chains, self.n_systems)

    @property
    def proposals_per_sample(self) -> int:
        return self.sweep_size * (self.n_replicas or 1)

    def describe(self, sampler: Sampler) -> str:
        return f"{self.n_samples:,} samples from {self.n_chains:,} chains, {self.rule} rule"


def _with_all_members(system: System, of_one: Sampler, n_active: int | None) -> Sampler:
    """Return the sampler of a run, whose batches hold `n_active` of the systems."""
    if system.is_density_matrix:
        if not isinstance(of_one, Metropolis | ExactSum):
            raise InputError("sampler.reuse_ess is for wave functions, not for a steady state.")
        return WithDiagonal(of_one)
    n_active = min(n_active or system.n_systems, system.n_systems)
    each = EachMember(of_one, system.n_levels, system.n_systems, n_active)
    return of_one if system.n_members == 1 else each
