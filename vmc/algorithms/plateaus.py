"""Shakes a state loose that no gradient will move, though it is not the ground state.

Such a state has driven some amplitudes to 0, where they have no weight in the gradient and no
chain visits them. Smaller parameters give a flatter psi, in which they count again.
"""

from typing import Protocol

import jax
import numpy as np

from vmc.algorithms import recovery
from vmc.algorithms.base import Algorithm, TrainState
from vmc.algorithms.driver import Budget, Observer
from vmc.algorithms.setbacks import Setbacks
from vmc.io.text import Json
from vmc.io.trees import Arrays
from vmc.stats import Metrics
from vmc.wavefunction.psi import Params

_WINDOW = 20
# A step in imaginary time would be 2 learning_rate sqrt(variance) long. A model that can follow
# less of it than this share is at a stationary point. The noise of samples alone is more.
_LEAST_SHARE_FOLLOWED = 0.02
# Beyond this length, it may be `max_step` that keeps the model from following.
_LONGEST_WHOLE_STEP = 0.5
_SHRINKING, _NOISE = 0.5, 0.05
# A state is shaken until its chains accept this share of their moves, or this often.
_LOOSE, _MOST_SHAKES = 0.3, 4
_FEWEST_STEPS_TO_RECOVER = 100
# Later in the budget, a shaken state would have no time to recover.
_LATEST = 0.5
# A search for lost amplitudes costs some steps, so it comes after this many, and at each doubling.
_FIRST_SEARCH = 120


class Symptoms(Protocol):
    """What a step shows, by the standards of the verdict."""

    def is_frozen(self, metrics: Metrics) -> bool:
        """Return whether the chains stand still."""

    def is_converged(self, metrics: Metrics) -> bool:
        """Return whether the variance puts the energy within its tolerance."""

    def has_lost_amplitudes(self, state: TrainState, metrics: Metrics) -> bool:
        """Return whether the samples miss a variance that counts. All ranks must call it."""


def shaken(params: Params, rng: np.random.Generator) -> Params:
    """Return smaller parameters with some noise, in units of each leaf's own size."""

    def shake(leaf: jax.Array) -> jax.Array:
        values = np.asarray(leaf)
        real, imaginary = rng.normal(size=(2, *values.shape))
        noise = (real + 1j * imaginary) / np.sqrt(2) if np.iscomplexobj(values) else real
        noise = noise * np.sqrt(np.mean(np.abs(values) ** 2))
        return jax.device_put(np.asarray(_SHRINKING * values + _NOISE * noise, values.dtype))

    return jax.tree.map(shake, params)


class Plateaus(Observer):
    """Every rank must have one, after the `Setbacks` that undo a shake if it does not pay."""

    def __init__(
        self, algorithm: Algorithm, budget: Budget, setbacks: Setbacks, symptoms: Symptoms
    ) -> None:
        self._algorithm, self._budget = algorithm, budget
        self._setbacks, self._symptoms = setbacks, symptoms
        self._n_stuck_steps, self._n_searches = 0, 0

    def amended(self, state: TrainState, metrics: Metrics) -> TrainState:
        """Return the state, shaken if that is due. Add the metric `shaken`."""
        metrics["shaken"] = self._needs_a_shake(state, metrics)
        if not metrics["shaken"]:
            return state
        chains = self._algorithm.chains
        self._setbacks.excuse_until(state.step + max(state.step, _FEWEST_STEPS_TO_RECOVER))
        rng = np.random.default_rng([chains.seed, state.step])
        for _ in range(_MOST_SHAKES):
            params = chains.comm.broadcast(shaken(state.psi.params, rng))
            state = recovery.settled_at(params, self._algorithm, state)
            if chains.acceptance(state.chains) >= _LOOSE:
                break
        return state

    def save(self) -> tuple[int, int]:
        return self._n_stuck_steps, self._n_searches

    def restore(self, saved: Json, arrays: Arrays) -> None:
        self._n_stuck_steps, self._n_searches = saved

    def _needs_a_shake(self, state: TrainState, metrics: Metrics) -> bool:
        spent = self._budget.progress(state.step, state.seconds).fraction
        # An optimiser without a bound on its steps is the user's own, and is left alone.
        if spent > _LATEST or self._setbacks.excuses(state.step) or "planned_length" not in metrics:
            self._n_stuck_steps = 0
            return False
        self._n_stuck_steps = self._n_stuck_steps + 1 if self._is_stuck(metrics) else 0
        if state.step % _WINDOW:
            return False
        is_due = self._n_stuck_steps >= _WINDOW
        n_before, self._n_searches = self._n_searches, (state.step // _FIRST_SEARCH).bit_length()
        if self._n_searches > n_before and not metrics.get("temperature"):
            is_due |= self._symptoms.has_lost_amplitudes(state, metrics)
        # The ranks may round differently, and must not decide differently.
        return bool(self._algorithm.chains.comm.world.largest(is_due)[0])

    def _is_stuck(self, metrics: Metrics) -> bool:
        if self._symptoms.is_frozen(metrics):
            return True
        whole_step = 2 * metrics["learning_rate"] * metrics["energy_variance"] ** 0.5
        is_stationary = metrics["planned_length"] < _LEAST_SHARE_FOLLOWED * whole_step
        if not is_stationary or whole_step > _LONGEST_WHOLE_STEP or metrics.get("temperature"):
            return False
        return not self._symptoms.is_converged(metrics)
