"""The energy at zero variance, from several states of one system. It is not variational."""

import math
from typing import NamedTuple

import numpy as np

from vmc.cli.report.targets import what_differs
from vmc.cli.runs import StoredRun
from vmc.io.text import Json
from vmc.job.output.result import Verdict

_LEAST_RATIO_OF_VARIANCES = 1.2
_SIGNIFICANT = 3
"""Standard errors."""
_WORDS_OF_BAD_SAMPLES = ("frozen", "not mixed", "collapsed")
_REWEIGHTINGS = 8


class Line(NamedTuple):
    """A fit of energies against their variances, or against any other places."""

    points: np.ndarray
    """Place, energy and error, [n, 3]."""
    intercept: float
    error: float
    slope: float


class Extrapolation(NamedTuple):
    """A line if the runs allow one, and what a reader must be told."""

    line: Line | None
    notes: list[str]


def fit(points: np.ndarray, variance_errors: np.ndarray | float = 0.0) -> Line | None:
    """Fit a line to points with errors on both axes, unless the variances are too alike."""
    variance_errors = np.broadcast_to(variance_errors, len(points))
    if len(points) < 2 or not _span_a_line(points[:, 0], variance_errors):
        return None
    return straight_line(points, variance_errors)


def straight_line(points: np.ndarray, place_errors: np.ndarray | float = 0.0) -> Line:
    """Fit a line to points (place, energy, error)."""
    places, energies, errors = points.T
    design, slope = np.column_stack([np.ones(len(points)), places]), 0.0
    for _ in range(_REWEIGHTINGS):
        # An error of the place takes a point off the line as one of slope times it in energy.
        total_errors = np.hypot(errors, slope * place_errors)
        # An exact sum has no error, and then all points count alike.
        scales = total_errors if total_errors.all() else np.ones(len(points))
        solver = np.linalg.pinv(design / scales[:, None]) / scales
        intercept, slope = solver @ energies
    error = float(np.linalg.norm(solver[0] * total_errors))
    if len(points) > 2:
        # Points that scatter more than their errors show how little the line holds.
        residuals = (energies - design @ [intercept, slope]) / scales
        misfit = np.sum(residuals**2) / (len(points) - 2)
        error = max(error, float(np.linalg.norm(solver[0] * scales) * np.sqrt(misfit)))
    return Line(points, float(intercept), error, float(slope))


def _span_a_line(variances: np.ndarray, errors: np.ndarray) -> bool:
    low, high = variances.argmin(), variances.argmax()
    is_resolved = np.ptp(variances) > _SIGNIFICANT * math.hypot(errors[low], errors[high])
    return bool(is_resolved and variances[high] > _LEAST_RATIO_OF_VARIANCES * variances[low])


def zero_variance(runs: list[StoredRun]) -> Extrapolation:
    """Return the line through the finished runs, if they all approach one state."""
    done = [run for run in runs if run.result and not run.result.keys() & {"cost", "evolution"}]
    if len(done) < 2:
        return Extrapolation(None, [])
    if difference := what_differs([run.folder for run in done]):
        return Extrapolation(None, [_no_line(f"the runs differ in {difference}")])
    sound = [run for run in done if _has_sound_samples(run)]
    notes = [
        f"{run.name} is left out of the line: its state collapsed, or its chains did not mix."
        for run in done
        if not _has_sound_samples(run)
    ]
    if len(sound) < 2:
        return Extrapolation(None, notes)
    keys = "variance", "mean", "error"
    points = np.array([[run.result["energy"][key] for key in keys] for run in sound], float)
    line = fit(points, np.array([_variance_error(run.result) for run in sound]))
    if line is None:
        return Extrapolation(None, [*notes, _no_line("the variances are too alike")])
    if line.slope <= 0:
        return Extrapolation(None, [*notes, _no_line("the energy does not fall with the variance")])
    return Extrapolation(line, notes)


def _no_line(reason: str) -> str:
    return f"No line of energy against variance is fitted: {reason}."


def _has_sound_samples(run: StoredRun) -> bool:
    """Stuck chains miss much of the variance, so their point would pull the line's end to it."""
    result = run.result
    is_finite = all(result["energy"][key] is not None for key in ("variance", "mean", "error"))
    # A scan lists the warnings of all its points, and has the energy of the last.
    warnings = " ".join(Verdict.of(result.get("scan", [result])[-1]).warnings)
    return is_finite and not any(words in warnings for words in _WORDS_OF_BAD_SAMPLES)


def _variance_error(result: dict[str, Json]) -> float:
    """Return the variance's error: as measured, or else as for normal local energies."""
    if result.get("variance_error") is not None:
        return result["variance_error"]
    return math.sqrt(2 * result["energy"]["variance"]) * result["energy"]["error"]
