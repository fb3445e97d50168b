"""Decides which steps may sample and take their local energies in half precision."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vmc.algorithms.base import TrainState
from vmc.parallel.world import World
from vmc.stats import Metrics

# The noise changes slowly, and measuring it takes as long as a step or two.
_STEPS_BETWEEN_MEASUREMENTS, _STEPS_BETWEEN_DECISIONS = 100, 10
# Of the variance. Beyond it, rounding would begin to slow the descent.
_MOST_NOISE = 0.1


class Rounding(NamedTuple):
    """What a descent remembers of half precision. Once it is left, that is for good."""

    variance: np.ndarray = np.asarray(math.nan)
    """Of what rounding adds to a local energy, as last measured."""
    is_left: np.ndarray = np.asarray(False)

    def is_on(self, state: TrainState) -> bool:
        """An overflow gives a step that is not finite, which is then taken again in float32."""
        return not (self.is_left or state.recovery.n_retries)

    def after(
        self, step: int, energy_variance: float, measure: Callable[[], float], ranks: World
    ) -> "Rounding":
        """Return the memory after a step in half precision. `measure` gives a new `variance`."""
        if not (is_new := math.isnan(self.variance)) and step % _STEPS_BETWEEN_DECISIONS:
            return self
        is_due = is_new or step % _STEPS_BETWEEN_MEASUREMENTS == 0
        noise = measure() if is_due else float(self.variance)
        # The ranks may round differently, and must not decide differently.
        noise, is_left = ranks.largest(noise, not noise <= _MOST_NOISE * energy_variance)
        return Rounding(np.asarray(noise), np.asarray(bool(is_left)))

    def metrics(self, before: "Rounding", is_half: bool) -> Metrics:
        """Return what a step logs."""
        return {
            "half_precision": is_half,
            "rounding_variance": float(self.variance),
            "left_half_precision": bool(self.is_left and not before.is_left),
        }
