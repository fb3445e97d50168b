"""How far the observables have moved in the last steps of training.

A mixture of close levels has little variance, and nearly the right energy, but its observables
can be far off. Training unmixes it slowly, so they show it by still moving.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vmc.io.text import Json
from vmc.measure.accumulators import Blocks
from vmc.measure.observables import VScore
from vmc.measure.pace import Length
from vmc.measure.passes import Estimator, Pass
from vmc.wavefunction.psi import Wavefunction

TOLERANCE = 0.02
"""An observable counts as converged within this share of its size."""
# Both states are measured on the same samples, so that few resolve their difference.
_N_BATCHES = 4
# A measurement that the minutes cut shorter than this has errors beyond any drift's tolerance.
_FEWEST_BATCHES_MEASURED = 16
# What is left to move, in units of the last move. What exceeds the noise of the steps is a slow
# relaxation, which may go on for longer than the whole run has.
_MOVES_LEFT, _SLOW_MOVES_LEFT = 2, 5


def _can_drift(estimator: Estimator) -> bool:
    """A V-score says how good the state is, and is meant to move."""
    return not isinstance(estimator, VScore)


class Drift(NamedTuple):
    """The entry of an observable which has moved the most, beside its tolerance."""

    moved: float
    """Beyond the noise."""
    tolerance: float
    jitter: float
    """By how much the noise of the steps may move it."""

    @property
    def is_doubtful(self) -> bool:
        """Whether it may still move by more than its tolerance."""
        left = max(_MOVES_LEFT * self.moved, _SLOW_MOVES_LEFT * (self.moved - self.jitter))
        return left > self.tolerance


def drifts(
    walk: Pass,
    earlier: Wavefunction,
    estimators: Sequence[Estimator],
    sizes: Mapping[str, float],
    angle: float,
    stream: int,
) -> dict[str, Drift]:
    """Return each observable's drift since an earlier state. All ranks must call it.

    Args:
        sizes: The least size of each observable, where that is not 1.
        angle: That between psi and the nearest eigenstate, if only high levels were mixed in.
    """
    hurried = walk.pace.length(walk.name_for(estimators), Length(0, _FEWEST_BATCHES_MEASURED))
    if hurried.n_batches < _FEWEST_BATCHES_MEASURED or not any(map(_can_drift, estimators)):
        return {}
    n_samples = _N_BATCHES * walk.chains.sampler.n_samples
    then = walk._replace(reweighted_to=earlier)
    passes = [each.run(stream, n_samples, estimators).blocks for each in (walk, then)]
    if len({each[0].n_samples for each in passes}) > 1:
        return {}  # The time ran out between the two.
    found = {}
    for estimator, now, before in zip(estimators, *passes, strict=True):
        if not _can_drift(estimator):
            continue  # It is in the pass only so that the measurement's program serves.
        results = estimator.results(now)
        for name, entry in estimator.results(_with_errors_of_the_difference(before, now)).items():
            found[name] = _drift(results[name], entry, sizes.get(name, 1.0), angle)
    return found


def _with_errors_of_the_difference(one: Blocks, other: Blocks) -> Blocks:
    """Return blocks with the means of `one`, which scatter as their difference to `other` does."""
    (mean, own), (_, others) = one.centred(), other.centred()
    weights = other.weights / other.weights.sum()
    return other._replace(sums=np.outer(weights, mean) + own - others, weights=weights)


def _drift(now: dict[str, Json], before: dict[str, Json], least_size: float, angle: float) -> Drift:
    mean, earlier, error = (
        np.ravel(np.asarray(each, float)) for each in (now["mean"], before["mean"], before["error"])
    )
    moved = np.nan_to_num(np.abs(mean - earlier) - 4 * error).clip(0)
    sizes = np.fmax(np.abs(mean), least_size)
    worst = np.argmax(moved / sizes)
    return Drift(float(moved[worst]), TOLERANCE * float(sizes[worst]), angle * float(sizes[worst]))
