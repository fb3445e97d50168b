"""Reads metrics.h5, even while a job writes it."""

from pathlib import Path

import h5py
import numpy as np

_BULKY = ("local_energies", "weights", "walkers", "parameters")
HDF5_ERRORS = (OSError, RuntimeError, KeyError, ValueError)
"""What h5py raises for a file that it cannot make sense of."""


def filled_rows(file: h5py.File, last_step: float) -> int:
    """Return the number of rows up to a step. The last may have been made and not yet filled."""
    steps = file["step"][:]
    return int(np.cumprod((steps > 0) & (steps <= last_step)).sum())


def read_history(path: Path, last_step: float = np.inf) -> dict[str, np.ndarray]:
    """Return the small datasets up to a step, all of one length; none if the file is unreadable."""
    try:
        with h5py.File(path, swmr=True) as file:
            n_rows = filled_rows(file, last_step)
            small = (name for name in file if name.partition("_until_row_")[0] not in _BULKY)
            found = {name: file[name][:n_rows] for name in small}
    except HDF5_ERRORS:
        return {}
    return {name: rows for name, rows in found.items() if len(rows) == n_rows > 0}
