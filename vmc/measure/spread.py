"""How far results scatter over several states: those of a posterior, or of an ensemble of seeds."""

from collections.abc import Sequence

import numpy as np

from vmc.io.text import Json
from vmc.stats import Stats


def spreads(results: Sequence[tuple[Stats, dict[str, Json]]]) -> dict[str, Json]:
    """Return each result's mean, standard deviation, and what sampling adds to that."""
    tables = [observables | {"energy": vars(energy)} for energy, observables in results]

    def spread(name: str) -> dict[str, Json]:
        means = np.array([table[name]["mean"] for table in tables], float)
        errors = np.array([table[name]["error"] for table in tables], float)
        return {
            "mean": means.mean(axis=0).tolist(),
            "std": means.std(axis=0, ddof=1).tolist(),
            "sampling_error": np.sqrt((errors**2).mean(axis=0)).tolist(),
        }

    return {name: spread(name) for name in tables[0]}
