"""Reads metrics.h5, even while a job writes it."""

from pathlib import Path

import h5py
import numpy as np

_BULKY = ("local_energies", "weights", "walkers", "parameters")


def read_history(path: Path, last_step: float = np.inf) -> dict[str, np.ndarray]:
    """Return the small datasets up to a step, all of one length; none if the file is unreadable."""
    try:
        with h5py.File(path, swmr=True) as file:
            steps = file["step"][:]
            # The last rows may have been made and not yet filled.
            n_rows = int(np.cumprod((steps > 0) & (steps <= last_step)).sum())
            small = (name for name in file if not name.startswith(_BULKY))
            found = {name: file[name][:n_rows] for name in small}
    except (OSError, RuntimeError, KeyError, ValueError):
        return {}
    return {name: rows for name, rows in found.items() if len(rows) == n_rows > 0}
