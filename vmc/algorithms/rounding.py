"""Decides which steps may sample and take their local energies in half precision."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vmc.algorithms.base import TrainState
from vmc.stats import Metrics

# The noise changes slowly, and measuring it takes as long as a step or two.
_STEPS_BETWEEN_MEASUREMENTS = 100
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

    def after(self, step: int, energy_variance: float, measure: Callable[[], float]) -> "Rounding":
        """Return the memory after a step in half precision. `measure` gives a new `variance`."""
        is_due = math.isnan(self.variance) or step % _STEPS_BETWEEN_MEASUREMENTS == 0
        variance = measure() if is_due else float(self.variance)
        return Rounding(np.asarray(variance), np.asarray(variance > _MOST_NOISE * energy_variance))

    def metrics(self, before: "Rounding", is_half: bool) -> Metrics:
        """Return what a step logs."""
        return {
            "half_precision": is_half,
            "rounding_variance": float(self.variance),
            "left_half_precision": bool(self.is_left and not before.is_left),
        }
