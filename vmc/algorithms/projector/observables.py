"""From the sums of forward walking to results, each at a delay after which it has levelled off."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vmc.algorithms.projector.forward import DELAYS
from vmc.io.text import Json
from vmc.measure.accumulators import Blocks
from vmc.measure.passes import Estimator

N_STRETCHES = 12
"""Of time, for the jackknife."""
# A stretch must outlast the delay, which correlates its samples.
_DELAYS_IN_THE_SERIES = 16
# A delay after which the ancestors keep this effective share adds hardly any noise.
_HARMLESS_SHARE = 0.5
# In errors: a move that asks for a longer delay, and one that is beyond doubt.
_SUSPECT_MOVE, _CLEAR_MOVE = 2.5, 4.0
_ROUNDING = 1e-10


class Walked(NamedTuple):
    """One estimator's results."""

    entries: dict[str, Json]
    unsettled: list[str]
    """The names of pure estimates that still move at the longest delay."""


def forward_walked(
    estimators: Sequence[Estimator], sums: np.ndarray, factors: np.ndarray, duration: float
) -> list[Walked]:
    """Return each estimator's results, with "estimate" set to "pure" or "mixed".

    Args:
        sums: [stretches, populations, delays, channels], as from `Ancestors.sums`.
        factors: Those of the populations, which extrapolate their time steps.
        duration: The imaginary time of a block.
    """
    weights, squares, channels = sums[..., 0], sums[..., 1], sums[..., 2:]
    n_delays = int(weights.all(axis=(0, 1)).sum())
    shares = weights.sum(axis=(0, 1))[:n_delays] / squares.sum(axis=(0, 1))[:n_delays]
    shortest = max(int(np.sum(shares >= _HARMLESS_SHARE)) - 1, 1)
    ends, found = np.cumsum([each.n_channels for each in estimators]), []
    for estimator, own in zip(estimators, np.split(channels, ends[:-1], axis=3), strict=True):
        by_delay = [_extrapolated(own[:, :, k], weights[:, :, k], factors) for k in range(n_delays)]
        moves = [0.0, *map(_errors_apart, by_delay, by_delay[1:])]
        wanted = max([shortest, *(k + 1 for k, move in enumerate(moves) if move > _SUSPECT_MOVE)])
        chosen = min(wanted, n_delays - 1)
        mixed, walked = (estimator.results(by_delay[k]) for k in (0, chosen))
        delay, diagonal = DELAYS[chosen] * duration, getattr(estimator, "diagonal_names", ())
        entries = {
            name: walked[name] | {"estimate": "pure", "delay": delay}
            if name in diagonal
            else mixed[name] | {"estimate": "mixed", "second_order": _numbers(walked[name])}
            for name in mixed
        }
        has_levelled_off = chosen > 0 and moves[chosen] < _CLEAR_MOVE
        found.append(Walked(entries, [] if has_levelled_off else [*diagonal]))
    return found


def n_usable_delays(n_blocks: int) -> int:
    """Return how many of the delays a series of so many blocks has room for."""
    return sum(delay * _DELAYS_IN_THE_SERIES <= n_blocks for delay in DELAYS)


def _numbers(entry: dict[str, Json]) -> dict[str, Json]:
    return {key: entry[key] for key in ("mean", "error")}


def _extrapolated(sums: np.ndarray, weights: np.ndarray, factors: np.ndarray) -> Blocks:
    """Return the blocks of a sum of the populations' means, each times its factor."""
    centred = (Blocks(sums[:, k], weights[:, k], 0, False).centred() for k in range(len(factors)))
    mean, parts = (np.tensordot(factors, each, 1) for each in zip(*centred, strict=True))
    shares = weights.sum(axis=1) / weights.sum()
    return Blocks(np.outer(shares, mean) + parts, shares, 0, is_exact=False)


def _errors_apart(one: Blocks, other: Blocks) -> float:
    """Return the distance of all their means, in the errors of their differences."""
    (mean, parts), (other_mean, other_parts) = one.centred(), other.centred()
    noise = np.linalg.norm(parts - other_parts) + _ROUNDING * (1 + np.linalg.norm(mean))
    return float(np.linalg.norm(mean - other_mean) / noise)
