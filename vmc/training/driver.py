"""Runs the loop until its budget is spent or a callback asks for a stop."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from vmc.errors import DivergedError
from vmc.loop import Loop, Metrics, TrainState
from vmc.schedules import Progress


@dataclass(frozen=True)
class Budget:
    """The first limit reached ends the run. Without `steps`, the clock paces the schedules."""

    steps: int | None
    seconds: float | None = None

    def progress(self, step: int, seconds: float) -> Progress:
        """Return what the schedules go by."""
        if self.steps is not None:
            return Progress(step, step / self.steps)
        return Progress(step, self.spent(step, seconds))

    def spent(self, step: int, seconds: float) -> float:
        """Return the share that is used of the limit that is nearer."""
        return max(step / (self.steps or math.inf), seconds / (self.seconds or math.inf))


class Callback:
    """Hears of each step, on every rank that it is given to."""

    def after_step(self, state: TrainState, metrics: Metrics) -> bool | None:
        """Return true, on any rank, to stop all ranks after this step."""
        return None


def train(
    loop: Loop, state: TrainState, budget: Budget, callbacks: Sequence[Callback] = ()
) -> TrainState:
    """Return the last state. Every rank leaves at the same step."""
    ranks = loop.chains.comm.world
    started = time.monotonic()
    seconds, stop = 0.0, 0.0
    while budget.spent(state.step, seconds) < 1 and not stop:
        outcome = loop.advance(state, loop.controls(budget.progress(state.step, seconds)))
        if not outcome.is_finite:
            raise DivergedError(
                f"Step {state.step + 1} gave numbers that are not finite. Lower "
                "optimizer.learning_rate, or raise optimizer.diag_shift."
            )
        state = outcome.state
        elapsed = time.monotonic() - started
        metrics = outcome.metrics | {"wall_seconds": elapsed}
        wishes = [callback.after_step(state, metrics) for callback in callbacks]
        # The ranks' clocks differ, and the schedules must not.
        seconds, stop = ranks.largest(elapsed, any(wishes))
    return state
