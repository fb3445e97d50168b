"""Fits a measurement into its part of `run.max_minutes`, by the speed that a rehearsal shows.

A pass has two ways to hurry. It can draw fewer batches. And where its estimators cost far more
than its samples, it can give them only every n-th sample, which is the `stride`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

_LONGEST_STRIDE = 31
# Of a measurement's time, for the estimators on one batch. So each pass can end nearly on time.
_SHARE_OF_A_BATCH = 1 / 16


class Length(NamedTuple):
    """How much a pass does."""

    n_settling: int
    n_batches: int
    stride: int | None = None
    """None in a run that has no minutes to keep to."""


class Cost(NamedTuple):
    """A pass at its full length, and the seconds of one batch."""

    length: Length
    drawing: float
    """For the samples and their local energies."""
    estimating: float
    """At a stride of 1."""

    def seconds(self, length: Length) -> float:
        """Return the time of the pass at some length."""
        each = self.drawing + self.estimating / (length.stride or 1)
        return length.n_settling * self.drawing + length.n_batches * each


class Pace:
    """The pace of a measurement that takes as long as it needs."""

    is_hurried = False
    """If so, a pass also ends once its phase has no time left."""

    def length(self, name: str, wanted: Length) -> Length:
        """Return what the pass of this name does."""
        return wanted

    def note(self, name: str, cost: Cost) -> None:
        """Hear what the last batch of a pass has cost, the same on all ranks."""


@dataclass
class Rehearsal(Pace):
    """Takes the least of each pass. That compiles it, and shows its speed."""

    costs: list[tuple[str, Cost]] = field(default_factory=list)

    def length(self, name: str, wanted: Length) -> Length:
        return Length(0, 1, _LONGEST_STRIDE)

    def note(self, name: str, cost: Cost) -> None:
        self.costs.append((name, cost))

    @property
    def least_seconds(self) -> float:
        """The seconds of the shortest measurement."""
        return sum(cost.seconds(Length(1, 1, _LONGEST_STRIDE)) for _, cost in self.costs)

    @property
    def wanted_seconds(self) -> float:
        """The seconds of the whole measurement."""
        return sum(cost.seconds(cost.length) for _, cost in self.costs)

    def within(self, seconds: float) -> Pace:
        """Return the pace at which all passes take no longer, if any does."""
        if self.wanted_seconds <= seconds:
            return _Planned({}, is_hurried=seconds < math.inf)
        seconds = max(seconds, 1e-9)
        needs = [cost.seconds(_thinned(cost, seconds)) for _, cost in self.costs]
        most = _equal_share(needs, seconds)
        lengths = {
            name: _shortened(_thinned(cost, seconds), most / need)
            for (name, cost), need in zip(self.costs, needs, strict=True)
        }
        return _Planned(lengths, is_hurried=True)


@dataclass
class _Planned(Pace):
    lengths: dict[str, Length]
    is_hurried: bool

    def length(self, name: str, wanted: Length) -> Length:
        # A pass that was not rehearsed has no time of its own, unless there is enough for all.
        unrehearsed = wanted._replace(stride=_LONGEST_STRIDE if self.lengths else 1)
        most = self.lengths.get(name, unrehearsed)
        return most._replace(n_batches=min(most.n_batches, wanted.n_batches))


def _thinned(cost: Cost, seconds: float) -> Length:
    stride = math.ceil(cost.estimating / max(_SHARE_OF_A_BATCH * seconds, cost.drawing))
    return cost.length._replace(stride=min(max(stride, 1), _LONGEST_STRIDE))


def _shortened(length: Length, share: float) -> Length:
    n_settling, n_batches = (math.ceil(min(share, 1) * count) for count in length[:2])
    return Length(n_settling, n_batches, length.stride)


def _equal_share(needs: Sequence[float], total: float) -> float:
    """Return the most that each gets of a total, if those that need less get what they need."""
    rising = np.sort(needs)
    shares = (total - (np.cumsum(rising) - rising)) / np.arange(len(rising), 0, -1)
    return float(shares.max())
