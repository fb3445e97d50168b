"""Training: the steps of an algorithm, until its budget is spent or an observer stops it."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from vmc.algorithms import drift, recovery
from vmc.algorithms.base import Algorithm, Outcome, TrainState
from vmc.algorithms.schedules import Progress
from vmc.algorithms.snapshot import state_arrays, stored_state, whole_state
from vmc.errors import DivergedError, VmcError
from vmc.io.text import Json
from vmc.io.trees import Arrays
from vmc.parallel.compile_time import working_seconds
from vmc.parallel.world import World
from vmc.phase import Journal, Page, Phase, Report, carry_out
from vmc.stats import Metrics

# With both limits, this share of the time passes before the clock can pace the schedules.
# Compiling the first step must not make a run unrepeatable that has minutes to spare.
_GRACE = 0.2


@dataclass(frozen=True)
class Budget:
    """The first limit reached ends the run, and the schedules end with it."""

    steps: int | None
    seconds: float | None = None
    reached: Callable[[TrainState], float] = field(default=lambda state: 0.0, compare=False)
    """`Algorithm.progress`"""

    def progress(self, step: int, seconds: float) -> Progress:
        """Return what the schedules go by."""
        limit = self.seconds or math.inf
        if self.steps is None:
            return Progress(step, seconds / limit, limit - seconds)
        by_clock = (seconds / limit - _GRACE) / (1 - _GRACE)
        return Progress(step, max(step / self.steps, by_clock), limit - seconds)

    def controls(self, algorithm: Algorithm, state: TrainState) -> dict[str, float]:
        """Return the schedules' values for the next step."""
        return algorithm.controls(self.progress(state.step, state.seconds))

    def spent(self, state: TrainState) -> float:
        """Return the share that is used of the limit that is nearest."""
        by_steps = state.step / (self.steps or math.inf)
        by_clock = state.seconds / (self.seconds or math.inf)
        return max(by_steps, by_clock, self.reached(state))

    def is_spent(self, state: TrainState) -> bool:
        """Return whether the optimisation is over."""
        return self.spent(state) >= 1


class Observer:
    """Hears of each step, on every rank that it is given to.

    A `VmcError` from `after_step` on any rank is raised on all.
    """

    def before_step(self, state: TrainState) -> bool | None:
        """Return true, on all ranks or on none, to stop before this step."""
        return None

    def amended(self, state: TrainState, metrics: Metrics) -> TrainState:
        """Return the state to go on from, before any `after_step`. All ranks must agree on it."""
        return state

    def after_step(self, state: TrainState, metrics: Metrics) -> bool | None:
        """Return true, on any rank, to stop all ranks after this step."""
        return None

    def after_divergence(self, state: TrainState, failed: Outcome) -> None:
        """Hear of the last good state and the last failed step, before the run gives up."""

    def save(self) -> Json:
        """Put all output so far on disk, and return JSON-like state for a checkpoint to keep."""
        return None

    def arrays(self) -> dict[str, np.ndarray]:
        """Return larger state for a checkpoint to keep."""
        return {}

    def restore(self, saved: Json, arrays: Arrays) -> None:
        """Take back what `save` and `arrays` returned on rank 0."""


class Training(Phase[TrainState]):
    """The steps of an algorithm as a phase, which all ranks leave at the same step."""

    name = "training"

    def __init__(
        self,
        algorithm: Algorithm,
        first: TrainState,
        budget: Budget,
        observers: Sequence[Observer] = (),
        max_retries: int = recovery.MAX_RETRIES,
    ) -> None:
        self._algorithm, self._first, self._budget = algorithm, first, budget
        self._observers, self._max_retries = observers, max_retries
        self._origin, self._is_stopped = time.monotonic() - first.seconds, False
        self.metrics: Metrics = {}
        """The metrics of the last step."""

    def init(self) -> TrainState:
        return self._first

    def is_over(self, state: TrainState) -> bool:
        """Unless the training is over, tell the observers that a step is to come."""
        is_spent = self._is_stopped or self._budget.is_spent(state)
        return is_spent or any(each.before_step(state) for each in self._observers)

    def step(self, state: TrainState, seconds_left: float) -> tuple[TrainState, Report]:
        algorithm, limit, comm = self._algorithm, self._budget.seconds, self._algorithm.chains.comm
        started, controls = working_seconds(), self._budget.controls(algorithm, state)
        outcome = recovery.advance(algorithm, state, controls, self._max_retries)
        if not outcome.is_finite:
            for observer in self._observers:
                observer.after_divergence(state, outcome)
            raise DivergedError(
                f"Step {state.step + 1} gave numbers that are not finite, and smaller steps did "
                "not help. Lower optimizer.learning_rate, or raise optimizer.diag_shift."
            )
        # The ranks' clocks differ, and the schedules must not.
        checksum = drift.checksum(outcome.state, comm)
        seconds, step_seconds, highest, lowest = comm.world.largest(
            time.monotonic() - self._origin, working_seconds() - started, checksum, -checksum
        )
        # What is too short for another step counts as spent.
        is_last = limit is not None and seconds < limit < seconds + step_seconds
        state = outcome.state.replace(seconds=limit if is_last else seconds)
        if has_drifted := highest != -lowest:
            state = drift.realign(state, comm)
        self.metrics = outcome.metrics | {"wall_seconds": seconds, "realigned": has_drifted}
        for observer in self._observers:
            state = observer.amended(state, self.metrics)
        self._is_stopped = _any_wants_a_stop(self._observers, state, self.metrics, comm.world)
        return state, Report()

    def page(self, state: TrainState) -> Page:
        return Page(None, state_arrays(whole_state(state, self._algorithm.chains), "state"))

    def restored(self, page: Page) -> TrainState:
        return stored_state(page.arrays, self._algorithm, self._first.psi, "state")


def train(
    algorithm: Algorithm,
    state: TrainState,
    budget: Budget,
    observers: Sequence[Observer] = (),
    max_retries: int = recovery.MAX_RETRIES,
) -> TrainState:
    """Return the last state of a training that needs no journal, as its observers store it."""
    return carry_out(Training(algorithm, state, budget, observers, max_retries), Journal())


def _any_wants_a_stop(
    observers: Sequence[Observer], state: TrainState, metrics: Metrics, ranks: World
) -> bool:
    wish, failure = False, None
    for observer in observers:
        # The later observers must still run: the other ranks may wait in their collectives.
        try:
            wish |= bool(observer.after_step(state, metrics))
        except VmcError as error:
            failure = failure or error
    stop, failed = ranks.largest(wish, failure is not None)
    if failed:
        ranks.raise_first(failure)
    return bool(stop)
