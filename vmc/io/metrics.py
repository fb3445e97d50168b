"""metrics.h5: one row for each step."""

import time
from pathlib import Path

import h5py
import numpy as np

from vmc.loop import Metrics, TrainState
from vmc.training.driver import Callback

FORMAT = 1
_FLUSH_SECONDS = 2.0


class MetricsFile(Callback):
    """Appends each step's metrics to datasets of the same names."""

    def __init__(self, path: Path) -> None:
        self._file = h5py.File(path, "w-")
        self._file.attrs["format"] = FORMAT
        self._pending: list[Metrics] = []
        self._flushed = -np.inf

    def after_step(self, state: TrainState, metrics: Metrics) -> None:
        """Queue a row. Writing each at once would cost a fast run several percent."""
        self._pending.append(metrics)
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self._flush()

    def close(self) -> None:
        """Write the queued rows and close the file."""
        self._flush()
        self._file.close()

    def _flush(self) -> None:
        for name in self._pending[0] if self._pending else ():
            rows = np.array([metrics[name] for metrics in self._pending])
            if name not in self._file:
                self._file.create_dataset(name, (0,), rows.dtype, maxshape=(None,), chunks=(256,))
            dataset = self._file[name]
            dataset.resize(len(dataset) + len(rows), axis=0)
            dataset[-len(rows) :] = rows
        self._file.flush()
        self._pending, self._flushed = [], time.monotonic()
