"""Chooses what is recorded of each step, and hands it to the files."""

from collections.abc import Collection

import numpy as np

from vmc.algorithms.base import SAMPLE_METRICS, Algorithm, TrainState
from vmc.algorithms.driver import Observer
from vmc.io.trees import named_arrays
from vmc.job.output.metrics import MetricsFile
from vmc.job.output.tensorboard import EventFile
from vmc.samplers.chains import all_rows
from vmc.stats import Metrics


class Recorder(Observer):
    """Records each step, on every rank since all hold walkers. Only rank 0's has files."""

    def __init__(
        self,
        algorithm: Algorithm,
        extras: Collection[str],
        table: MetricsFile | None = None,
        events: EventFile | None = None,
    ) -> None:
        self._algorithm, self._extras, self._table, self._events = algorithm, extras, table, events

    def after_step(self, state: TrainState, metrics: Metrics) -> None:
        bulky = self._algorithm.all_samples(metrics, self._extras)
        if "walkers" in self._extras:
            bulky["walkers"] = all_rows(state.chains.walkers, self._algorithm.chains)
        if self._table is None:
            return
        if "parameters" in self._extras:
            # Like the rest of the row, they are those before the update.
            leaves = named_arrays(state.recovery.earlier_params).values()
            bulky["parameters"] = np.concatenate([leaf.ravel() for leaf in leaves])
        row = {name: value for name, value in metrics.items() if name not in SAMPLE_METRICS}
        self._table.append(row | bulky)
        if self._events is not None:
            self._events.append(row)

    def save(self) -> None:
        if self._table is not None:
            self._table.sync()
