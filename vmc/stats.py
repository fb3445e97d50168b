"""Means with error bars that allow for autocorrelation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# From this many chains on, the scatter of their means gives the error to 13% or better.
_MANY_CHAINS = 32
_ROUNDING = 1e-13

Total = Callable[[np.ndarray], np.ndarray]
"""Sums an array over the ranks. Statistics take nothing else from the other ranks."""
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


def alone(local: np.ndarray) -> np.ndarray:
    """The `Total` of a single rank."""
    return local


def exact_statistics(values: np.ndarray, weights: np.ndarray, total: Total = alone) -> Stats:
    """Return the statistics of a sum over all states, which has no sampling error."""
    mean, deviations, weights = _centred(values, weights, total)
    (variance,) = total(np.array([np.sum(weights * np.abs(deviations) ** 2)])).tolist()
    return Stats(mean, 0.0, variance, 0.0, 1.0)


def chain_statistics(values: np.ndarray, weights: np.ndarray, total: Total = alone) -> Stats:
    """Return the statistics of independent Markov chains, given this rank's as [chains, length]."""
    is_real = weights.any(axis=1)
    mean, deviations, weights = _centred(values[is_real], weights[is_real], total)
    with np.errstate(invalid="ignore"):
        terms = weights * deviations
        squares = weights * np.abs(deviations) ** 2, weights**2, np.abs(terms.sum(axis=1)) ** 2
        sums = total(np.array([*map(np.sum, squares), len(terms), *_of_halves(deviations)]))
    variance, squared_weights, between, n_chains = sums[:4].tolist()
    if variance == 0 or not math.isfinite(variance):
        return Stats(mean, variance, variance, 0.0, 1.0)
    squared_error = _variance_of_sum(terms, between, int(n_chains), total)
    tau = max(0.0, (squared_error / (variance * squared_weights) - 1) / 2)
    half = values.shape[1] // 2
    r_hat = split_r_hat(half, 2 * n_chains, *sums[4:]) if half > 1 else math.nan
    return Stats(mean, math.sqrt(squared_error), variance, tau, r_hat)


def _centred(
    values: np.ndarray, weights: np.ndarray, total: Total
) -> tuple[float | complex, np.ndarray, np.ndarray]:
    """Return the mean, the deviations from it, and weights that sum to 1 over all ranks."""
    values = np.where(weights > 0, values, 0)
    with np.errstate(invalid="ignore"):
        weighted, weight = total(np.array([np.sum(weights * values), np.sum(weights)]))
        mean = (weighted / weight.real).item()
        return mean, values - mean, weights / weight.real


def _variance_of_sum(terms: np.ndarray, between: float, n_chains: int, total: Total) -> float:
    """Estimate it for centred terms [chains, length], given the squares of the chains' sums."""
    length = terms.shape[1]
    # Whole chains are independent however slowly they mix.
    between *= n_chains / max(n_chains - 1, 1)
    if n_chains >= _MANY_CHAINS or (length < 4 and n_chains > 1):
        return float(between)
    # Few chains give that too noisily. Sum the autocovariance while it stands above its
    # noise: up to the first pair of lags that is not positive (Geyer 1992).
    spectrum = total(np.sum(np.abs(np.fft.fft(terms, 2 * length)) ** 2, axis=0))
    covariance = np.fft.ifft(spectrum).real[:length]
    pairs = np.append(covariance, 0)[: length + length % 2].reshape(-1, 2).sum(axis=1)
    window = min(length, 2 * int(np.argmax(np.append(pairs, 0) <= 0)))
    windowed = max(2 * covariance[:window].sum() - covariance[0], covariance[0])
    # Centring on the sample's own mean has removed this share of the covariance.
    share = (2 * window - 1 - window * (window - 1) / length) / (n_chains * length)
    windowed /= 1 - min(max(share, 0), 0.9)
    # A slow, weak mode hides under the noise of the window, but not in the chains' means.
    noise_of_between = math.sqrt(2 / max(n_chains - 1, 1))
    return float(between if between > windowed * (1 + noise_of_between) else windowed)


def _of_halves(deviations: np.ndarray) -> list[float]:
    """Return the sums that `split_r_hat` takes."""
    if (half := deviations.shape[1] // 2) < 2:
        return [0.0] * 4
    halves = np.concatenate([deviations[:, :half], deviations[:, half : 2 * half]])
    means, variances = halves.mean(axis=1), halves.var(axis=1, ddof=1)
    return [variances.sum(), np.sum(np.abs(means) ** 2), means.sum().real, means.sum().imag]


def split_r_hat(
    length: float, count: float, variances: float, squares: float, real: float, imag: float = 0.0
) -> float:
    """Return R-hat of half chains, from the sums of their variances, |means|^2 and means."""
    within = variances / count
    between = max(squares - (real**2 + imag**2) / count, 0) / (count - 1)
    return math.sqrt((length - 1) / length + between / within) if within > 0 else math.inf
