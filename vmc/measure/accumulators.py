"""Sums over any number of batches, in memory that does not grow with that number."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from vmc.io.text import Json
from vmc.stats import Stats, Total, alone, exact_statistics, split_r_hat

_MOST_BINS = 256

Statistics = Callable[[np.ndarray, np.ndarray, Total], Stats]
_OfMeans = Callable[[np.ndarray], ArrayLike]


@dataclasses.dataclass
class Series:
    """The local values of this rank's chains in time. Bins merge in pairs when they are many."""

    total: Total = alone
    sums: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((6, 0, 0)))
    """The weighted sums of 1, Re, Re^2, Im, Im^2 and the weight, [6, chains, bins]."""
    length: int = 0
    span: int = 1
    """The samples in a bin."""
    origin: float = 0.0

    def add(self, values: np.ndarray, weights: np.ndarray) -> None:
        """Append [chains, length] of a Hermitian operator."""
        values = np.where(weights > 0, values, 0)
        if not self.length:
            # Sums of squares about zero would lose a small variance to rounding.
            self.origin = exact_statistics(values.real, weights, self.total).mean.real
            self.sums = np.zeros((6, len(values), 0))
        real, imag = values.real - self.origin, values.imag
        times = self.length + np.arange(values.shape[1])
        while times[-1] // self.span >= _MOST_BINS:
            self.sums, self.span = _merged_pairs(self.sums, axis=2), 2 * self.span
        growth = times[-1] // self.span + 1 - self.sums.shape[2]
        self.sums = np.pad(self.sums, ((0, 0), (0, 0), (0, growth)))
        terms = weights * np.stack([np.ones_like(real), real, real**2, imag, imag**2, weights])
        np.add.at(self.sums.T, times // self.span, terms.T)
        self.length += len(times)

    def stats(self, statistics: Statistics) -> Stats:
        """Summarise, by a sampler's rule for the error. Imaginary parts add to the variance."""
        binned = self._binned(statistics, self.sums[1])
        totals = self.total(self.sums.sum(axis=(1, 2)))
        _, mean, square, imag_mean, imag_square, mean_weight = (totals / totals[0]).tolist()
        variance = max(square - mean**2, 0) if self.span > 1 else binned.variance
        if self.span > 1 and variance > 0:
            independent = variance * mean_weight / totals[0]
            tau = max(0.0, (binned.error**2 / independent - 1) / 2)
            binned = dataclasses.replace(binned, tau=float(tau), r_hat=self._split_r_hat())
        variance += max(imag_square - imag_mean**2, 0)
        return dataclasses.replace(binned, mean=self.origin + mean, variance=variance)

    def variance_error(self, statistics: Statistics) -> float:
        """Return the error of the variance, which is the mean of the squared deviations."""
        _, real, real_square, imag, imag_square, _ = self.sums
        weight, all_real, _, all_imag, *_ = self.total(self.sums.sum(axis=(1, 2)))
        # The constant |mean|^2 is left out: it has no part in the error.
        squares = real_square + imag_square - 2 * (real * all_real + imag * all_imag) / weight
        return self._binned(statistics, squares).error

    def _binned(self, statistics: Statistics, sums: np.ndarray) -> Stats:
        weights = self.sums[0]
        return statistics(sums / np.where(weights > 0, weights, 1), weights, self.total)

    def _split_r_hat(self) -> float:
        sums, n = self.sums[:3, self.sums[0].any(axis=1)], self.length / 2
        halves = np.concatenate([half.sum(axis=2) for half in np.array_split(sums, 2, axis=2)], 1)
        means = halves[1] / halves[0]
        variances = (halves[2] / halves[0] - means**2) * n / (n - 1)
        local = len(means), variances.sum(), np.sum(means**2), means.sum()
        return split_r_hat(n, *self.total(np.array(local)))


def _merged_pairs(sums: np.ndarray, axis: int) -> np.ndarray:
    return np.add.reduceat(sums, np.arange(0, sums.shape[axis], 2), axis=axis)


@dataclasses.dataclass
class Segments:
    """Sums over up to `most` stretches of time, which double in length as needed."""

    most: int
    span: int = 1
    count: int = 0
    sums: list[np.ndarray] = dataclasses.field(default_factory=list)

    def add(self, sums: np.ndarray) -> None:
        """Add one batch's sums."""
        if self.count == self.most * self.span:
            self.sums, self.span = list(_merged_pairs(np.stack(self.sums), 0)), 2 * self.span
        if self.count // self.span == len(self.sums):
            self.sums.append(np.zeros_like(sums))
        self.sums[-1] += sums
        self.count += 1


class Blocks(NamedTuple):
    """Weighted sums over independent parts of the samples."""

    sums: np.ndarray
    """[blocks, channels]"""
    weights: np.ndarray
    """[blocks]"""
    n_samples: int
    is_exact: bool

    def estimate(self, function: _OfMeans = lambda means: means) -> dict[str, Json]:
        """Return a function of the channels' means, with its error by the jackknife."""
        total, weight = self.sums.sum(axis=0), self.weights.sum()
        n = np.count_nonzero(self.weights)
        with np.errstate(all="ignore"):
            mean = np.asarray(function(total / weight), float)
            variance = np.zeros_like(mean)
            for sums, share in () if self.is_exact else zip(self.sums, self.weights, strict=True):
                without = function((total - sums) / (weight - share))
                variance += ((1 - share / weight) * (without - mean)) ** 2 * n / np.float64(n - 1)
        return {"mean": mean.tolist(), "error": np.sqrt(variance).tolist()}

    def estimates(self, function: _OfMeans = lambda means: means) -> list[dict[str, Json]]:
        """Return an `estimate` for each entry of the function's vector."""
        found = self.estimate(function)
        pairs = zip(found["mean"], found["error"], strict=True)
        return [{"mean": mean, "error": error} for mean, error in pairs]

    def centred(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the channels' means, and each block's part in their error."""
        mean = self.sums.sum(axis=0) / self.weights.sum()
        return mean, (self.sums - np.outer(self.weights, mean)) / self.weights.sum()

    def beside(self, other: "Blocks") -> "Blocks":
        """Append the channels of an independent pass."""
        means, parts = zip(self.centred(), other.centred(), strict=True)
        weights = np.concatenate([each.weights / each.weights.sum() / 2 for each in (self, other)])
        sums = np.outer(weights, np.concatenate(means)) + block_diag(*parts)
        return self._replace(sums=sums, weights=weights)
