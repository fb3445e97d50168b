"""Averages the parameters of a run's last steps, which cancels much of their noise."""

import jax
import numpy as np

from vmc.algorithms.base import TrainState
from vmc.algorithms.driver import Budget, Observer
from vmc.io.text import Json
from vmc.io.trees import Arrays, filled_from, named_arrays
from vmc.stats import Metrics
from vmc.wavefunction.psi import Params


class Averaging(Observer):
    """The running mean of the parameters. Every rank must have one.

    Args:
        share: The part of the budget, at its end, whose steps count.
        params: Any parameters of the model, for their shapes.
    """

    def __init__(self, budget: Budget, share: float, params: Params) -> None:
        self._budget, self._share, self._mean = budget, share, params
        self.n_steps = 0
        """The steps in the mean."""

    def after_step(self, state: TrainState, metrics: Metrics) -> None:
        """Add this step's parameters to the mean. After a jump, the mean starts anew."""
        is_early = self._budget.spent(state) <= 1 - self._share
        if is_early or any(metrics.get(jump) for jump in ("undone", "retries")):
            self.n_steps = 0
            return
        self.n_steps += 1
        weight = 1 / self.n_steps
        self._mean = jax.tree.map(
            lambda mean, new: (1 - weight) * mean + weight * new,
            *jax.device_get((self._mean, state.psi.params)),
        )

    def taken(self) -> Params:
        """Return the mean, and forget it."""
        self.n_steps = 0
        return jax.device_put(self._mean)

    def save(self) -> int:
        return self.n_steps

    def arrays(self) -> dict[str, np.ndarray]:
        return named_arrays(self._mean, "average")

    def restore(self, saved: Json, arrays: Arrays) -> None:
        self.n_steps, self._mean = saved, filled_from(arrays, self._mean, "average")
