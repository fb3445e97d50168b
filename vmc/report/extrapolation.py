"""The energy at zero variance, from several states of one system. It is not variational."""

from typing import NamedTuple

import numpy as np

from vmc.report.runs import Run


class Line(NamedTuple):
    """A fit of energy against variance."""

    points: np.ndarray
    """Variance, energy and error, [n, 3]."""
    intercept: float
    error: float
    slope: float


def fit(points: np.ndarray) -> Line | None:
    """Fit a line by weighted least squares, unless the variances are too alike to span one."""
    variances, energies, errors = points.T
    if len(points) < 2 or not variances.max() > 1.2 * variances.min():
        return None
    # An exact sum has no error, and then all points count alike.
    scales = errors if errors.all() else np.ones(len(points))
    design = np.column_stack([np.ones(len(points)), variances])
    solver = np.linalg.pinv(design / scales[:, None]) / scales
    intercept, slope = solver @ energies
    error = float(np.linalg.norm(solver[0] * errors))
    if len(points) > 2:
        # Points that scatter more than their errors show how little the line holds.
        misfit = np.sum(((energies - design @ [intercept, slope]) / scales) ** 2) / (
            len(points) - 2
        )
        error = max(error, float(np.linalg.norm(solver[0] * scales) * np.sqrt(misfit)))
    return Line(points, float(intercept), error, float(slope))


def zero_variance(runs: list[Run]) -> Line | None:
    """Return the line through the finished runs, if they are ground states of one system."""
    done = [run for run in runs if run.result and "cost" not in run.result]
    if len(done) < 2 or any(run.config["system"] != done[0].config["system"] for run in done):
        return None
    keys = "variance", "mean", "error"
    points = np.array([[run.result["energy"][key] for key in keys] for run in done], float)
    return fit(points[np.isfinite(points).all(axis=1)])
