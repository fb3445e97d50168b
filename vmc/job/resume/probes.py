"""psi and H psi at a few walkers. They show that a user's code has changed since a checkpoint."""

import functools

import jax
import numpy as np
from jax import Array

from vmc.io.trees import Arrays, named_arrays
from vmc.operators.base import Operator
from vmc.wavefunction.psi import Wavefunction

_N_PROBES = 32
TOLERANCES = {"double": 1e-8, "mixed": 1e-3, "half": 1e-3}
"""A run in half precision is probed in float32."""


class Probe:
    """Evaluates psi and H psi for one operator H, and compares them with a checkpoint's."""

    def __init__(self, operator: Operator) -> None:
        self._evaluate = jax.jit(functools.partial(_log_psi_and_local_values, operator))

    def arrays(self, psi: Wavefunction, walkers: np.ndarray) -> dict[str, np.ndarray]:
        """Return what a checkpoint keeps, for walkers [n, sites] of one system."""
        x = walkers[np.arange(_N_PROBES) * len(walkers) // _N_PROBES]
        return named_arrays({"walkers": x, **self._values_at(psi, x)}, "probe")

    def changed(self, psi: Wavefunction, stored: Arrays, tolerance: float) -> str | None:
        """Return "psi" or "h_psi" if that differs from what is stored."""
        if "probe/walkers" not in stored:
            return None
        for name, values in self._values_at(psi, stored["probe/walkers"]).items():
            before = stored[f"probe/{name}"]
            if np.abs(values - before).max() > tolerance * np.abs(before).max():
                return name
        return None

    def _values_at(self, psi: Wavefunction, x: np.ndarray) -> dict[str, np.ndarray]:
        # Unlike logarithms and ratios, these are not ruled by rounding near a node.
        log_psi, local_values = jax.device_get(self._evaluate(psi.state(0), x))
        with np.errstate(all="ignore"):
            amplitudes = np.exp(log_psi - log_psi.real.max())
            values = {"psi": amplitudes, "h_psi": amplitudes * local_values}
        return {name: np.where(np.isfinite(each), each, 0) for name, each in values.items()}


def _log_psi_and_local_values(
    operator: Operator, psi: Wavefunction, x: Array
) -> tuple[Array, Array]:
    # Without kernels, so that a host can check a run for a card that it lacks.
    return psi.log_model(x), operator.local_values(psi.with_kernels("general"), x)
