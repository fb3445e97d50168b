"""Scalars for TensorBoard."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from vmc.io import files
from vmc.stats import Metrics

_MOST_MEMBERS = 100


def scalars(name: str, value: ArrayLike) -> Iterator[tuple[str, float]]:
    """Yield the tags and values of a number, a vector over members, or matrices over pairs."""
    values = np.real(value)
    if np.ndim(values) == 0:
        yield name, float(values)
        return
    values = np.asarray(values, float)
    is_shown = np.isfinite(values) if values.ndim == 1 else np.triu(np.isfinite(values), 1)
    if max(values.shape) <= _MOST_MEMBERS:
        for indices in np.argwhere(is_shown):
            yield f"{name}/{'-'.join(map(str, indices))}", float(values[tuple(indices)])
    elif is_shown.any():
        yield f"{name}/mean", float(values[is_shown].mean())
        yield f"{name}/std", float(values[is_shown].std())


class EventFile:
    """One job's events. It writes in the caller's thread, where a full disk can be reported."""

    def __init__(self, folder: Path, last_step: int) -> None:
        # Only rank 0 should pay for this import.
        from tensorboardX.proto.event_pb2 import Event, SessionLog
        from tensorboardX.record_writer import RecordWriter

        self._event = Event
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.vmc"
        with files.writing(self._path):
            folder.mkdir(exist_ok=True)
            self._records = RecordWriter(str(self._path))
        self._write(file_version="brain.Event:2")
        # TensorBoard then drops what a killed job logged beyond its checkpoint.
        self._write(step=last_step + 1, session_log={"status": SessionLog.START})

    def append(self, row: Metrics) -> None:
        """Write a step's metrics."""
        pairs = (pair for name in row if name != "step" for pair in scalars(name, row[name]))
        values = [{"tag": tag, "simple_value": value} for tag, value in pairs]
        self._write(step=row["step"], summary={"value": values})

    def close(self) -> None:
        """Close the file."""
        with suppress(OSError):
            self._records.close()

    def _write(self, **fields: object) -> None:
        with files.writing(self._path):
            self._records.write(self._event(wall_time=time.time(), **fields).SerializeToString())
            self._records.flush()
