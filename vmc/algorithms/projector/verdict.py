"""Reasons to stop a projector, or not to trust its result, each with what to change."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from vmc.algorithms.projector.observables import Walked
from vmc.algorithms.projector.population import Generation
from vmc.algorithms.projector.results import Findings
from vmc.errors import DivergedError
from vmc.stats import Stats

_LEAST_EFFECTIVE_SHARE, _FEWEST_EFFECTIVE_WALKERS = 0.05, 1.25
_LEAST_ACCEPTANCE = 0.5
_FEWEST_INDEPENDENT_BLOCKS = 16
# In errors.
_CLEAR = 4.0
# Of the energy. The local energies of an eigenstate differ by rounding alone.
_ROUNDING = 1e-9
_LONGER = "Raise projector.max_minutes, or lower projector.n_walkers."
_KEPT = "The trained state and its energy are stored."


def require_alive(block: Generation, time_step: float) -> None:
    """Raise the same error on all ranks if a block's generations show a collapse."""
    n_walkers, n_effective = block.parents.shape[1], block.n_effective.mean()
    if not np.isfinite([block.energy, block.log_growth]).all():
        cause = "a local energy was not finite. Train the state anew, or in double precision."
    elif n_effective < max(_LEAST_EFFECTIVE_SHARE * n_walkers, _FEWEST_EFFECTIVE_WALKERS):
        cause = (
            f"in a time step of {time_step:g}, the weight of {n_walkers:,} walkers went to about "
            f"{n_effective:.0f}. Lower projector.time_step, or train the state for longer."
        )
    elif block.acceptance.mean() < _LEAST_ACCEPTANCE:
        cause = (
            f"at a time step of {time_step:g}, its walkers accept only "
            f"{block.acceptance.mean():.0%} of their moves. Lower projector.time_step."
        )
    else:
        return
    raise DivergedError(f"The projector's population has collapsed: {cause} {_KEPT}")


def _is_noisy(findings: Findings) -> bool:
    return not findings.error <= _ROUNDING * abs(findings.mean)


def is_too_short(findings: Findings) -> bool:
    """Return whether a series has not outlasted its transient, or its correlations."""
    return _is_noisy(findings) and not all(
        each.has_settled and each.n_independent >= _FEWEST_INDEPENDENT_BLOCKS
        for each in findings.estimates
    )


def warnings(
    findings: Findings, walked: Sequence[Walked] | None, variational: Stats
) -> Iterator[str]:
    """Yield what is wrong with the energy, and with the observables, which are None if missing."""
    if is_too_short(findings):
        time = len(findings.series[0].energy) * findings.schedule.block_time
        yield (
            f"An imaginary time of {time:.3g} is too short, so the energy may be off by more than "
            f"its error. {_LONGER}"
        )
    elif _is_noisy(findings):
        yield from _of_a_long_series(findings, variational)
    if (target := findings.schedule.target_error) and not findings.error <= target:
        yield f"The target error of {target:g} was not reached. Raise projector.max_minutes."
    if walked is None:
        yield f"The series is too short for any observable. {_LONGER}"
    if moving := [name for each in walked or () for name in each.unsettled]:
        yield (
            f"Forward walking has not levelled off for {', '.join(moving)}, so the trained state "
            f"still shows in that. {_LONGER} Or train for longer."
        )


def _of_a_long_series(findings: Findings, variational: Stats) -> Iterator[str]:
    if not all(each.is_corrected for each in findings.estimates):
        yield (
            f"{findings.schedule.n_walkers:,} walkers are too few for this state, so the energy is "
            "too high. Raise projector.n_walkers, or train the state for longer."
        )
    time_steps = findings.schedule.time_steps
    if len(time_steps) > 2:
        line = np.polynomial.Polynomial.fit(time_steps, findings.means, 1, w=1 / findings.errors)
        if np.linalg.norm((line(np.array(time_steps)) - findings.means) / findings.errors) > _CLEAR:
            halves = [each / 2 for each in time_steps]
            yield (
                "The energy is not linear in the time step, so its extrapolation is doubtful. Set "
                f"projector.time_step = {halves}."
            )
    if findings.mean - variational.mean.real > _CLEAR * math.hypot(
        findings.error, variational.error
    ):
        yield (
            "The energy lies above the variational one, so one of the two is off by more than its "
            "error. Raise projector.n_walkers and measure.n_samples."
        )
