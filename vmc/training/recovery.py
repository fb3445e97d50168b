"""Takes a step again, more cautiously, when its numbers are not finite."""

from vmc.loop import Loop, Outcome, TrainState
from vmc.preconditioners.base import Controls

MAX_RETRIES = 5
_FACTORS = {"learning_rate": 1 / 4, "diag_shift": 4.0}
"""What one level of caution does to each control."""
_FADING = 1 / 16
"""The caution that a good step takes away."""


def advance(loop: Loop, state: TrainState, controls: Controls, max_retries: int) -> Outcome:
    """Return the first finite outcome, or the last failed one once caution is at its limit.

    Caution outlasts the step. Otherwise a rate that is far too high would pass every other
    step, and the run would finish with nonsense.
    """
    retries = 0
    while True:
        caution = state.recovery.caution
        cautious = {key: value * _FACTORS.get(key, 1) ** caution for key, value in controls.items()}
        new, metrics, is_finite = loop.advance(state, cautious)
        if is_finite or caution + 1 > max_retries:
            faded = new.recovery._replace(caution=max(0.0, caution - _FADING))
            return Outcome(new.replace(recovery=faded), metrics | {"retries": retries}, is_finite)
        if retries == 1:
            # New samples did not help, so the last update did the harm.
            state = _without_last_update(loop, state)
        retries += 1
        counts = {"caution": caution + 1, "n_retries": state.recovery.n_retries + 1}
        state = state.replace(chains=state.chains.worn_out())
        state = state.replace(recovery=state.recovery._replace(**counts))  # type: ignore[arg-type]


def _without_last_update(loop: Loop, state: TrainState) -> TrainState:
    # The optimiser starts anew, because its momentum holds that update too.
    earlier = loop.init(state.psi.replace(params=state.recovery.earlier_params), state.chains)
    return earlier.replace(
        cursor=state.cursor, step=state.step, seconds=state.seconds, recovery=state.recovery
    )
