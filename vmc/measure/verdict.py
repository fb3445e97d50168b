"""Reasons not to trust a result, each with what to change."""

import math
from collections.abc import Iterator

import numpy as np

from vmc.measure.final import Findings, Measured

# Many short chains in equilibrium reach 1.1 from autocorrelation alone, which the error covers.
_LARGEST_R_HAT = 1.2
_FEWEST_MOVES_PER_SAMPLE = 0.02
_FEWEST_INDEPENDENT_SAMPLES = 200
_LARGEST_OVERLAP = 0.01
_LARGEST_DISTANCE = 0.02
# Smaller changes than these shares of the loss do not count.
_FALL = {"energy": 2e-4, "cost": 0.3, "loss": 0.5}
_RISE = {"energy": 5e-3, "cost": 3.0, "loss": 3.0}
_NEGLIGIBLE_LOSS = 1e-5
_COOLER = "Lower optimizer.learning_rate, or raise optimizer.diag_shift."


def sampling_warnings(measured: Measured, sweep_size: int | None) -> Iterator[str]:
    """Yield what is wrong with one state's samples. `sweep_size` is None if no move is due."""
    energy = measured.energy
    # An eigenstate's local energies differ by rounding alone, which need not be mixed.
    is_noisy = energy.error > 0 and energy.variance > 1e-20 * abs(energy.mean) ** 2
    n_independent = measured.n_samples / (1 + 2 * energy.tau)
    if sweep_size and measured.acceptance * sweep_size < _FEWEST_MOVES_PER_SAMPLE:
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
    if measured.hidden_variance:
        yield (
            "The state has collapsed: it vanishes on configurations where H psi does not, which "
            f"hides a variance of {measured.hidden_variance:.2g}. It is no eigenstate, and the "
            "energy is too high. Try another seed, a lower sampler.power, or an "
            "optimizer.temperature that falls to 0."
        )
    if measured.missed:
        yield (
            f"The target error of {', '.join(measured.missed)} was not reached in "
            f"{measured.n_samples:,} samples. Raise measure.n_samples, and add --evaluate."
        )
    for name, entry in measured.observables.items():
        if "reason" in entry:
            yield f"No {name} is given. {entry['reason']}"


def training_warnings(name: str, losses: np.ndarray, errors: np.ndarray) -> Iterator[str]:
    """Yield what the loss over the steps shows: a collapse, or a fall that has not ended."""
    width = max(len(losses) // 8, min(len(losses) // 2, 5))
    if not width:
        return
    # Medians, because the estimate of a single step can be wild.
    windows = losses[len(losses) % width :].reshape(-1, width)
    levels, last = np.median(windows, axis=1), windows[-1]
    scatter = np.median(np.abs(np.diff(last))) if width > 1 else 0.0
    noise = 2 * max(scatter, np.median(errors[-width:])) / math.sqrt(width)
    rise, fall, size = levels[-1] - levels.min(), levels[-2] - levels[-1], abs(levels[-1])
    if rise > max(5 * noise, _RISE[name] * abs(levels.min()), _NEGLIGIBLE_LOSS * (name == "loss")):
        yield (
            f"The optimisation has collapsed: the {name} was {levels.min():.6g}, and ended at "
            f"{levels[-1]:.6g}. {_COOLER} run.init_from can go on from checkpoints/best.h5."
        )
    elif fall > max(3 * noise, _FALL[name] * size, _NEGLIGIBLE_LOSS * (name == "loss")):
        yield (
            f"The {name} is still falling: by {fall:.2g} in the last {width} steps. Raise "
            "run.steps or run.max_minutes, and run again."
        )


def cost_warnings(cost: float, rate: float) -> Iterator[str]:
    """Yield a warning if L rho is too large, beside the jumps' rate, for a steady state."""
    if (distance := math.sqrt(max(cost, 0)) / rate) > _LARGEST_DISTANCE:
        yield (
            f"The cost is {cost:.2g}, so observables may be off by about {min(distance, 1):.1g}, "
            "which their errors do not show. Raise run.steps, model.ancillas or sampler.n_samples."
        )


def overlap_warnings(findings: Findings) -> Iterator[str]:
    """Yield the pairs of states that are not orthogonal."""
    for (i, j), overlap in findings.overlaps.items():
        if overlap["mean"] - 2 * overlap["error"] > _LARGEST_OVERLAP:
            yield (
                f"Members {i} and {j} have a squared overlap of {overlap['mean']:.2f}, so the "
                "upper energy is too low. Raise run.steps or model.alpha, or lower system.n_states."
            )
