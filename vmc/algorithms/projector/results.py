"""What a projector is asked to do, and what its populations have found together."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vmc.algorithms.projector import observables
from vmc.algorithms.projector.observables import N_STRETCHES, Walked
from vmc.algorithms.projector.series import Series, estimate, to_no_time_step
from vmc.io.text import Json
from vmc.measure.passes import Estimator

_MOST_POINTS_OF_A_SERIES = 256


class Schedule(NamedTuple):
    """The sizes of a projector."""

    n_walkers: int
    """In each population, over all ranks."""
    time_steps: Sequence[float]
    """One for each population, rising. Several are extrapolated to 0."""
    block_time: float
    """The imaginary time of a block. Observables are taken once in each."""
    seconds: float
    target_error: float | None = None

    def n_generations(self, time_step: float) -> int:
        """Return the time steps in a block."""
        return max(round(self.block_time / time_step), 1)


class Findings:
    """The energy of each population, and their extrapolation."""

    def __init__(self, schedule: Schedule, series: Sequence[Series]) -> None:
        self.schedule, self.series = schedule, series
        self.estimates = [estimate(each) for each in series]
        self.means, self.errors = np.array([each[:2] for each in self.estimates]).T
        self._factors = to_no_time_step(schedule.time_steps)
        self.mean = float(self._factors @ self.means)
        self.error = math.hypot(*self._factors * self.errors)

    @property
    def has_met_a_wrong_sign(self) -> bool:
        """Whether the fixed node has ever acted."""
        return any(each.wrong_signs.any() for each in self.series)

    def observables(
        self, estimators: Sequence[Estimator], sums: np.ndarray, span: int
    ) -> list[Walked] | None:
        """Return their results from sums over stretches of `span` blocks, if those are enough."""
        n_dropped = max(each.n_dropped for each in self.estimates)
        kept, n_blocks = sums[-(-n_dropped // span) :], len(self.series[0].energy) - n_dropped
        if not estimators or len(kept) < N_STRETCHES:
            return None if estimators else []
        joined = np.stack([part.sum(axis=0) for part in np.array_split(kept, N_STRETCHES)])
        joined = joined[:, :, : observables.n_usable_delays(n_blocks)]
        return observables.forward_walked(
            estimators, joined, self._factors, self.schedule.block_time
        )

    def section(self) -> dict[str, Json]:
        """Return the part of result.json that is about the energy."""
        return {
            "energy": {"mean": self.mean, "error": self.error},
            "n_walkers": self.schedule.n_walkers,
            "populations": [self._population(k) for k in range(len(self.series))],
        }

    def _population(self, index: int) -> dict[str, Json]:
        series, found = self.series[index], self.estimates[index]
        time_step, n = self.schedule.time_steps[index], len(series.energy)
        block_time = time_step * self.schedule.n_generations(time_step)
        starts = np.arange(0, n, -(-n // _MOST_POINTS_OF_A_SERIES))
        ends = np.append(starts[1:], n)
        return {
            "time_step": time_step,
            "energy": {"mean": found.mean, "error": found.error},
            "population_bias": found.population_bias,
            "acceptance": float(series.acceptance.mean()),
            "transient": found.n_dropped * block_time,
            "times": (ends * block_time).tolist(),
            "energies": (np.add.reduceat(series.energy, starts) / (ends - starts)).tolist(),
        }
