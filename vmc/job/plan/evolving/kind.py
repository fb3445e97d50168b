"""What `[evolve]` makes of a run."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np

from vmc.algorithms import timeline
from vmc.algorithms.base import Algorithm, TrainState
from vmc.algorithms.descent import UpdateRule
from vmc.algorithms.driver import Observer
from vmc.algorithms.evolution import ORTHOGONAL, Clock, Evolution
from vmc.algorithms.stepping import Stepping
from vmc.algorithms.transfer import Transfer
from vmc.algorithms.velocities import blurred, usual_solver
from vmc.config.evolve_table import EvolveTable, OtherRun
from vmc.config.schema import Config, Model, Optimizer
from vmc.errors import InputError
from vmc.io import files
from vmc.io.text import Json
from vmc.io.trees import Arrays
from vmc.job.plan.algorithms import AlgorithmKind, Measure
from vmc.job.plan.context import Context
from vmc.job.plan.evolving import ground, kicks, starts
from vmc.job.plan.evolving.quench import Quench, keys_named, quench_of, require_evolvable
from vmc.job.searches.starts import Start
from vmc.kinds.known_states import SOFTENING, KnownState, product_state
from vmc.kinds.optimizers import OptimizerKind
from vmc.kinds.sectors import space_group
from vmc.kinds.systems.building import build_system, system_kind
from vmc.measure.final import Measurements
from vmc.operators.invariance import Invariance
from vmc.operators.terms import Terms
from vmc.parallel.world import world
from vmc.phase import Journal, carry_out
from vmc.policy import evolution, optimizers
from vmc.policy.base import Setting
from vmc.preconditioners.sr import NaturalGradient
from vmc.samplers.chains import Chains
from vmc.spaces.groups import Group
from vmc.systems.base import System
from vmc.systems.spins.system import SpinSystem

_CLOSE_ENOUGH = 1e-3


class EvolveKind(EvolveTable, AlgorithmKind):
    """Real-time evolution, by the time-dependent variational principle."""

    has_its_own_end: ClassVar = True

    _quench: Quench
    _kick: Terms | None = None
    _source: starts.StoredStart | None = None
    _ground_folder: Path
    _lists_its_states: bool
    _translations: Group | None = None

    def posed(self, given: Config, context: Context) -> tuple[Config, System]:
        """Return the config with a model that can hold the start and follow, and its system."""
        if given.run.init_from is not None:
            raise InputError('run.init_from: an evolution takes evolve.start = { run = "..." }.')
        ranks, is_product = context.comm.world, self._is_from_a_product
        if self.start != "ground":
            given = given.updated(system=system_kind(given).in_all_sectors())
        if is_product:
            given = given.updated(model=evolution.for_a_product(given.model))
        with ranks.agreeing():
            require_evolvable(system := build_system(given, context.inputs))
            kick = self.kick and kicks.kick_of(self.kick, system)
        quench = quench_of(self, given, system, ranks)
        table = evolution.with_times(self, quench.energy_scale)
        table._quench, table._kick, table._ground_folder = (
            quench,
            kick or None,
            given.folder / files.GROUND,
        )
        if kick:
            # What K does not conserve, the state does not keep.
            quench = quench._replace(systems=[*quench.systems, _with_terms(system, kick)])
        if path := None if context.resumes else table._path_of_the_start(given, context):
            table._source = starts.source_in(path, system, context)
        with ranks.agreeing():
            source, model = table._source, given.model
            product = product_state(self.start, system) if is_product else None  # type: ignore[arg-type]
            if start := product or source:
                walker = start.configuration if isinstance(start, KnownState) else start.walker
                given, system = starts.in_the_starts_sector(given, system, walker, quench, context)
            if kick:
                kicks.require_possible(kick, system)
            if not quench.keeps_the_sector_of(system):
                raise InputError(
                    f"{keys_named(self)}: that does not conserve the sector of [system], which is "
                    f"{system.space}."
                )
            lists = evolution.lists_its_states(system)
            if source and (self.start == "ground" or not lists):
                model = starts.inherited(model, source, system, quench, context)
                given = given.updated(model=model)
                system = build_system(given, context.inputs)
            is_uniform = self.start == "ground" or (
                self.start in ("x", "z") and system.gauge is None
            )
            sources, has_open_parity = context.inputs.sources, model.spin_flip is None
            keeps = functools.partial(quench.keeps_the_symmetry, system=system, sources=sources)
            model = evolution.with_model(model, system, keeps, is_uniform, lists)
            if self.start == "ground" and has_open_parity and model.kind != "amplitudes":
                model = starts.with_the_ground_states_parity(model, system, quench, sources)
            model = evolution.at_rest(model, system) if is_product else model
            if model.symmetry != "none":
                whole = space_group(model, system, sources)
                table._translations = whole.group[: len(whole.torus)]
            table._lists_its_states = model.kind == "amplitudes"
            given = evolution.with_tables(given, model, system).updated(evolve=table)
            given = kicks.with_its_observable(given, self.kick) if self.kick else given
        return given, _with_the_moves_of(quench, system)

    @property
    def _is_from_a_product(self) -> bool:
        return self.start != "ground" and not isinstance(self.start, OtherRun)

    def _path_of_the_start(self, given: Config, context: Context) -> str | None:
        if isinstance(self.start, OtherRun):
            return self.start.run
        has_been_solved = self.start == "ground" and context.searches
        is_there = has_been_solved and context.comm.world.from_root(self._ground_folder.exists)
        return str(self._ground_folder) if is_there else None

    def earlier_run(self, given: Config, planned: Config) -> Config | None:
        """A ground state is a run of its own, with this one's model. A table's is diagonalised."""
        if planned.model.kind == "amplitudes":
            return None
        folder = given.folder / files.GROUND
        # One that has begun goes on with the model that it has.
        has_begun = world().from_root(lambda: files.has_checkpoints(folder))
        model = Model() if has_begun else planned.model
        return evolution.for_the_ground_state(given, model).updated(output=str(folder))

    def optimizer(
        self, given: Optimizer, setting: Setting[System]
    ) -> tuple[Optimizer, OptimizerKind]:
        """Of `[optimizer]`, only the form and the solver count. The rest is for a ground state."""
        system, given = setting.system, given if given.kind in (None, "sr") else Optimizer()
        table, _ = optimizers.completed(given, system, system.energy_scale)
        return table, table.as_kind(evolution.VelocitySolve)

    def build(
        self, system: System, chains: Chains, table: Optimizer, rule: UpdateRule
    ) -> Algorithm:
        assert isinstance(rule.preconditioner, NaturalGradient)
        is_exact, drive = chains.sampler.is_exact, self._quench.drive
        tolerance = self.tolerance or Stepping.usual_tolerance(self._lists_its_states)
        method = rule.preconditioner.method
        solver = usual_solver(method, is_exact, tolerance, self.cutoff, self.least_signal)
        stepping = Stepping(
            self._quench.energy_scale, tolerance, self.step, self.measure_every, self.time
        )
        return Evolution(blurred(chains, drive), drive, solver, stepping, self._translations)

    def first_state(self, start: Start) -> TrainState:
        """Bring the model to the start. What is left between them begins the bound."""
        algorithm, model, setting = start.algorithm, start.model, start.setting
        system, ranks = setting.system, algorithm.chains.comm.world
        assert isinstance(algorithm, Evolution)
        wanted, angle = self._wanted(system, algorithm)
        wanted = kicks.kicked(wanted, self._kick, system) if self._kick else wanted
        params = algorithm.chains.comm.broadcast(model.holding(wanted, start.psi, setting))
        psi, walkers = start.psi.replace(params=params), None
        if not self._lists_its_states:
            parts = algorithm.chains, algorithm.solver, _CLOSE_ENOUGH
            _, walkers, psi, left, *_ = carry_out(
                Transfer(wanted.log_amplitudes, psi, *parts), start.journal
            )
            if left > self.trusted_bound:
                raise InputError(
                    f"evolve.start: the model comes no closer to that state than an angle of "
                    f"{left:.2g}. Choose a larger model, one without a symmetry, or that run's own."
                )
            # A fit that has stalled went on beyond its closest state, and so did its walkers.
            walkers = walkers if left <= _CLOSE_ENOUGH else algorithm.chains.burn_in(psi, walkers)
            angle += left + SOFTENING * (wanted.configuration is not None)
        (angle,) = ranks.largest(min(angle, ORTHOGONAL))
        state = algorithm.init(psi, walkers)
        return state.replace(memory={"clock": Clock(error_bound=angle)})

    def _wanted(self, system: System, algorithm: Algorithm) -> tuple[KnownState, float]:
        """Return the start, and its own likely angle to the true one."""
        ranks = algorithm.chains.comm.world
        if self._is_from_a_product:
            return product_state(self.start, system), 0.0  # type: ignore[arg-type]
        if self._source is None:
            with ranks.agreeing():
                return starts.diagonalised(system), 0.0
        if self.start != "ground":
            return self._source.state, 0.0
        state, samples = self._source.state, self._source.samples()
        angle = ranks.from_root(lambda: ground.angle_by_the_variance(self._ground_folder, system))
        return state, max(angle, ground.angle_by_the_symmetry(state, samples, system))

    def observers(self, algorithm: Algorithm, measurements: Measurements) -> dict[str, Observer]:
        assert isinstance(algorithm, Evolution)
        return {"timeline": timeline.Timeline(algorithm, measurements)}

    def fingerprint(self) -> Arrays:
        return {"quench_digest": self._quench.digest}

    def changed_key(self, stored: Arrays) -> str | None:
        is_same = np.array_equal(stored["quench_digest"], self._quench.digest)
        return None if is_same else "evolve.system"

    def results(
        self,
        algorithm: Algorithm,
        state: TrainState,
        measure: Measure,
        journal: Journal,
        observed: Mapping[str, Json],
    ) -> dict[str, Json]:
        """Return all that was measured on the way, and from when on it is not to be trusted."""
        if not (entries := observed.get("timeline")):
            return {}
        ranks = algorithm.chains.comm.world
        warnings = ranks.from_root(lambda: ground.warnings_of(self._ground_folder))
        warnings += timeline.warnings(entries, self.trusted_bound)
        if (reached := state.memory["clock"].time) < self.time:
            warnings.append(
                f"The evolution has reached only t = {reached:.4g} of {self.time:g}. Raise "
                "run.max_minutes, and run again."
            )
        series = timeline.as_series(entries, self.trusted_bound)
        if self.kick and self.start == "ground" and not self.system and len(entries) > 2:
            series["response"] = kicks.response(series)
        return {"evolution": series, "warnings": warnings}


def _with_terms(system: System, terms: Terms) -> System:
    """Return the system with other terms, for what those conserve."""
    is_of_spins = isinstance(system, SpinSystem)
    flipped = np.arange(system.space.size)
    flipped = flipped if is_of_spins else np.roll(flipped, len(flipped) // 2)
    has_spin_flip = system.has_spin_flip and Invariance(terms).under_permutation(
        flipped, is_of_spins
    )
    return dataclasses.replace(system, hamiltonian=terms, has_spin_flip=has_spin_flip)


def _with_the_moves_of(quench: Quench, system: System) -> System:
    """Return the system without what is known of its ground state, and with H(t)'s bonds too."""
    systems = [system, *quench.systems]
    bonds = np.unique(np.vstack([each.exchange_bonds for each in systems]), axis=0)
    return dataclasses.replace(
        system,
        exchange_bonds=bonds,
        understood=[*dict.fromkeys([*system.understood, *quench.systems[0].understood])],
        n_connected=max(each.n_connected for each in systems),
        open_charge=None,
        notes=[],
    )
