"""Means with error bars that allow for autocorrelation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

# From this many chains on, the scatter of their means gives the error to 13% or better.
_MANY_CHAINS = 32
_ROUNDING = 1e-13

Metrics = dict[str, Any]
"""Numbers and arrays about one step, by their names in metrics.h5."""


@dataclass(frozen=True)
class Stats:
    """An expectation value over the samples of all ranks."""

    mean: float | complex
    error: float
    """One standard error of the mean; 0 for an exact sum."""
    variance: float
    tau: float
    """The integrated autocorrelation time, in samples: error^2 = (1 + 2 tau) variance / n."""
    r_hat: float
    """Split R-hat, near 1 when the chains agree. NaN if they are too short to tell."""

    def __str__(self) -> str:
        return format_with_error(self.mean, self.error)


def format_with_error(mean: float | complex, error: float) -> str:
    """Write a mean to two digits of its error, or alone if it has none beyond rounding."""
    if error < _ROUNDING * abs(mean) or error == 0:
        return f"{mean:.11g}"
    digits = 1 - math.floor(math.log10(error)) if 0 < error < math.inf else 10
    if digits > 12:
        return f"{mean:.11g} +- {error:.2g}"
    digits = max(digits, 0)
    return f"{mean:.{digits}f} +- {error:.{digits}f}"


def exact_statistics(values: np.ndarray, weights: np.ndarray) -> Stats:
    """Return the statistics of a sum over all states, which has no sampling error."""
    mean, deviations = _centred(values, weights)
    return Stats(mean, 0.0, float(np.sum(weights * np.abs(deviations) ** 2)), 0.0, 1.0)


def chain_statistics(values: np.ndarray, weights: np.ndarray) -> Stats:
    """Return the statistics of independent Markov chains, given as [chains, length]."""
    is_real = weights.any(axis=1)
    values, weights = values[is_real], weights[is_real] / weights.sum()
    mean, deviations = _centred(values, weights)
    variance = float(np.sum(weights * np.abs(deviations) ** 2))
    if variance == 0 or not math.isfinite(variance):
        return Stats(mean, variance, variance, 0.0, 1.0)
    squared_error = _variance_of_sum(weights * deviations)
    tau = max(0.0, (squared_error / (variance * np.sum(weights**2)) - 1) / 2)
    return Stats(mean, math.sqrt(squared_error), variance, float(tau), _split_r_hat(values))


def _centred(values: np.ndarray, weights: np.ndarray) -> tuple[float | complex, np.ndarray]:
    values = np.where(weights > 0, values, 0)
    with np.errstate(invalid="ignore"):
        mean = np.sum(weights * values).item()
        return mean, values - mean


def _variance_of_sum(terms: np.ndarray) -> float:
    """Estimate the variance of the sum of centred terms, [chains, length]."""
    n_chains, length = terms.shape
    # Whole chains are independent however slowly they mix.
    between = np.sum(np.abs(terms.sum(axis=1)) ** 2) * n_chains / max(n_chains - 1, 1)
    if n_chains >= _MANY_CHAINS or (length < 4 and n_chains > 1):
        return float(between)
    # Few chains give that too noisily. Sum the autocovariance while it stands above its
    # noise: up to the first pair of lags that is not positive (Geyer 1992).
    spectrum = np.sum(np.abs(np.fft.fft(terms, 2 * length)) ** 2, axis=0)
    covariance = np.fft.ifft(spectrum).real[:length]
    pairs = np.append(covariance, 0)[: length + length % 2].reshape(-1, 2).sum(axis=1)
    window = min(length, 2 * int(np.argmax(np.append(pairs, 0) <= 0)))
    windowed = max(2 * covariance[:window].sum() - covariance[0], covariance[0])
    # Centring on the sample's own mean has removed this share of the covariance.
    share = (2 * window - 1 - window * (window - 1) / length) / terms.size
    windowed /= 1 - min(max(share, 0), 0.9)
    # A slow, weak mode hides under the noise of the window, but not in the chains' means.
    noise_of_between = math.sqrt(2 / max(n_chains - 1, 1))
    return float(between if between > windowed * (1 + noise_of_between) else windowed)


def _split_r_hat(values: np.ndarray) -> float:
    half = values.shape[1] // 2
    if half < 2:
        return math.nan
    halves = np.concatenate([values[:, :half], values[:, half : 2 * half]])
    within, between = halves.var(axis=1, ddof=1).mean(), halves.mean(axis=1).var(ddof=1)
    return math.sqrt((half - 1) / half + between / within) if within > 0 else math.inf
