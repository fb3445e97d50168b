"""From a config in one sector to a complete one, and to the parts of its run."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from vmc.algorithms.base import Algorithm
from vmc.algorithms.driver import Budget
from vmc.algorithms.tournament import Winner
from vmc.config.schema import Config
from vmc.job.plan import measuring
from vmc.job.plan.algorithms import AlgorithmKind, Minimising, algorithm_kind
from vmc.job.plan.context import Context
from vmc.job.plan.questions import WhichCharge, WhichFilling, WhichSector
from vmc.job.plan.sharing import Sharing
from vmc.kernels.backends import choose_kernels
from vmc.kinds.models.base import AnyModel
from vmc.kinds.optimizers import OptimizerKind, Solve
from vmc.kinds.samplers import SamplerKind
from vmc.measure.final import Measurements
from vmc.models.projection import subprojections
from vmc.parallel import devices
from vmc.parallel.costs import seconds
from vmc.parallel.shard import with_padding
from vmc.policy import choosing, fermions, memory, optimizers, precision, steps, stopping
from vmc.policy import measuring as usual_measuring
from vmc.policy.base import Setting
from vmc.policy.timetable import Timetable
from vmc.samplers.base import Sampler
from vmc.samplers.chains import Chains
from vmc.spaces.base import like_states
from vmc.systems.base import System
from vmc.systems.spins.system import SpinSystem
from vmc.wavefunction.initialization import outlined
from vmc.wavefunction.inspection import Outline, outline
from vmc.wavefunction.psi import Ansatz, Mode, Wavefunction


class Kinds(NamedTuple):
    """The complete table of each part's own kind."""

    model: AnyModel
    sampler: SamplerKind
    optimizer: OptimizerKind
    algorithm: AlgorithmKind


@dataclass(frozen=True)
class Plan:
    """A run whose config is checked and whose parts are built. Planning writes nothing."""

    given: Config
    config: Config
    """The config with every default filled in."""
    kinds: Kinds
    setting: Setting[System]
    context: Context
    psi: Wavefunction
    """Only the shapes of one state, until `with_model_checked` draws its parameters."""
    algorithm: Algorithm
    measurements: Measurements
    budget: Budget
    n_parameters: int
    memory: memory.Needs
    """The bytes that the run needs on each rank's device."""
    sharing: Sharing
    notes_on_parts: list[str]
    notes: list[str] = dataclasses.field(default_factory=list)
    """Lines on how the plan came about: its searches, and its start."""
    rival: str | None = None
    """A sector that the search could not rule out."""
    question: WhichSector | WhichCharge | WhichFilling | None = None
    """What a search must find first. Until then, `config` leaves those keys open."""
    winner: Winner[Any] | None = None
    """The trial that has won that search."""
    timetable: Timetable = dataclasses.field(default_factory=Timetable)

    @property
    def system(self) -> System:
        """What is solved."""
        return self.setting.system

    def on_timetable(self, timetable: Timetable) -> "Plan":
        """Return the plan whose steps have what the other phases leave of `run.max_minutes`."""
        seconds = timetable.training(self.config.run.max_minutes)
        budget = dataclasses.replace(self.budget, seconds=seconds)
        return dataclasses.replace(self, timetable=timetable, budget=budget)

    @property
    def has_one_sampled_energy(self) -> bool:
        """Whether the run lowers one sampled energy, as half precision and sample blocks need."""
        return _has_one_sampled_energy(self.kinds, self.system, self.algorithm.chains.sampler)

    @property
    def sweep_size(self) -> int | None:
        """If the chains have to move: their proposals between two samples."""
        system = self.system
        # A walker that stays put may be an eigenstate, or the diagonal of a pure steady state.
        must_move = (
            system.n_connected and system.space.n_states > 1 and not system.is_density_matrix
        )
        return self.config.sampler.get("sweep_size", None) if must_move else None

    @property
    def claimed_mode(self) -> Mode | None:
        """How the user, or the stored run, wants the model to be differentiated."""
        return _claimed_mode(self.given, self.kinds)

    def for_ansatz(self, found: Ansatz) -> "Plan":
        """Return the plan for a model that has turned out otherwise than its shapes suggest."""
        anew = assemble(
            self.given, dataclasses.replace(self.setting, run=self.given.run), self.context, found
        )
        return dataclasses.replace(anew, notes=self.notes, rival=self.rival, winner=self.winner)


def assemble(
    given: Config, setting: Setting[System], context: Context, found: Ansatz | None = None
) -> Plan:
    """Return the plan for a config whose model is chosen. It takes no collective.

    Args:
        found: What a check of the model has shown, if there has been one.
    """
    system, n_ranks = setting.system, context.n_ranks
    config, kinds, setting = _with_tables(given, setting)
    sampler = kinds.sampler.build(system)
    n_samples = sampler.n_samples * min(config.sampler.get("n_systems", 1), system.n_systems)
    psi, shapes = _outlined(config, kinds, setting, n_samples)
    psi = psi.replace(ansatz=found or psi.ansatz)
    if not subprojections(psi.ansatz.model):
        config = config.updated(optimizer=config.optimizer.updated(staged_share=None))
    is_one_energy = _has_one_sampled_energy(kinds, system, sampler)
    trained_in = precision.of_training(given.run.precision, psi, kinds.model, is_one_energy)
    config = config.updated(
        run=config.run.updated(chunk_size=psi.ansatz.chunk_size, precision=trained_in)
    )

    # The solve takes the memory that the rest of a step leaves.
    measure = usual_measuring.with_observables(config.measure, system)
    measurements = measuring.build(measure, setting, config.sampler, context)
    n_rows = kinds.algorithm.rows_in_a_step(n_samples)
    n_held = with_padding(n_rows, min(sampler.n_chains, n_rows), n_ranks)
    load = memory.Workload(n_held, psi.ansatz.chunk_size, measurements.n_bytes)
    phases = memory.needs_before_solve(system, shapes, sampler, load, n_ranks)
    memory.require_fit(phases.evaluating)
    solve = Solve(
        psi,
        like_states(system.space, 1),
        n_rows,
        n_held,
        shapes.footprint.flops,
        n_ranks,
        room=memory.USABLE_SHARE * devices.planned().memory - sum(phases.updating.values()),
        may_be_narrow=is_one_energy and precision.rounds_derivatives(trained_in),
        n_chains=sampler.n_chains if is_one_energy else None,
    )
    optimizer = optimizers.with_block_size(kinds.optimizer, solve, setting.device)
    optimizer, demands = optimizer.sized(solve)
    demands = demands._replace(
        alone=demands.alone.times(system.n_levels), shared=demands.shared.times(system.n_levels)
    )
    memory.require_fit(needs := phases.with_solve(demands.memory))
    config = config.updated(optimizer=config.optimizer.with_only(optimizer))

    # The budget follows from what a step takes, and the measurement from the budget.
    parts = kinds.model, kinds.sampler, kinds.optimizer
    work = steps.sampling_work(
        config, setting, *parts, psi.ansatz, shapes.footprint.flops, n_samples
    )
    sharing = Sharing(n_ranks, sampler.n_chains, seconds(work, devices.planned()), demands)
    n_steps = config.run.steps or kinds.algorithm.steps(config.run, config.optimizer)
    config = config.updated(run=config.run.updated(steps=n_steps))
    if not (has_its_own_end := kinds.algorithm.has_its_own_end):
        config = steps.with_steps(config, given.optimizer, setting, sharing.seconds_alone)
    minutes = config.run.max_minutes
    budget = Budget(None if has_its_own_end else config.run.steps, minutes and 60 * minutes)
    expected: float = 0
    suspect = 0.0
    if not has_its_own_end:
        expected = budget.steps or (budget.seconds or 0) / sharing.seconds_alone
        suspect = usual_measuring.suspect_variance(system, kinds.model.can_lose_amplitudes)
    measure = usual_measuring.with_samples(measure, system, sampler.n_samples, expected)
    measurements = measuring.sized(measurements, measure).changed(suspect_variance=suspect)
    config = config.updated(measure=measure)

    chains = Chains(sampler, config.seed, context.comm)
    rule = optimizer.update_rule(config.optimizer, system)._replace(is_half=trained_in == "half")
    algorithm = kinds.algorithm.build(system, chains, config.optimizer, rule)
    if config.stop is not None and not has_its_own_end:
        has_callbacks = bool(context.callbacks or config.run.callbacks)
        logged = algorithm.loss_name, kinds.algorithm.validates, has_callbacks
        config = config.updated(stop=stopping.with_defaults(config.stop, system, *logged))
    notes = system.notes + _notes_on_keys(given, config)
    notes += _notes_on_the_model(setting, shapes.has_complex_output) + optimizer.notes(solve)
    return Plan(
        given,
        config,
        kinds._replace(optimizer=optimizer),
        dataclasses.replace(setting, run=config.run),
        context,
        psi,
        algorithm,
        measurements,
        dataclasses.replace(budget, reached=algorithm.progress),
        shapes.n_parameters * system.n_levels,
        needs,
        sharing._replace(n_chains=algorithm.n_rows),
        notes,
    )


def _has_one_sampled_energy(kinds: Kinds, system: System, sampler: Sampler) -> bool:
    is_an_energy = isinstance(kinds.algorithm, Minimising) and not system.is_density_matrix
    return is_an_energy and system.n_members == 1 and not sampler.is_exact


def _with_tables(given: Config, setting: Setting[System]) -> tuple[Config, Kinds, Setting[System]]:
    """Fill in `[model]`, `[sampler]` and `[optimizer]`."""
    model, model_kind = choosing.complete_model(given.model, setting)
    setting, algorithm = dataclasses.replace(setting, model=model), algorithm_kind(given)
    sampler, sampler_kind = choosing.complete_sampler(given.sampler, setting)
    optimizer = optimizers.for_reused_samples(given.optimizer, sampler)
    optimizer, optimizer_kind = algorithm.optimizer(optimizer, setting)
    config = given.updated(model=model, sampler=sampler, optimizer=optimizer)
    return config, Kinds(model_kind, sampler_kind, optimizer_kind, algorithm), setting


def _claimed_mode(config: Config, kinds: Kinds) -> Mode | None:
    mode = config.optimizer.get("mode", "auto") if hasattr(kinds.optimizer, "mode") else "auto"
    return None if mode == "auto" else cast(Mode, mode)


def _outlined(
    config: Config, kinds: Kinds, setting: Setting[System], n_samples: int
) -> tuple[Wavefunction, Outline]:
    """Return the shapes of the wave function, and what tracing its model shows."""
    system, kernels = setting.system, choose_kernels(config.run.kernels)
    module, sign_rule = kinds.model.build(setting)
    # A projection needs its gauge, which is all that is left of the rule then.
    is_bare = config.model.sign_rule is False and setting.sector is None
    lowers_its_loss = isinstance(kinds.algorithm, Minimising)
    measured_in = precision.of_results(config.run.precision, kinds.model, lowers_its_loss)
    shapes = outline(module, system.space, measured_in)
    n_amplitudes = n_samples * min(
        system.n_connected, 4 * config.sampler.get("sweep_size", math.inf)
    )
    psi = outlined(
        module,
        system.space,
        shapes,
        kernels,
        mode=_claimed_mode(config, kinds) or shapes.likely_mode(kinds.model.has_phases(setting)),
        wants_layers=kinds.optimizer.wants_layers(kinds.model.has_layers),
        chunk_size=config.run.chunk_size,
        sign_rule=None if is_bare else sign_rule,
        precision=measured_in,
        listed=None if kernels == "general" else fermions.listed_space(system, n_amplitudes),
    )
    return psi, shapes


def _notes_on_the_model(setting: Setting[System], is_complex: bool) -> list[str]:
    """Name the sector, and warn of a real model where signs may be needed."""
    notes, is_of_spins = [], isinstance(setting.system, SpinSystem)
    if (sector := setting.sector) is not None and not setting.system.is_density_matrix:
        reason = " That is the sector of a positive state." if setting.is_positive else ""
        notes.append(f"Symmetry: {len(sector.group)} elements; {sector}.{reason}")
    if is_of_spins and not (is_complex or setting.is_positive):
        notes.append(
            "The model is real, so it cannot learn the signs that this ground state may have."
        )
    return notes


def _notes_on_keys(given: Config, config: Config) -> list[str]:
    """Say where the run does otherwise than a key asks."""
    notes = [
        f"{name}.{key} is ignored: the kind '{getattr(config, name).kind}' has no use for it."
        for name in ("model", "sampler", "optimizer")
        for key in sorted(getattr(given, name).kinds_keys - getattr(config, name).kinds_keys)
    ]
    if given.optimizer.staged_share and not config.optimizer.staged_share:
        notes.append("optimizer.staged_share is ignored: the model's group has no stages.")
    if given.run.precision == "half" != config.run.precision:
        notes.append(
            "run.precision is 'mixed', since 'half' is for a single sampled ground state of a cnn, "
            "a resnet, a vit or pair_backflow."
        )
    if (n_samples := config.sampler.get("n_samples", 0)) > given.sampler.get("n_samples", math.inf):
        notes.append(f"sampler.n_samples is rounded up to {n_samples}, to fill the chains.")
    return notes
