"""Reasons not to trust a result, each with what to change."""

import math
from collections.abc import Iterator

from vmc.measure.convergence import Convergence, Trend
from vmc.measure.final import Findings, Measured

# Many short chains in equilibrium reach 1.1 from autocorrelation alone, which the error covers.
_LARGEST_R_HAT = 1.2
_FEWEST_MOVES_PER_SAMPLE = 0.02
_FEWEST_INDEPENDENT_SAMPLES = 200
_LARGEST_OVERLAP = 0.01
_LARGEST_DISTANCE = 0.02
# Smaller changes than these shares of the loss do not count.
_FALL, _RISE = 0.5, 3.0
_NEGLIGIBLE_LOSS = 1e-5
# If the last steps gained less than this share of the distance, more of them may not be the cure.
_FALL_THAT_HELPS = 0.02
_COOLER = "Run it with --fresh, and a lower optimizer.learning_rate or a higher diag_shift."
_LONGER = "Raise run.steps or run.max_minutes, and run again."


def are_frozen(acceptance: float, sweep_size: int | None) -> bool:
    """Return whether chains hardly ever move. `sweep_size` is None if no move is due."""
    return sweep_size is not None and acceptance * sweep_size < _FEWEST_MOVES_PER_SAMPLE


def sampling_warnings(measured: Measured, sweep_size: int | None, harmless: float) -> Iterator[str]:
    """Yield what is wrong with the final samples.

    Args:
        sweep_size: None if no move is due.
        harmless: Local energies that differ by less need not be mixed.
    """
    energy = measured.energy
    # An eigenstate's local energies differ by rounding alone.
    is_noisy = energy.error > 0 and energy.variance > max(1e-10 * abs(energy.mean), harmless) ** 2
    n_independent = measured.n_samples / (1 + 2 * energy.tau)
    if are_frozen(measured.acceptance, sweep_size):
        yield (
            f"The chains are frozen: they accept {measured.acceptance:.2%} of their moves. The "
            "state may have collapsed onto a few configurations, and then the energy and its error "
            f"are wrong. {_COOLER}"
        )
    elif is_noisy and energy.r_hat > _LARGEST_R_HAT:
        yield (
            f"The chains have not mixed (R-hat = {energy.r_hat:.2f}), so the energy may be off by "
            "more than its error. Raise sampler.sweep_size or measure.n_samples."
        )
    elif is_noisy and n_independent < _FEWEST_INDEPENDENT_SAMPLES:
        yield (
            f"The error bar is not resolved: it rests on about {n_independent:.0f} independent "
            "samples. Raise measure.n_samples, sampler.n_chains or sampler.sweep_size."
        )
    if measured.missed:
        yield (
            f"The target error of {', '.join(measured.missed)} was not reached in "
            f"{measured.n_samples:,} samples. Raise measure.n_samples, and add --evaluate."
        )
    for name, entry in measured.observables.items():
        if "reason" in entry:
            yield f"No {name} is given. {entry['reason']}"


def training_warnings(name: str, trend: Trend, energy_scale: float) -> Iterator[str]:
    """Yield what a cost or a loss shows over the steps: a collapse, or a fall that goes on.

    A steady state's cost may fall on: what is left of it is in the errors, and in `cost_warnings`.
    """
    negligible = _NEGLIGIBLE_LOSS if name == "loss" else (_NEGLIGIBLE_LOSS * energy_scale) ** 2
    if trend.last - trend.lowest > max(5 * trend.noise, _RISE * abs(trend.lowest), negligible):
        yield _collapse(name, trend.lowest, trend.last)
    elif name == "loss" and trend.clear_fall > max(_FALL * abs(trend.last), negligible):
        yield (
            f"The {name} is still falling: by {trend.fall:.2g} in the last {trend.width} steps. "
            f"{_LONGER}"
        )


def energy_warnings(measured: Measured, found: Convergence, trend: Trend | None) -> Iterator[str]:
    """Yield the one reason, if there is any, why the energy is not within its tolerance."""
    energy, hidden = measured.energy, measured.residual.hidden_variance
    if found.distance <= found.tolerance:
        return
    how_far = (
        f"The energy is not converged: it is likely about {_roughly(found.distance)} too high, and "
        f"{_roughly(found.tolerance)} would do."
    )
    if trend and trend.rise_to(energy) > found.tolerance:
        yield _collapse("energy", trend.lowest, energy.mean.real)
    elif hidden > energy.variance:
        yield (
            "The state has collapsed: it vanishes on configurations where H psi does not, which "
            f"hides a variance of {hidden:.2g}. {how_far} Run it with --fresh and another seed, "
            "or a lower sampler.power."
        )
    elif trend and trend.clear_fall > _FALL_THAT_HELPS * found.distance:
        yield (
            f"{how_far} It is still falling: by {trend.fall:.2g} in the last {trend.width} steps. "
            f"{_LONGER}"
        )
    elif trend and trend.left > found.tolerance:
        yield f"{how_far} It is still falling slowly, as among close levels. {_LONGER}"
    else:
        yield (
            f"{how_far} The V-score is {_roughly(found.v_score)}. {_LONGER} If four times as long "
            "does not halve it, run it with --fresh and a larger model, or more sampler.n_samples."
        )


def drift_warnings(measured: Measured) -> Iterator[str]:
    """Yield the observables that the last steps have moved by more than their tolerance allows."""
    for name in measured.doubtful:
        moved, tolerance, _ = map(_roughly, measured.drifts[name])
        yield (
            f"The observable {name} is not converged: the last steps moved it by {moved}, and "
            f"more could by over {tolerance}. Close levels are likely mixed in. {_LONGER} If they "
            "are degenerate, name the sector of one in [model]."
        )


def _roughly(value: float) -> str:
    """Write a rough figure to one digit, as 30 and not as 3e+01."""
    return f"{float(f'{value:.1g}'):g}"


def _collapse(name: str, lowest: float, last: float) -> str:
    return (
        f"The optimisation has collapsed: the {name} was {lowest:.6g}, and ended at {last:.6g}. "
        f"{_COOLER} In another output, run.init_from can go on from checkpoints/best.h5."
    )


def cost_warnings(cost: float, rate: float) -> Iterator[str]:
    """Yield a warning if L rho is too large, beside the jumps' rate, for a steady state."""
    if (distance := math.sqrt(max(cost, 0)) / rate) > _LARGEST_DISTANCE:
        yield (
            f"The cost is {cost:.2g}, so observables may be off by about {min(distance, 1):.1g}, "
            "however many samples are taken. Raise run.steps, model.ancillas or sampler.n_samples."
        )


def overlap_warnings(findings: Findings) -> Iterator[str]:
    """Yield the pairs of states that are not orthogonal."""
    for (i, j), overlap in findings.overlaps.items():
        if overlap["mean"] - 2 * overlap["error"] > _LARGEST_OVERLAP:
            yield (
                f"Members {i} and {j} have a squared overlap of {overlap['mean']:.2f}, so the "
                "upper energy is too low. Raise run.steps or model.alpha, or lower system.n_states."
            )
