"""Keeps the parameters of an earlier step, to which the verdict compares the last."""

import jax
import numpy as np

from vmc.algorithms.base import TrainState
from vmc.algorithms.driver import Observer
from vmc.algorithms.history import is_upset
from vmc.io.text import Json
from vmc.io.trees import Arrays, filled_from, named_arrays
from vmc.stats import Metrics
from vmc.wavefunction.psi import Params

_GROWTH = 1.25


class Hindsight(Observer):
    """The parameters from 20 to 36% of the way back to the start, or to the last upset.

    That way is measured in imaginary time, the sum of the learning rates: late steps are short.

    Args:
        params: Any parameters of the model, for their shapes.
    """

    def __init__(self, params: Params) -> None:
        self._params = [params, params]
        self._times, self._time, self._n_images = [0.0, 0.0], 0.0, 0

    @property
    def earlier(self) -> Params | None:
        """The earlier parameters, unless the run has only just begun, or been upset."""
        return jax.device_put(self._params[0]) if self._times[0] else None

    def after_step(self, state: TrainState, metrics: Metrics) -> None:
        """Keep this step's parameters, if the newer of the two are old enough."""
        before, self._n_images = self._n_images, metrics.get("n_images", 0)
        self._time += metrics.get("learning_rate", 1.0)
        if before != self._n_images or is_upset(metrics):
            self._times, self._time = [0.0, 0.0], 0.0
        elif self._time >= _GROWTH * self._times[1]:
            self._times = [self._times[1], self._time]
            self._params = [self._params[1], jax.device_get(state.psi.params)]

    def save(self) -> Json:
        return self._times, self._time, self._n_images

    def arrays(self) -> dict[str, np.ndarray]:
        return named_arrays(self._params, "hindsight")

    def restore(self, saved: Json, arrays: Arrays) -> None:
        self._times, self._time, self._n_images = saved
        self._params = filled_from(arrays, self._params, "hindsight")
