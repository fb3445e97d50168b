"""The contract of a kind of algorithm, and the one that a config gets unless it names another."""

import abc
from collections.abc import Callable, Mapping
from typing import ClassVar, Self

from vmc.algorithms.base import Algorithm, TrainState
from vmc.algorithms.descent import Descent, UpdateRule
from vmc.algorithms.driver import Observer
from vmc.algorithms.stages import StagedDescent
from vmc.config.control_tables import AlgorithmTable
from vmc.config.run_table import RunTable
from vmc.config.schema import Config, Optimizer
from vmc.io.text import Json
from vmc.io.trees import Arrays
from vmc.job.plan.context import Context
from vmc.job.searches.starts import Start, first_state
from vmc.kinds.objectives import objective
from vmc.kinds.optimizers import OptimizerKind
from vmc.kinds.systems.building import build_system
from vmc.measure.final import Findings, Measurements
from vmc.phase import Journal
from vmc.policy.base import Setting
from vmc.policy.choosing import for_a_descent
from vmc.samplers.chains import Chains
from vmc.systems.base import System

Measure = Callable[[TrainState, str], Findings]
"""Takes the run's final measurement of a state, under a title for the log."""


class AlgorithmKind(AlgorithmTable, abc.ABC):
    """A table that says what a run does with its model. It needs `build`."""

    has_its_own_end: ClassVar[bool] = False
    """Whether `Algorithm.progress` ends the run, in place of `run.steps` and `[stop]`."""

    @abc.abstractmethod
    def build(
        self, system: System, chains: Chains, table: Optimizer, rule: UpdateRule
    ) -> Algorithm:
        """Return the algorithm. `rule` has the parts that the complete `[optimizer]` describes."""

    def posed(self, given: Config, context: Context) -> tuple[Config, System]:
        """Return the config with what this table implies, and its system. All ranks call it."""
        with context.comm.world.agreeing():
            return given, build_system(given, context.inputs)

    def earlier_run(self, given: Config, planned: Config) -> Config | None:
        """Return the config of a run that must have ended before this one begins, if any."""
        return None

    def first_state(self, start: Start) -> TrainState:
        """Return the state of a new run. All ranks call it."""
        return first_state(start)

    def opened(self, system: System, seed: int, context: Context) -> Self:
        """Return the complete table, with any data that it names. All ranks call it."""
        return self

    def optimizer(
        self, given: Optimizer, setting: Setting[System]
    ) -> tuple[Optimizer, OptimizerKind]:
        """Return `[optimizer]` with its defaults, and its kind's own table."""
        return for_a_descent(given, setting)

    def rows_in_a_step(self, n_samples: int) -> int:
        """Return the size of a step's batch, if the sampler draws so many."""
        return n_samples

    def steps(self, run: RunTable, optimizer: Optimizer) -> int | None:
        """Return the steps of a run that sets none, if this table decides on them."""
        return None

    @property
    def validates(self) -> bool:
        """Whether a run logs a `validation_loss`."""
        return False

    def observers(self, algorithm: Algorithm, measurements: Measurements) -> dict[str, Observer]:
        """Return what adds metrics to its steps, by their names in a checkpoint."""
        return {}

    def fingerprint(self) -> Arrays:
        """Return what a checkpoint should keep, to know the run's data again."""
        return {}

    def changed_key(self, stored: Arrays) -> str | None:
        """Return the key of any data that no longer fit a stored `fingerprint`."""
        return None

    def results(
        self,
        algorithm: Algorithm,
        state: TrainState,
        measure: Measure,
        journal: Journal,
        observed: Mapping[str, Json],
    ) -> dict[str, Json]:
        """Return further fields and `warnings`. `observed` is what its observers have saved."""
        return {}


class Minimising(AlgorithmKind):
    """Lowers the system's own loss."""

    def build(
        self, system: System, chains: Chains, table: Optimizer, rule: UpdateRule
    ) -> Algorithm:
        descent = StagedDescent if table.staged_share else Descent
        return descent(chains, objective(system, table, not chains.sampler.is_exact), rule)


def algorithm_kind(config: Config) -> AlgorithmKind:
    """Return the table of the config's algorithm, or else `Minimising`."""
    table = next(iter(config.algorithms.values()), Minimising())
    assert isinstance(table, AlgorithmKind)
    return table
