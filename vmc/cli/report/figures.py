"""The plots of runs: their steps, and their energies."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from vmc.cli.report.axes import Plot, as_plot, colour, new_axes, plain
from vmc.cli.report.extrapolation import Line
from vmc.cli.runs import StoredRun
from vmc.io.text import Json

_PHASES = {"sampling": "#4a5568", "local_energy": "#8795a8", "update": "#cbd5e0"}
_MOST_POINTS, _MOST_CURVES = 1000, 32


def _thinned(values: np.ndarray) -> np.ndarray:
    """Average neighbouring steps, so that a long run makes no large page."""
    width = -(-len(values) // _MOST_POINTS)
    starts, is_known = np.arange(0, len(values), width), np.isfinite(values)
    with np.errstate(invalid="ignore"):
        sums = np.add.reduceat(np.where(is_known, values, 0), starts)
        return sums / np.add.reduceat(is_known.astype(int), starts)


def _curves(runs: list[StoredRun], key: str, label: str, start: float = 0) -> Axes:
    axes = new_axes("Step", label)
    for index, run in enumerate(runs):
        if key in run.history:
            values = run.history.get(f"member_{key}", run.history[key]).real
            first = int(start * len(values))
            steps, values = (_thinned(a[first:]) for a in (run.history["step"], values))
            marker = "o" if len(steps) < 10 else None
            for curve in values.reshape(len(steps), -1).T[:_MOST_CURVES]:
                known = np.isfinite(curve)
                axes.plot(
                    steps[known], curve[known], color=colour(index), linewidth=1, marker=marker
                )
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return axes


def training_plots(runs: list[StoredRun]) -> Iterator[Plot]:
    """Yield the plots over the steps that these runs have numbers for."""
    runs = [run._replace(history=_of_training(run)) for run in runs]
    if any("energy" in run.history for run in runs):
        yield as_plot("Convergence", _curves(runs, "energy", "Energy"))
        axes = _curves(runs, "energy", "Energy", start=0.5)
        for index, run in enumerate(runs):
            members = run.result.get("members", ()) if "energy" in run.history else ()
            for member in members[:_MOST_CURVES]:
                axes.axhline(
                    member["energy"]["mean"], color=colour(index), linestyle="--", linewidth=1
                )
        yield as_plot("Second half; measured energy dashed", axes)
    for key, title in (
        ("scaled_energy", "Energy in units of each system's scale"),
        ("held_out_energy", "The same on held-out systems"),
        ("cost", "Cost"),
        ("loss", "Loss"),
        ("validation_loss", "Validation loss"),
        ("energy_variance", "Variance of the energy"),
    ):
        if any(key in run.history for run in runs):
            axes = _curves(runs, key, title)
            is_positive = any((run.history.get(key, np.zeros(1)) > 0).any() for run in runs)
            if is_positive and not key.endswith("energy"):
                axes.set_yscale("log")
            yield as_plot(title, axes)
    if any("acceptance" in run.history for run in runs):
        axes = _curves(runs, "acceptance", "Share of moves accepted")
        axes.set_ylim(0, 1.02)
        yield as_plot("Acceptance", axes)
    if any("update_seconds" in run.history for run in runs):
        yield as_plot("Time by phase", _phases(runs))


def _of_training(run: StoredRun) -> dict[str, np.ndarray]:
    """Return the history without what would mislead."""
    idle = set()
    if run.result.get("is_exact_sum") or "loss" in run.history:
        idle |= {"acceptance"}  # No chain has moved.
    if "scan" in run.config or "error_bound" in run.history:
        idle |= {"energy", "energy_variance"}  # These steps approach no one value.
    if "scaled_energy" in run.history:
        idle |= {"energy", "energy_variance"}  # Each step has other systems, of other sizes.
    return {key: values for key, values in run.history.items() if key not in idle}


def _phases(runs: list[StoredRun]) -> Axes:
    axes, left = new_axes("Milliseconds in a step (median)", "Run"), np.zeros(len(runs))
    numbers = np.arange(1, len(runs) + 1)
    for phase, shade in _PHASES.items():
        times = [1e3 * np.nanmedian(run.history.get(f"{phase}_seconds", 0)) for run in runs]
        axes.barh(numbers, times, 0.6, left=left, color=shade, label=phase.replace("_", " "))
        left += times
    axes.set(yticks=numbers, ylim=(len(runs) + 0.7, 0.3))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return axes


def extrapolation_plot(line: Line) -> Plot:
    """Return the energies against their variances."""
    axes, (variances, energies, errors) = new_axes("Variance", "Energy"), line.points.T
    ends = np.array([0, variances.max()])
    axes.plot(ends, line.intercept + line.slope * ends, "--", color="grey", linewidth=1)
    axes.errorbar(variances, energies, errors, fmt="o", color=colour(0))
    axes.errorbar(0, line.intercept, line.error, fmt="s", color="grey")
    return as_plot("Extrapolation to zero variance", axes)


def energy_plots(run: StoredRun) -> Iterator[Plot]:
    """Yield one run's energy curve, if it has several systems."""
    if systems := run.result.get("systems"):
        yield as_plot("Energy curve", _energy_curve(systems, run.result["members"]))


def _energy_curve(systems: list[dict[str, Json]], members: list[dict[str, Json]]) -> Axes:
    axes = new_axes(plain(systems[0]["axis"]), "Energy")
    for state in range(members[-1]["state"] + 1):
        points = sorted(
            (systems[m["system"]]["coordinate"], m["energy"]["mean"], m["energy"]["error"])
            for m in members
            if m["state"] == state
        )
        x, y, errors = np.array(points, float).T
        axes.errorbar(x, y, errors, fmt="o-", color=colour(state), linewidth=1)
    return axes
