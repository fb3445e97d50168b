"""Ends a run that has converged, and remembers its best parameters."""

import math
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from vmc.algorithms.base import TrainState
from vmc.algorithms.driver import Observer
from vmc.io.text import Json
from vmc.io.trees import Arrays, filled_from, named_arrays
from vmc.parallel.world import World
from vmc.stats import Metrics
from vmc.wavefunction.psi import Params

_PQ_STRIP = 5

Rule = Callable[[Sequence[float], float], bool]
"""Gets the latest values of a metric and its lowest ever, and says whether to stop."""


def window_median(window: int) -> Rule:
    """Stop when the median of the last window is no lower than that of the one before."""

    def holds(values: Sequence[float], lowest: float) -> bool:
        before, last = values[-2 * window : -window], values[-window:]
        return len(before) == window and statistics.median(last) >= statistics.median(before)

    return holds


def threshold(below: float, window: int) -> Rule:
    """Stop when the median of the last window is below a value."""
    return lambda values, _: len(values) >= window and statistics.median(values[-window:]) < below


def progress_quotient(limit: float) -> Rule:
    """Stop when the rise above the lowest value outweighs the progress (Prechelt 1998)."""

    def holds(values: Sequence[float], lowest: float) -> bool:
        if lowest <= 0 or len(strip := values[-_PQ_STRIP:]) < _PQ_STRIP:
            return False
        progress = 1000 * (statistics.fmean(strip) / min(strip) - 1)
        return 100 * (strip[-1] / lowest - 1) > limit * progress

    return holds


class Ending(Observer):
    """Why the optimisation is over before its budget, if it is. It is the same on all ranks."""

    def __init__(self, ranks: World, reason: str | None = None) -> None:
        self._ranks, self.reason = ranks, reason

    def is_wished(self, wish: object) -> bool:
        """Return whether any rank has the wish. All ranks must call it."""
        return bool(self._ranks.largest(bool(wish))[0])

    def vote(self, wish: object, reason: str) -> bool:
        """End the optimisation if any rank wishes to. All ranks must call it."""
        if self.is_wished(wish):
            self.reason = self.reason or reason
        return self.reason is not None

    def save(self) -> str | None:
        return self.reason


class EarlyStop(Observer):
    """Applies a rule to the steps that have the metric."""

    def __init__(
        self,
        name: str,
        rule: Rule,
        read: Callable[[Metrics], float | None],
        memory: int,
        ending: Ending,
    ) -> None:
        self._name, self._rule, self._read, self._ending = name, rule, read, ending
        self._memory = max(memory, _PQ_STRIP)
        self._values: list[float] = []
        self._lowest = math.inf

    def after_step(self, state: TrainState, metrics: Metrics) -> bool:
        # While the temperature is above 0, the energy is not what is minimised.
        value = None if metrics.get("temperature") else self._read(metrics)
        if value is not None:
            self._values = [*self._values, float(np.real(np.mean(value)))][-self._memory :]
            self._lowest = min(self._lowest, self._values[-1])
        holds = value is not None and self._rule(self._values, self._lowest)
        return self._ending.vote(holds, self._name)

    def save(self) -> Json:
        return self._values, self._lowest

    def restore(self, saved: Json, arrays: Arrays) -> None:
        self._values, self._lowest = saved


class BestParameters(Observer):
    """The parameters at the lowest mean loss of a window: one noisy value would be biased."""

    def __init__(
        self, read: Callable[[Metrics], float | None], window: int, params: Params
    ) -> None:
        self._read, self._window, self.params = read, window, params
        self._recent: list[float] = []
        self._lowest, self.step = math.inf, 0
        self.is_taken = False
        """Whether the train state has gone back to these parameters since its last step."""

    def after_step(self, state: TrainState, metrics: Metrics) -> None:
        """Keep this step's parameters if they are the best so far."""
        self.is_taken = False
        if (value := self._read(metrics)) is None:
            return
        self._recent = [*self._recent, float(value)][-self._window :]
        # Until the window is full, the newest count as the best.
        score = statistics.fmean(self._recent) if len(self._recent) == self._window else math.inf
        if score <= self._lowest:
            self._lowest, self.step, self.params = score, state.step, state.psi.params

    def save(self) -> Json:
        return self._recent, self._lowest, self.step, self.is_taken

    def arrays(self) -> dict[str, np.ndarray]:
        return named_arrays(self.params, "best")

    def restore(self, saved: Json, arrays: Arrays) -> None:
        self._recent, self._lowest, self.step, self.is_taken = saved
        self.params = filled_from(arrays, self.params, "best")
