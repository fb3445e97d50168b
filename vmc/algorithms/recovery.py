"""Takes a step again when its numbers are not finite, and grows cautious after any bad step."""

from vmc.algorithms.base import Algorithm, Outcome, TrainState
from vmc.wavefunction.force import Controls
from vmc.wavefunction.psi import Params

MAX_RETRIES = 5
_FACTORS = {"learning_rate": 1 / 4, "diag_shift": 4.0}
"""What one level of caution does to each control."""
_FADING = 1 / 16
"""The caution that a good step takes away."""
_AFTER_A_HALVING, _MOST_FROM_HALVINGS = 1 / 2, 2.0
"""Halving a step keeps its direction. Only a larger shift turns the next ones to a safer one."""
_JUMPING, _AFTER_A_JUMP = 0.8, 1 / 4
"""From this `overshoot` on, steps are too long for the highest levels of H that they excite."""


def advance(
    algorithm: Algorithm, state: TrainState, controls: Controls, max_retries: int
) -> Outcome:
    """Return the first finite outcome, or the last failed one once caution is at its limit.

    Caution outlasts the step. Otherwise a rate that is far too high would pass every other
    step, and the run would finish with nonsense.
    """
    retries = 0
    while True:
        caution = state.recovery.caution
        cautious = {key: value * _FACTORS.get(key, 1) ** caution for key, value in controls.items()}
        new, metrics, is_finite = algorithm.advance(state, cautious)
        if is_finite or caution + 1 > max_retries:
            if metrics.get("halvings") and caution < _MOST_FROM_HALVINGS:
                caution += _AFTER_A_HALVING
            elif metrics.get("overshoot", 0) > _JUMPING and caution < _MOST_FROM_HALVINGS:
                caution += _AFTER_A_JUMP
            faded = new.recovery._replace(caution=max(0.0, caution - _FADING))
            return Outcome(new.replace(recovery=faded), metrics | {"retries": retries}, is_finite)
        if retries == 1:
            # New samples did not help, so the last update did the harm.
            state = _restarted_at(state.recovery.earlier_params, algorithm, state)
        retries += 1
        counts = {"caution": caution + 1, "n_retries": state.recovery.n_retries + 1}
        state = state.replace(chains=state.chains.worn_out())
        state = state.replace(recovery=state.recovery._replace(**counts))  # type: ignore[arg-type]


def _restarted_at(params: Params, algorithm: Algorithm, state: TrainState) -> TrainState:
    # The optimiser starts anew, because its momentum belongs to the parameters that are given up.
    earlier = algorithm.init(state.psi.replace(params=params), state.chains)
    return earlier.replace(
        cursor=state.cursor, step=state.step, seconds=state.seconds, recovery=state.recovery
    )


def settled_at(params: Params, algorithm: Algorithm, state: TrainState) -> TrainState:
    """Return the state with other parameters, and with chains that have settled there."""
    state = _restarted_at(params, algorithm, state)
    return state.replace(chains=algorithm.chains.burn_in(state.psi, state.chains, 1 + state.step))
