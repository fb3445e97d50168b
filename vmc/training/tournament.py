"""Finds the lowest of several starts: train all a little, keep the better half, and so on."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vmc.errors import StoppedError
from vmc.loop import Loop, TrainState
from vmc.parallel.interrupts import received_signal
from vmc.schedules import Progress

_FEWEST_STEPS, _MOST_STEPS = 10, 250


class Effort(NamedTuple):
    """What one round of trials may spend: steps, seconds, or the first of both."""

    steps: float
    seconds: float


class Trial(NamedTuple):
    """One start's progress."""

    label: Any
    state: TrainState
    energy: float = math.inf
    error: float = 0.0


def tournament(loop: Loop, trials: list[Trial], effort: Effort, say: Callable[[str], Any]) -> Trial:
    """Return the winner. All ranks must call it."""
    loop.advance(trials[0].state, loop.controls(Progress(0, 0)))  # Compile off the clock.
    n_rounds = max(1, math.ceil(math.log2(len(trials))))
    for _ in range(n_rounds):
        each = Effort(*(limit / n_rounds / len(trials) for limit in effort))
        trials = sorted((_train(loop, trial, each) for trial in trials), key=lambda t: t.energy)
        for trial in trials[:3]:
            say(
                f"Search, of {len(trials)}: E = {trial.energy:.5g} after "
                f"{trial.state.step} steps for {trial.label}"
            )
        trials = trials[: -(-len(trials) // 2)]
    return trials[0]


def _train(loop: Loop, trial: Trial, effort: Effort) -> Trial:
    state, started, seconds = trial.state, time.monotonic(), 0.0
    energies: list[float] = []
    n_steps = int(np.clip(effort.steps, _FEWEST_STEPS, _MOST_STEPS))
    while (spent := max(len(energies) / n_steps, seconds / effort.seconds)) < 1 or len(
        energies
    ) < 4:
        # The schedules' first half: the next round goes on from here.
        outcome = loop.advance(state, loop.controls(Progress(state.step, min(spent, 1) * 0.6)))
        if not outcome.is_finite:
            return Trial(trial.label, state)
        state = outcome.state
        energies.append(outcome.metrics["energy"])
        seconds, signal = loop.chains.comm.world.largest(
            time.monotonic() - started, received_signal()
        )
        if signal:
            raise StoppedError("Stopped by a signal in the sector search. Run again to repeat it.")
    last = np.array(energies[-max(len(energies) // 4, 2) :])
    return Trial(trial.label, state, last.mean(), last.std(ddof=1) / math.sqrt(len(last)))
