"""What a steady state's results owe to a density matrix that is not quite steady.

An energy's error is of second order in that of the state, but these are of first order: rho is off
by about |L rho| over the slowest rate of relaxation, whatever the number of samples.
"""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from vmc.io.text import Json
from vmc.measure.final import Findings
from vmc.operators.terms import Terms


def size_of(operator: Terms) -> float:
    """Return a bound on how far the operator's mean can lie from that of its spectrum."""
    return float(sum(abs(weight) for string, weight in operator.strings.items() if string))


def sizes_of_observables(n_sites: int) -> dict[str, Json]:
    """Return the `size_of` each built-in observable, roughly."""
    pair = math.sqrt(3)
    return {f"magnetization_{axis}": 1.0 for axis in "xyz"} | {
        "correlations": pair * (1 - np.eye(n_sites)),
        "structure_factor": pair * (n_sites - 1),
        "structure_factor_zz": n_sites - 1,
        "structure_factor_xy": math.sqrt(2) * (n_sites - 1),
        "spin_squared": pair * n_sites * (n_sites - 1) / 4,
        "binder": 1.0,
        "correlation_ratio": 1.0,
    }


def with_bias(findings: Findings, slowest_rate: float, sizes: Mapping[str, Json]) -> Findings:
    """Return the findings with errors that hold the bias. `sizes` has the `energy` too."""
    assert findings.cost is not None
    (measured,) = findings.members
    residual = math.sqrt(max(findings.cost.mean.real, 0))
    distance = residual / slowest_rate if residual < slowest_rate else 1
    energy_error = math.hypot(measured.energy.error, distance * sizes["energy"])
    observables = {
        name: _widened(entry, distance * sizes[name])
        for name, entry in measured.observables.items()
    }
    energy = dataclasses.replace(measured.energy, error=energy_error)
    return findings._replace(members=[measured._replace(energy=energy, observables=observables)])


def _widened(entry: dict[str, Json], bias: float | np.ndarray) -> dict[str, Json]:
    errors = {"error": np.hypot(entry["error"], bias).tolist(), "sampling_error": entry["error"]}
    imaginary = {"imaginary": _widened(entry["imaginary"], bias)} if "imaginary" in entry else {}
    return entry | errors | imaginary
