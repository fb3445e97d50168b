"""metrics.h5: one row for each step, readable while the run goes on."""

import errno
import math
import os
import resource
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np

from vmc.errors import OutputError
from vmc.io import files
from vmc.io.history import HDF5_ERRORS, filled_rows, reading
from vmc.stats import Metrics

FORMAT = 1
_FLUSH_SECONDS = 2.0
_CHUNK_BYTES = 2**12
_COPY_BYTES = 2**26
_SPARE_BYTES = 2**18


class MetricsFile:
    """Appends rows to datasets of the same names, in HDF5's single-writer (SWMR) mode.

    Such a file cannot get a new dataset, nor be opened for writing after a kill. So it is never
    reopened: its rows are copied to a new file, which then takes its name.
    """

    def __init__(
        self, path: Path, last_step: int, metadata: Mapping[str, object], say: Callable[[str], None]
    ) -> None:
        """Keep the rows up to `last_step` of the file that is there."""
        self._path, self._metadata = path, {"format": FORMAT, **metadata}
        self._file: h5py.File = None
        self._columns: dict[str, h5py.Dataset] = {}
        self._pending: list[Metrics] = []
        self._flushed = -math.inf
        self._n_rows = _count_rows(path, last_step) if last_step else 0
        if self._n_rows < last_step:
            say(f"Warning: {path} holds only {self._n_rows} of the {last_step} steps so far.")
        with self._writing(0):
            if last_step and not self._n_rows:
                files.set_aside(path, "damaged")
            # A new run gets its file with its first row, and so after its first checkpoint.
            if path.exists():
                self._rebuild({"step": np.asarray(0)})

    def append(self, row: Metrics) -> None:
        """Queue a row. Writing each at once would cost a fast run several percent."""
        self._pending.append(row)
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self._flush()

    def sync(self) -> None:
        """Put all rows on disk."""
        self._flush()
        if self._file is not None:
            with files.writing(self._path):
                files.sync(self._path)

    def close(self) -> None:
        """Close the file. Rows that no `sync` asked for may be lost to a full disk."""
        with suppress(OutputError):
            self._flush()
        if self._file is not None:
            with suppress(*HDF5_ERRORS):
                self._file.close()

    def _flush(self) -> None:
        rows = self._pending
        samples = {name: np.asarray(value) for row in rows for name, value in row.items()}
        with self._writing(len(rows) * sum(sample.nbytes for sample in samples.values())):
            if not all(_fits(sample, self._columns.get(name)) for name, sample in samples.items()):
                self._rebuild(samples)
            # A reader goes by `step`, so that grows last.
            for name in sorted(self._columns, key="step".__eq__) if rows else ():
                column = self._columns[name]
                column.resize(self._n_rows + len(rows), axis=0)
                if name in samples:
                    blank = np.full(column.shape[1:], column.fillvalue)
                    column[self._n_rows :] = np.array([row.get(name, blank) for row in rows])
                column.flush()
        self._n_rows += len(rows)
        self._pending, self._flushed = [], time.monotonic()

    @property
    def _size(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    @contextmanager
    def _writing(self, n_bytes: int) -> Iterator[None]:
        with files.writing(self._path):
            # HDF5 recovers badly from a failed write, so see a full disk coming.
            usage = shutil.disk_usage(self._path.parent)
            if usage.total and usage.free < n_bytes + _SPARE_BYTES:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            largest_file, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
            if 0 <= largest_file < self._size + n_bytes + _SPARE_BYTES:
                raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
            try:
                yield
            except RuntimeError as error:
                raise OSError(str(error)) from None

    def _rebuild(self, samples: Mapping[str, np.ndarray]) -> None:
        """Replace the file by one with the same rows, and a dataset for each of the samples."""
        if self._file is not None:
            self._file.close()
        with self._writing(self._size if self._n_rows else 0):
            partial = files.partial_path(self._path)
            partial.unlink(missing_ok=True)
            # The folder's lock keeps other writers out, also where files cannot be locked.
            new = h5py.File(partial, "w", libver=("v110", "v110"), locking=False)
            new.attrs.update(self._metadata)
            if self._n_rows:
                with reading(self._path) as old:
                    for name, column in old.items():
                        fits = name not in samples or _fits(samples[name], column)
                        label = name if fits else f"{name}_until_row_{self._n_rows}"
                        _copy(
                            column,
                            _create(new, label, column.shape[1:], column.dtype, self._n_rows),
                        )
            for name, sample in samples.items():
                if name not in new:
                    _create(new, name, sample.shape, sample.dtype, self._n_rows)
            new.swmr_mode = True
            new.flush()
            files.publish(self._path)
        self._file, self._columns = new, dict(new)


def _fits(sample: np.ndarray, column: h5py.Dataset) -> bool:
    if column is None or column.shape[1:] != sample.shape:
        return False
    return bool(np.can_cast(sample.dtype, column.dtype))


def _create(
    file: h5py.File, name: str, shape: tuple[int, ...], dtype: np.dtype, n_rows: int
) -> h5py.Dataset:
    chunk_rows = max(1, _CHUNK_BYTES // (dtype.itemsize * math.prod(shape)))
    return file.create_dataset(
        name,
        (n_rows, *shape),
        dtype,
        maxshape=(None, *shape),
        chunks=(chunk_rows, *shape),
        fillvalue=np.array(math.nan if dtype.kind in "fc" else 0, dtype),
    )


def _blocks(column: h5py.Dataset, n_rows: int) -> Iterator[slice]:
    size = max(1, _COPY_BYTES // (column.dtype.itemsize * math.prod(column.shape[1:])))
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))


def _copy(source: h5py.Dataset, target: h5py.Dataset) -> None:
    for block in _blocks(source, min(len(source), len(target))):
        target[block] = source[block]


def _count_rows(path: Path, last_step: int) -> int:
    """Return how many rows there are up to this step, or 0 unless all can be read."""
    try:
        with reading(path) as file:
            n_rows = filled_rows(file, last_step)
            for column in file.values():
                for block in _blocks(column, n_rows):
                    column[block]
            return n_rows
    except HDF5_ERRORS:
        return 0
