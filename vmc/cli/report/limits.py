"""The energy of a site on an infinite lattice, from the points of a scan that differ in size."""

import collections
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from vmc.cli.report.axes import Plot, add_legend, as_plot, colour, new_axes, plain
from vmc.cli.report.extrapolation import Line, straight_line
from vmc.cli.report.study import Point, finished_points, size_key
from vmc.cli.runs import StoredRun

_CHARGES = ("n_fermions", "n_particles", "n_up", "n_down", "total_sz")


class Limit(NamedTuple):
    """The fit to one series of sizes."""

    label: str
    line: Line
    power: int
    """The fit is linear in 1 / L to this power."""

    @property
    def with_a_gap(self) -> tuple[float, float]:
        """The limit and its error if the state has a gap, which a few sizes cannot rule out.

        A torus then converges faster than any power: to between its largest size and the fit.
        """
        line = self.line
        if self.power == 1:
            return line.intercept, line.error
        _, largest, error = line.points[line.points[:, 0].argmin()]
        return (largest + line.intercept) / 2, math.hypot((largest - line.intercept) / 2, error)


class Limits(NamedTuple):
    """The fits that a scan allows, and what was left out of them."""

    fits: list[Limit]
    notes: list[str]


def limits(run: StoredRun) -> Limits:
    """Fit each series of sizes that approaches one limit by one law."""
    points = [point for point in finished_points(run) if _is_a_level_of_a_lattice(point.run)]
    found = Limits([], [])
    if not points or (key := size_key(points)) is None:
        return found
    curves = collections.defaultdict(list)
    for point in points:
        if point.run.verdict.is_sound:
            curves[point.label(key)].append(point)
        else:
            found.notes.append(f"{point.run.name} is left out, because of its verdict.")
    for label, curve in curves.items():
        grows = np.ptp([_lengths(point) for point in curve], axis=0) > 0
        if not grows.any():
            continue
        for traits, series in _series_in(curve, grows):
            name = ", ".join(filter(None, [label, traits]))
            if len({point.run.result["size"] for point in series}) > 1:
                found.fits.append(_fit(name, series, grows))
            else:
                found.notes.append(f"{series[0].run.name} is left out: no other size has {traits}.")
    return found


def _is_a_level_of_a_lattice(run: StoredRun) -> bool:
    is_regular = "periodic" in run.config["system"].get("lattice", {})
    return is_regular and not run.result.keys() & {"evolution", "cost"}


def _lengths(point: Point) -> np.ndarray:
    """Return the cells along each axis. A tilted torus counts as the cube of its volume."""
    lattice = point.run.config["system"]["lattice"]
    if "size" in lattice:
        return np.array(lattice["size"], float)
    n_axes = len(lattice["supercell"])
    return np.full(n_axes, round(abs(np.linalg.det(lattice["supercell"]))) ** (1 / n_axes))


def _series_in(curve: list[Point], grows: np.ndarray) -> Iterator[tuple[str, list[Point]]]:
    """Yield the points that are alike in all but their size, with what sets them apart."""

    def traits(point: Point) -> list[str]:
        system, size = point.run.config["system"], point.run.result["size"]
        lengths = _lengths(point)[grows]
        found = [f"{k} / sites = {Fraction(system[k]) / size}" for k in _CHARGES if k in system]
        found.append("the shape " + ":".join(f"{each:.3g}" for each in lengths / lengths.min()))
        if "size" in system["lattice"]:
            # An odd length frustrates an alternating order, or leaves a spin unpaired.
            found.append(f"{' by '.join('odd' if n % 2 else 'even' for n in lengths)} lengths")
        return found

    common = set.intersection(*({*traits(point)} for point in curve))
    series = collections.defaultdict(list)
    for point in curve:
        series[", ".join(each for each in traits(point) if each not in common)].append(point)
    yield from series.items()


def _fit(label: str, series: list[Point], grows: np.ndarray) -> Limit:
    """An open boundary adds a term in 1 / L. Without one, gapless modes give 1 / L^(d + 1)."""
    periodic, n_axes = series[0].run.config["system"]["lattice"]["periodic"], int(grows.sum())
    power = n_axes + 1 if np.all(np.array(periodic) | ~grows) else 1

    def row(point: Point) -> list[float]:
        size, energy = point.run.result["size"], point.run.result["energy"]
        length = _lengths(point)[grows].prod() ** (1 / n_axes)
        return [length**-power, energy["mean"] / size, energy["error"] / size]

    line = straight_line(np.array([*map(row, series)]))
    error = math.hypot(line.error, _next_order(line))
    return Limit(label, line._replace(error=error), power)


def _next_order(line: Line) -> float:
    """Return how far a parabola moves the limit. Two sizes give only a bound: the line's own."""
    places, energies, _ = line.points.T
    if len(set(places)) < 3:
        return float(energies[places.argmin()]) - line.intercept
    return float(np.polynomial.Polynomial.fit(places, energies, 2)(0.0)) - line.intercept


def limits_plot(fits: list[Limit]) -> Plot:
    """Return the fits, each less its limit, so that they share a scale."""
    power = fits[0].power if len({fit.power for fit in fits}) == 1 else "p"
    axes = new_axes(f"$1 / L^{power}$", "Energy of a site, less its limit")
    for index, (label, line, _) in enumerate(fits):
        x, energies, errors = line.points.T
        axes.plot([0, x.max()], [0, line.slope * x.max()], "--", color=colour(index), linewidth=1)
        excess, name = energies - line.intercept, plain(label)
        axes.errorbar(x, excess, errors, fmt="o", color=colour(index), markersize=4, label=name)
    add_legend(axes, len(fits))
    return as_plot("Finite-size fit", axes)
