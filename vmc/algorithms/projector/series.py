"""From a population's history to its energy, without its transient and its population bias.

Resampling discards the mean weight of each generation, which biases the energy upward by about
1 / walkers. So each block of time is weighted by the growth over a window before it, as in
Calandra Buonaura and Sorella, Phys. Rev. B 57, 11446 (1998).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from vmc.algorithms.projector.population import Generation
from vmc.stats import Stats, chain_statistics

FEWEST_BLOCKS = 8
"""Fewer, after the transient, give no error bar."""
# The transient reaches the noise at some time, and is negligible after so many times as long.
_TRANSIENTS = 3
_LEAST_DROPPED_SHARE = 1 / 8
# In correlation times.
_WINDOW = 8
# Weights whose logarithms scatter by more leave few blocks that count.
_LARGEST_SPREAD = 1.0
_STRETCHES, _SHORTEST_STRETCH = 16, 4


class Series(NamedTuple):
    """One population's blocks of imaginary time, [blocks] each."""

    energy: np.ndarray
    log_weight: np.ndarray
    """That of the growth since the block began, averaged over its generations."""
    log_growth: np.ndarray
    acceptance: np.ndarray
    wrong_signs: np.ndarray

    @classmethod
    def empty(cls) -> "Series":
        """Return the series before its first block."""
        return cls(*np.zeros((len(cls._fields), 0)))

    def extended(self, block: Generation) -> "Series":
        """Append a block, whose fields have a first axis over its generations."""
        grown = np.cumsum(block.log_growth)
        energy, log_weight = softmax(grown) @ block.energy, logsumexp(grown, b=1 / len(grown))
        row = energy, log_weight, grown[-1], block.acceptance.mean(), block.wrong_signs.sum()
        return Series(*map(np.append, self, row))

    @property
    def running_energy(self) -> float:
        """The mean over the later half."""
        return float(self.energy[len(self.energy) // 2 :].mean())


class Estimate(NamedTuple):
    """A population's energy, and how it was found. Times are in blocks."""

    mean: float
    error: float
    n_dropped: int
    population_bias: float
    """What the weights have taken off the plain mean."""
    n_independent: float
    """How many independent blocks the others are worth."""
    has_settled: bool
    """Whether the transient ended in the first half."""
    is_corrected: bool
    """Whether the window could be made long enough."""


def estimate(series: Series) -> Estimate:
    """Return the energy. Its error is NaN if the series is too short to have one."""
    n, excess = len(series.energy), series.energy - series.running_energy
    transient = _TRANSIENTS * (1 + int(np.argmax(excess * excess[0] <= 0)))
    n_dropped = min(max(transient, int(_LEAST_DROPPED_SHARE * n)), n // 2)
    energies = series.energy[n_dropped:]
    if len(energies) < FEWEST_BLOCKS:
        return Estimate(float(energies.mean()), math.nan, n_dropped, 0.0, 0.0, False, True)
    plain = _statistics(energies, np.ones(len(energies)))
    correlation_time = plain.tau + 0.5
    grown = np.cumsum(np.append(0, series.log_growth))[:-1]

    def log_weights(window: int) -> np.ndarray:
        before = grown[n_dropped:] - grown[n_dropped - window : n - window]
        return series.log_weight[n_dropped:] + before

    # The window must not reach back into the start, whose growth is far from the usual.
    window = min(math.ceil(_WINDOW * correlation_time), n_dropped // 2)
    while window > 1 and log_weights(window).std() > _LARGEST_SPREAD:
        window -= max(window // 4, 1)
    found = _statistics(energies, softmax(log_weights(window)))
    bias = plain.mean.real - found.mean.real
    return Estimate(
        found.mean.real,
        found.error,
        n_dropped,
        bias,
        len(energies) / (2 * correlation_time),
        has_settled=transient <= n // 2,
        # What is left of the bias falls exponentially with the window.
        is_corrected=abs(bias) * math.exp(-window / correlation_time) <= found.error / 2,
    )


def _statistics(values: np.ndarray, weights: np.ndarray) -> Stats:
    """Long stretches of the series stand for chains, so that their scatter shows a slow mode."""
    n_stretches = _STRETCHES if len(values) >= _STRETCHES * _SHORTEST_STRETCH else 1
    first = len(values) % n_stretches
    values, weights = (each[first:].reshape(n_stretches, -1) for each in (values, weights))
    return chain_statistics(values, weights)


def to_no_time_step(time_steps: Sequence[float]) -> np.ndarray:
    """Return the factors on values at these time steps which give a straight line's value at 0.

    All populations cover the same imaginary time, so their errors are about equal.
    """
    return np.linalg.pinv(np.vander(time_steps, min(len(time_steps), 2)))[-1]
