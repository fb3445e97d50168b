"""The kinds of `[sampler]`."""

import abc
from typing import Annotated, Literal

from pydantic import Field

from vmc.config import schema
from vmc.config.fields import AnyCase, Count, Table, Whole
from vmc.errors import InputError
from vmc.samplers.base import Sampler
from vmc.samplers.exact import ExactSum
from vmc.samplers.metropolis import Metropolis, default_burn_in, default_sweep_size
from vmc.samplers.replicas import ReplicaExchange
from vmc.samplers.reuse import Reusing
from vmc.systems.base import System
from vmc.systems.kinds import Setting

RuleName = Literal[
    "flip", "exchange", "terms", "site", "hop", "excitation", "gaussian", "langevin", "su2"
]
Sweeps = Annotated[Whole, Field(le=10**7)]

_OPTIONS_OF_CHAINS = {"n_samples", "n_chains", "sweep_size", "n_discard", "n_burn_in", "power"}
_USUAL_SAMPLES = 512
_MOST_SYSTEMS_IN_A_STEP = 8


class SamplerKind(Table, abc.ABC):
    """A kind of `[sampler]`."""

    @classmethod
    def defaults(cls, given: schema.Sampler, setting: Setting[System]) -> schema.Sampler:
        """Fill in what the physics has left open."""
        return given

    @abc.abstractmethod
    def build(self, system: System) -> Sampler:
        """Return the sampler of all the system's members."""

    @property
    def proposals_per_sample(self) -> int:
        """Those of all replicas."""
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
        return system.with_all_members(of_one, None)

    def describe(self, sampler: Sampler) -> str:
        return f"exact sum over {sampler.n_samples:,} states"


class MetropolisKind(SamplerKind):
    """Markov chains."""

    rule: Annotated[RuleName, AnyCase]
    n_samples: Count
    n_chains: Count
    sweep_size: Count
    n_discard: Sweeps
    n_burn_in: Sweeps
    power: Annotated[float, Field(gt=0, le=2)]
    reuse_ess: Annotated[float, Field(ge=0, le=1)] | None = None
    max_reuses: Count | None = None
    n_systems: Count | None = None
    n_replicas: Annotated[Count, Field(le=256)] | None = None

    @classmethod
    def defaults(cls, given: schema.Sampler, setting: Setting[System]) -> schema.Sampler:
        """Fill in the counts, and round `n_samples` up to whole chains."""
        system, device, size = setting.system, setting.device, setting.system.space.size
        if system.n_systems > 1:
            n_active = given.get("n_systems", min(system.n_systems, _MOST_SYSTEMS_IN_A_STEP))
            # Walkers that have waited for some steps lag behind psi.
            given = given.filled(n_systems=n_active, n_discard=2 * (n_active < system.n_systems))
        n_samples = given.get("n_samples", device.n_samples(_USUAL_SAMPLES))
        sweep_size = given.get("sweep_size", default_sweep_size(size))
        # The largest count that divides the samples, unless that is far too few.
        most = max(min(device.most_chains, n_samples), n_samples // 16)
        divisors = (n for n in range(most, most // 4, -1) if n_samples % n == 0)
        n_chains = given.get("n_chains", 0) or next(divisors, most)
        return given.updated(n_samples=-(-n_samples // n_chains) * n_chains).filled(
            n_chains=n_chains,
            sweep_size=sweep_size,
            n_discard=0,
            n_burn_in=default_burn_in(size, sweep_size),
            power=2.0,
            max_reuses=10 if given.get("reuse_ess", 0) else None,
        )

    def build(self, system: System) -> Sampler:
        """Return chains, or ladders of them, which may reuse their samples."""
        options = self.model_dump(include=_OPTIONS_OF_CHAINS)
        # The configurations that training needs to see also hold much of an energy's variance.
        options["measuring_power"] = 2.0 if system.differentiates_neighbours else self.power
        try:
            if self.rule not in (rules := system.rules()):
                raise InputError(f"{self.rule} is for other systems. Use {' or '.join(rules)}.")
            chains = Metropolis(rules[self.rule](), **options)
            if self.n_replicas is not None and self.n_replicas > 1:
                chains = ReplicaExchange(
                    chains.rule, self.n_replicas, system.hottest_beta, **options
                )
        except InputError as error:
            raise InputError(f"sampler.rule: {error}") from None
        if self.reuse_ess and self.max_reuses:
            reusing = Reusing(chains, self.reuse_ess, self.max_reuses)
            return system.with_all_members(reusing, self.n_systems)
        return system.with_all_members(chains, self.n_systems)

    @property
    def proposals_per_sample(self) -> int:
        return self.sweep_size * (self.n_replicas or 1)

    def describe(self, sampler: Sampler) -> str:
        return f"{self.n_samples:,} samples from {self.n_chains:,} chains, {self.rule} rule"
