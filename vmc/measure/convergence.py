"""How far an energy likely is above the exact one, by figures free of its unit and its zero.

A state that has the weight p in levels about D above the ground state is p D too high, and has the
variance p D^2. So the distance is the variance over D, and D goes with the energy of one particle,
span / N, where the span is the way from the energy up to the mean of the spectrum:

    distance / span = factor V,  with the V-score V = N variance / span^2.

Levels far below D add little variance. They show as a slow fall of the energy that the variance
does not follow, or in what a Lanczos step would gain.
"""

import math
from typing import NamedTuple

import numpy as np

from vmc.stats import Stats

TOLERANCE = 1e-3
"""An energy counts as converged within this share of the span."""
# Steps get shorter as a run cools, so what is left to gain is several times the last fall.
_FALLS_LEFT = 5
CHEMICAL_ACCURACY = 1.6e-3
"""In hartree. The span of electrons includes their cores, beside which all chemistry is small."""
# Both are from runs against exact diagonalisation. A Hubbard model's span is set by its charges,
# and its errors lie among the far lower levels of its spins.
_FACTOR, _FACTOR_WITH_SLOW_SPINS = 0.3, 1.0
_ROUNDING = 1e-6


class Trend(NamedTuple):
    """A loss in windows of an eighth of the steps, by its median in each."""

    width: int
    lowest: float
    last: float
    fall: float
    """From the window before to the last."""
    noise: float
    """Of a difference between two windows."""
    left: float = 0.0
    """How far it would fall until the variance is 0, if both went on as in the last steps."""

    @property
    def clear_fall(self) -> float:
        """The fall, or 0 if it may be noise."""
        return self.fall if self.fall > 3 * self.noise else 0.0

    def rise_to(self, final: Stats) -> float:
        """Return how far a measurement is above the lowest window, or 0 if that may be noise."""
        rise = final.mean.real - self.lowest
        return rise if rise > 5 * math.hypot(self.noise, final.error) else 0.0


def trend_of(losses: np.ndarray, errors: np.ndarray, variances: np.ndarray) -> Trend | None:
    """Return the trend of a loss, or None for fewer than two steps."""
    width = max(len(losses) // 8, min(len(losses) // 2, 5))
    if not width:
        return None
    levels, noise = _medians(losses, width), _noise(losses, errors, width)
    figures = levels.min(), levels[-1], levels[-2] - levels[-1], noise
    return Trend(width, *map(float, (*figures, _fall_left(losses, errors, variances))))


def _medians(values: np.ndarray, width: int) -> np.ndarray:
    """Medians, because the estimate of a single step can be wild."""
    return np.median(values[len(values) % width :].reshape(-1, width), axis=1)


def _noise(losses: np.ndarray, errors: np.ndarray, width: int) -> float:
    scatter = np.median(np.abs(np.diff(losses[-width:]))) if width > 1 else 0.0
    return float(2 * max(scatter, np.median(errors[-width:])) / math.sqrt(width))


def _fall_left(losses: np.ndarray, errors: np.ndarray, variances: np.ndarray) -> float:
    """Follow the line of the loss against the variance, from the second quarter to the last."""
    if (width := len(losses) // 4) < 5:
        return 0.0
    *_, early, late, last = _medians(losses, width)
    *_, before, _, after = _medians(variances, width)
    noise = _noise(losses, errors, width)
    # A variance that stands still would leave no end.
    on_the_line = (early - last - 3 * noise) * after / max(before - after, after / 2, 1e-300)
    # A fall that is over, as from a plateau, leaves nothing.
    return float(max(min(on_the_line, 2 * _FALLS_LEFT * (late - last - 2 * noise)), 0))


class Residual(NamedTuple):
    """What a closer look at (H - E) psi shows, beyond the variance of the samples."""

    hidden_variance: float = 0.0
    """The residual's weight where psi is too small to be sampled."""
    lanczos_gain: float = 0.0
    """By how much a Lanczos step would lower the energy."""


class Convergence(NamedTuple):
    """One state's figures. The first two are energies."""

    distance: float
    tolerance: float
    v_score: float


class ErrorModel(NamedTuple):
    """How far a system's energy likely is from an eigenvalue, and how far it may be."""

    mean_energy: float
    """The mean of the spectrum."""
    n_particles: int
    factor: float
    """The distance, as a share of the span, for a V-score of 1."""
    least_span: float
    """For a spectrum of one level, where only rounding is left to judge."""
    largest_tolerance: float = math.inf

    @classmethod
    def of(
        cls, mean: float, n_particles: int, scale: float, has_slow_spins: bool, is_in_hartree: bool
    ) -> "ErrorModel":
        """Return the model of a system with these facts: see `vmc.systems.base.System`."""
        factor = _FACTOR_WITH_SLOW_SPINS if has_slow_spins else _FACTOR
        largest = CHEMICAL_ACCURACY if is_in_hartree else math.inf
        return cls(mean, n_particles, factor, _ROUNDING * (scale or 1.0), largest)

    def span(self, energy: float, variance: float = 0.0) -> float:
        """Return the way from an energy up to the mean of the spectrum."""
        # A random state is about sqrt(N variance) above the ground state, and has no span yet.
        span_if_random = self.factor * math.sqrt(self.n_particles * variance)
        return max(self.mean_energy - energy, span_if_random, self.least_span)

    def distance(self, energy: float, variance: float) -> float:
        """Return how far a state likely is above the nearest eigenstate, by its variance alone."""
        return self.factor * self.n_particles * variance / self.span(energy, variance)

    def angle(self, energy: float, variance: float) -> float:
        """Return the angle to that eigenstate: the root of the weight p."""
        return self.distance(energy, variance) / math.sqrt(variance) if variance else 0.0

    def tolerance(self, energy: float, variance: float = 0.0) -> float:
        """Return the distance within which an energy counts as converged."""
        return min(TOLERANCE * self.span(energy, variance), self.largest_tolerance)

    def convergence(self, energy: Stats, residual: Residual, trend: Trend | None) -> Convergence:
        """Return the figures of a final measurement, with the trend of the steps before it."""
        figures = energy.mean.real, energy.variance + residual.hidden_variance
        distance = self.distance(*figures)
        v_score = distance / (self.factor * self.span(*figures))
        distance = max(distance, residual.lanczos_gain)
        if trend is not None:
            falls = _FALLS_LEFT * trend.clear_fall, trend.left
            distance = max(distance, *falls, trend.rise_to(energy))
        return Convergence(distance, self.tolerance(*figures), v_score)
