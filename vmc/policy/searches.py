"""What a search trains in each candidate, and how much it may spend."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from flax import linen as nn
from jax import Array

from vmc.algorithms.driver import Budget
from vmc.algorithms.tournament import Effort, Winner
from vmc.config.measure_table import Measure
from vmc.config.run_table import RunTable
from vmc.config.schema import Config, Model, Optimizer, Sampler
from vmc.kinds.models import projecting
from vmc.kinds.models.base import AnyModel, BuiltModel, Problem, wrapped
from vmc.kinds.models.fermions import DenseBackflowKind, SpinOrbitalBackflowKind
from vmc.kinds.models.pairs.kind import PairProductKind, without_signs
from vmc.kinds.models.pairs.starts import RANDOM, PairStarts
from vmc.kinds.models.shallow import rbm_density
from vmc.kinds.optimizers import OptimizerKind
from vmc.kinds.samplers import SamplerKind
from vmc.models.dense_backflow import DenseBackflow
from vmc.models.projection import Projector
from vmc.models.rbm import RBM
from vmc.models.slater_jastrow import MeanField
from vmc.policy import choosing, optimizers, pairs
from vmc.policy.base import Setting, ramp
from vmc.policy.spins import projected_init_scale
from vmc.samplers.metropolis import flattened_power
from vmc.systems.base import System
from vmc.systems.fermions.system import FermionSystem, OrbitalSystem
from vmc.systems.sectors import Sector
from vmc.systems.space_group import n_translations
from vmc.systems.spins.system import SpinSystem
from vmc.wavefunction.inspection import Outline
from vmc.wavefunction.psi import Mode, Params

# What all trials may take of the run's steps and minutes. A trial's step costs far less.
_STEPS_FOR_A_STEP, _SHARE_OF_THE_MINUTES = 4, 0.25
SHARE_OF_EACH_WITH_STARTS = 0.4
"""Of the effort, for the starts and for the sectors: trained states are told apart sooner."""
STEPS_TO_RANK_A_CHARGE = 80
"""Where projected trials follow, unprojected ones need only show them where to begin."""
# A search among mean fields may take the whole run's steps, or this share of its minutes, if it
# has so many rivals. One among a pair product's starts needs far less.
_SHARE_FOR_MEAN_FIELDS, _RIVALS_OF_A_FULL_SEARCH, _SHARE_FOR_PAIRS = 0.35, 5, 0.1
# The spread of a trial's hidden angles. Smaller ones give phases that take long to grow.
_ANGLES_OF_A_TRIAL = 0.55
# Up to here, a trial with few images can afford three units for each site.
_MOST_SITES_FOR_A_WIDE_TRIAL = 32
TRIAL_SAMPLES = 256
FAR_SCALE = 0.25
"""The `init_scale` of a network that starts far from its mean field."""


def effort_for_sectors(budget: Budget) -> Effort:
    """Return what all trials for the sector may spend."""
    steps, seconds = budget.steps or math.inf, budget.seconds or math.inf
    return Effort(_STEPS_FOR_A_STEP * steps, _SHARE_OF_THE_MINUTES * seconds)


def effort_for_a_new_start(budget: Budget) -> Effort:
    """Return what a race against stored parameters may spend. Its steps are the run's own."""
    return effort_for_sectors(budget)._replace(steps=budget.steps or math.inf)


def effort_for_mean_fields(run: RunTable, n_starts: int) -> Effort:
    """Return what a search among so many starts of determinants may spend."""
    seconds = _SHARE_FOR_MEAN_FIELDS * 60 * (run.max_minutes or math.inf)
    share = min((n_starts - 1) / _RIVALS_OF_A_FULL_SEARCH, 1)
    return Effort(run.steps or math.inf, seconds).times(share)


def effort_for_pairs(run: RunTable, trials: "Trials") -> Effort:
    """Return what a search among a pair product's starts may spend."""
    effort = Effort(run.steps or math.inf, _SHARE_FOR_PAIRS * 60 * (run.max_minutes or math.inf))
    return effort.times(trials.factor_for_starts)


def can_start_far(kind: AnyModel, system: System) -> bool:
    """Near a mean field, a part of another symmetry is tiny, and takes very long to grow."""
    is_small = system.space.n_states <= pairs.STATES_WORTH_SHARING
    return (
        isinstance(kind, DenseBackflowKind) and not isinstance(system, OrbitalSystem) and is_small
    )


def _init_scale(n_sites: int) -> float:
    return round(_ANGLES_OF_A_TRIAL / math.sqrt(n_sites), 3)


def _long_first_steps(system: System) -> Optimizer:
    """Long first steps carry an RBM past the plateaus on which it would lose a race."""
    rate = ramp("cosine", 0.25 / system.energy_scale, 0.1 / system.energy_scale)
    # With a bound, a step is also measured, and halved if it would throw the trial off.
    return Optimizer().updated(learning_rate=rate.updated(steps=128), momentum=0.0, max_step=0.8)


def for_charges(given: Config, system: System, n_steps: int | None) -> Config:
    """Return the config of unprojected trials: the usual tables, or for signs a wide RBM."""
    model, optimizer, size = Model().updated(symmetry="none"), Optimizer(), system.space.size
    if not system.is_positive and size <= _MOST_SITES_FOR_A_WIDE_TRIAL:
        model = model.updated(kind="rbm", alpha=3.0, init_scale=_init_scale(size))
        optimizer = _long_first_steps(system)
    return given.updated(
        model=model,
        sampler=Sampler().updated(n_samples=TRIAL_SAMPLES),
        optimizer=optimizer,
        measure=Measure(),
        run=given.run.filled(steps=n_steps),
    )


def for_fillings(given: Config) -> Config:
    """Return the config of a trial at one filling: the usual tables, without a projection."""
    return given.only_minimising().updated(
        model=Model().updated(symmetry="none", spin_flip=0),
        sampler=Sampler().updated(n_samples=TRIAL_SAMPLES),
        optimizer=Optimizer(),
        measure=Measure(),
        stop=None,
    )


@dataclass(frozen=True)
class Trials:
    """A small network with a part in every sector, which a search trains in each."""

    system: System
    is_the_runs_model: ClassVar[bool] = False
    """If so, the winner shows what the run can reach."""
    n_samples: ClassVar[int] = TRIAL_SAMPLES

    @property
    def starts(self) -> Sequence[str]:
        """The values of `model.start`, if it has any. They are tried before the sectors."""
        return []

    @property
    def stripes(self) -> Sequence[str]:
        """The starts whose period no later training would change."""
        return []

    @property
    def factor_for_starts(self) -> float:
        """On the effort for the starts. Stripes lie so close that they take longer to resolve."""
        return 2.0 if self.stripes else 1.0

    def rival_start(self, found: Winner[str]) -> str | None:
        """Return the key of a start with other stripes, or none, that may be as low."""
        level = [found.runner_up.label] if found.runner_up else []
        for label in (*level, *found.doubted):
            if label != RANDOM and {label, found.label} & {*self.stripes}:
                return f'model.start = "{label}"'
        return None

    def projector(self, sector: Sector) -> Projector:
        """Return the projector of a trial. Those of one search differ in their weights alone."""
        return projecting.projector(sector, self.system)

    def built(self, sector: Sector) -> BuiltModel:
        """Return the model, always under a projector."""
        system = self.system
        if SpinOrbitalBackflowKind.suits(system):
            kind = SpinOrbitalBackflowKind(
                width=32, determinants=2, init_scale=0.3, dtype="complex"
            )
            return kind.build(Problem(system, sector))  # type: ignore[arg-type]
        return wrapped(_small_network(system), system, self.projector(sector), system.unary_levels)

    def mode(self, sector: Sector, shapes: Outline) -> Mode | None:
        """Return how the model is differentiated, if that is known without running it."""
        system = self.system
        is_an_rbm = isinstance(system, SpinSystem) and not SpinOrbitalBackflowKind.suits(system)
        return "holomorphic" if is_an_rbm else None

    def params(self, usual: Params, start: str, key: Array) -> Params:
        """Return the parameters of a start."""
        return usual

    def parts(self, n_samples: int) -> tuple[SamplerKind, Optimizer, OptimizerKind]:
        """Return the tables of SR on few samples."""
        system, (sampler, optimizer) = self.system, self._tables()
        brief = sampler.updated(n_samples=n_samples, n_burn_in=4)
        given = optimizer.updated(qgt="sample_space", solver="cholesky", staged_share=None)
        _, kind = choosing.complete_sampler(brief, Setting(system))
        return kind, *optimizers.completed(given, system, system.energy_scale)

    def _tables(self) -> tuple[Sampler, Optimizer]:
        """Samples of a flattened psi also see its nodes."""
        system = self.system
        optimizer = _long_first_steps(system) if isinstance(system, SpinSystem) else Optimizer()
        return Sampler().updated(power=flattened_power(system.space.size)), optimizer


def _small_network(system: System) -> nn.Module:
    if isinstance(system, FermionSystem):
        # It starts far enough from its mean field to have a part in every sector.
        field = MeanField(system.space, system.orbitals()[0])
        return DenseBackflow(field, 32, 1, 2, init_scale=0.3)
    assert isinstance(system, SpinSystem)
    size = system.space.size
    is_wide = (
        size <= _MOST_SITES_FOR_A_WIDE_TRIAL and n_translations(system.graph, system.keeps) == 1
    )
    # Its units fill whole SIMD vectors.
    alpha = rbm_density(8 * math.ceil((3 if is_wide else 1) * size / 8), system)
    return RBM(alpha, complex, init_scale=max(projected_init_scale(system), _init_scale(size)))


@dataclass(frozen=True)
class _PairTrials(Trials):
    """With translations alone, the pair product is itself the cheapest that is precise."""

    kind: PairProductKind
    setting: Setting[System]
    is_the_runs_model: ClassVar = True
    n_samples: ClassVar = 128

    @functools.cached_property
    def _starts(self) -> PairStarts:
        return self.kind.starts(self.system)

    @property
    def starts(self) -> Sequence[str]:
        return self._starts.names if self.kind.start == "auto" else [self.kind.start]

    @property
    def stripes(self) -> Sequence[str]:
        return [name for name, each in self._starts.ordered.items() if each.n_walls]

    def projector(self, sector: Sector) -> Projector:
        has_only_signs = self.kind.dtype == "real" and self.system.is_real
        projector = self.kind.projector(sector, without_signs(self.system))
        return dataclasses.replace(projector, has_only_signs=has_only_signs)

    def built(self, sector: Sector) -> BuiltModel:
        module = self.kind.module(self.setting)
        return wrapped(module, without_signs(self.system), self.projector(sector), None)

    def mode(self, sector: Sector, shapes: Outline) -> Mode | None:
        return shapes.likely_mode(has_phases=not self.projector(sector).has_only_signs)

    def params(self, usual: Params, start: str, key: Array) -> Params:
        drawn = self._starts.named(start).drawn(key, usual["model"]["pairs"].dtype)
        return {"model": usual["model"] | {"pairs": drawn}}

    def _tables(self) -> tuple[Sampler, Optimizer]:
        return pairs.sampler(Sampler(), self.setting), pairs.optimizer(Optimizer(), self.setting)


def trials_for(kind: AnyModel, setting: Setting[System]) -> Trials:
    """Return the cheapest model that can tell the sectors of this one apart."""
    one_state = dataclasses.replace(setting.system, n_levels=1)
    if not isinstance(kind, PairProductKind):
        return Trials(one_state)
    # Real pairs serve all momenta of real terms, since k and -k have the same levels.
    kind = kind.product.updated(dtype="real") if setting.system.is_real else kind.product
    return _PairTrials(one_state, kind, dataclasses.replace(setting, system=one_state))
