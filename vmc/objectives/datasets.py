"""Data to fit, in HDF5 or npz files. Rank 0 reads the rows, and deals them out."""

import functools
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import jax
import numpy as np

from vmc.errors import InputError
from vmc.io.history import HDF5_ERRORS
from vmc.objectives.examples import Examples, checked_configurations, refuse_rows
from vmc.parallel import host_arrays
from vmc.parallel.shard import Shard
from vmc.parallel.world import World
from vmc.spaces.base import Space

MAX_ROWS = 2**28
MOST_BYTES_IN_MEMORY = 2**28
_ROWS_IN_A_BLOCK = 2**14
_LABELS = ("log_amplitudes", "amplitudes")


Columns = Mapping[str, Any]
"""The datasets of an HDF5 file, or arrays in their place."""


def _n_rows(columns: Columns, name: str) -> int:
    if "configurations" not in columns or sum(key in columns for key in _LABELS) != 1:
        raise InputError(
            f"{name} needs the dataset 'configurations', and either 'log_amplitudes' or "
            f"'amplitudes', but it has {', '.join(map(repr, columns)) or 'none'}."
        )
    n_rows = (*np.shape(columns["configurations"]), 0)[0]
    if not 0 < n_rows <= MAX_ROWS:
        raise InputError(f"{name}, dataset 'configurations': it needs from 1 to {MAX_ROWS:,} rows.")
    for key in (key for key in (*_LABELS, "phases", "weights") if key in columns):
        shape, kinds = np.shape(columns[key]), "iufc" if key in _LABELS else "iuf"
        if (
            shape not in ((n_rows,), (n_rows, 1))
            or np.asarray(columns[key][:1]).dtype.kind not in kinds
        ):
            raise InputError(
                f"{name}, dataset '{key}': wrong shape or type, {list(shape)}. It needs one number "
                f"for each of the {n_rows:,} configurations."
            )
    return n_rows


def _examples(columns: Columns, rows: np.ndarray | slice, space: Space, name: str) -> Examples:
    first = getattr(rows, "start", 0)

    def column(key: str, default: float) -> np.ndarray:
        values = np.ravel(columns[key][rows]) if key in columns else np.full(len(x), default)
        refuse_rows(
            ~np.isfinite(values), f"{name}, dataset '{key}'", first, "it is NaN or infinite"
        )
        return values.astype(np.result_type(values, float))

    where = f"{name}, dataset 'configurations'"
    x = checked_configurations(columns["configurations"][rows], space, where, first)
    amplitudes, weights = column("amplitudes", 1), column("weights", 1)
    refuse_rows(amplitudes == 0, f"{name}, dataset 'amplitudes'", first, "0 has no logarithm")
    refuse_rows(weights <= 0, f"{name}, dataset 'weights'", first, "a weight must be above 0")
    logs = np.log(amplitudes + 0j) + column("log_amplitudes", 0) + 1j * column("phases", 0)
    return Examples(x, logs, weights)


class Dataset:
    """A file whose rows may grow in number, or arrays by the names of its datasets."""

    def __init__(self, source: Path | Columns, space: Space, ranks: World) -> None:
        self._source, self._space, self._ranks = source, space, ranks
        self._name = str(source) if isinstance(source, Path) else "The data"
        self._n_checked = 0
        self._in_memory: list[Examples] | None = []

    def refresh(self) -> int:
        """Check the rows that are new, and return the number of all."""
        return self._ranks.from_root(self._refresh)

    def rows(self, indices: np.ndarray) -> Examples:
        return Examples(*host_arrays.from_root(self._ranks, lambda: self._read(indices)))

    def shard(self, indices: np.ndarray, size: int) -> Examples:
        ranks, found = self._ranks, list[Examples]()
        ranks.from_root(lambda: found.append(self._read(indices)))
        mine = Shard(size, ranks.rank, ranks.size)
        x, labels, weights = (
            host_arrays.scattered(ranks, column, mine.size)
            for column in (found[0] if found else self._no_rows)
        )
        return Examples(x, labels, weights * (mine.is_real & (mine.indices < len(indices))))

    @functools.cached_property
    def _no_rows(self) -> Examples:
        walker = jax.eval_shape(self._space.random_state, jax.random.key(0))
        x = np.empty((0, *walker.shape), walker.dtype)
        return Examples(x, np.empty(0, complex), np.empty(0))

    def _read(self, indices: np.ndarray) -> Examples:
        if indices[-1] >= self._n_checked:
            raise InputError(f"{self._name} has lost rows. Data may only be added.")
        if self._in_memory:
            return self._in_memory[0].take(indices)
        with self._opened() as columns:
            return _examples(columns, indices, self._space, self._name)

    def _refresh(self) -> int:
        with self._opened() as columns:
            if (n_rows := _n_rows(columns, self._name)) < self._n_checked:
                raise InputError(f"{self._name} has lost rows. Data may only be added.")
            fits = n_rows * 8 * (self._space.size + 3) <= MOST_BYTES_IN_MEMORY
            # Only HDF5 can be read in parts.
            if not fits and isinstance(columns, h5py.File):
                self._in_memory = None
            for start in range(self._n_checked, n_rows, _ROWS_IN_A_BLOCK):
                rows = slice(start, start + _ROWS_IN_A_BLOCK)
                block = _examples(columns, rows, self._space, self._name)
                if self._in_memory is not None:
                    self._in_memory.append(block)
        if self._in_memory and len(self._in_memory) > 1:
            self._in_memory = [Examples(*map(np.concatenate, zip(*self._in_memory, strict=True)))]
        self._n_checked = n_rows
        return n_rows

    @contextmanager
    def _opened(self) -> Iterator[Columns]:
        if not isinstance(path := self._source, Path):
            yield path
            return
        try:
            if h5py.is_hdf5(path):
                with h5py.File(path, locking=False) as file:
                    yield file
            else:
                with path.open("rb") as stream:
                    arrays = dict(np.lib.npyio.NpzFile(stream, allow_pickle=False))
                yield arrays
        except InputError:
            raise
        except (*HDF5_ERRORS, zipfile.BadZipFile) as error:
            raise InputError(f"{path} cannot be read as HDF5 or npz: {error}.") from None
