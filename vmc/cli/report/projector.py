"""The plots of a projector: its energy in imaginary time, and against its time step."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from vmc.cli.report.axes import Plot, add_legend, as_plot, colour, new_axes
from vmc.io.text import Json


def projector_plots(result: dict[str, Json]) -> Iterator[Plot]:
    """Yield those of one run, if it has a projector."""
    if not (section := result.get("projector")):
        return
    axes, populations = new_axes("Imaginary time", "Energy"), section["populations"]
    for index, each in enumerate(populations):
        label = f"time step {each['time_step']:g}"
        axes.plot(each["times"], each["energies"], color=colour(index), linewidth=0.8, label=label)
    axes.axvspan(0, max(each["transient"] for each in populations), color="grey", alpha=0.15)
    axes.axhline(result["energy"]["mean"], color="grey", linestyle="--", linewidth=1)
    axes.axhline(section["energy"]["mean"], color="black", linewidth=1)
    add_legend(axes, len(populations))
    yield as_plot("Projector; the trained state dashed, the transient shaded", axes)
    if len(populations) > 1:
        yield as_plot("Extrapolation to the time step 0", _by_time_step(section))


def _by_time_step(section: dict[str, Json]) -> Axes:
    axes, found = new_axes("Time step", "Energy"), section["energy"]
    points = [(each["time_step"], *each["energy"].values()) for each in section["populations"]]
    steps, means, errors = np.array(points, float).T
    ends = np.array([0, steps.max()])
    axes.plot(ends, np.polyval(np.polyfit(steps, means, 1), ends), "--", color="grey", linewidth=1)
    axes.errorbar(steps, means, errors, fmt="o", color=colour(0))
    axes.errorbar(0, found["mean"], found["error"], fmt="s", color="black")
    return axes
