"""The plots of a scan: each result against the scanned value."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from vmc.cli.gaps import gaps
from vmc.cli.report.axes import Plot, add_legend, as_plot, colour, new_axes, plain
from vmc.cli.report.maps import lattice_plots, observable_maps
from vmc.cli.report.spectra import spectrum_plots
from vmc.cli.runs import StoredRun, as_text, points_of, scanned_keys
from vmc.io.text import Json

_SIZE_KEYS = ("size", "supercell", "n_sites")
_MOST_MAPS, _LINKED = 12, "scan.points"


class Point(NamedTuple):
    """A run of a scan, with its values of the scanned keys."""

    settings: dict[str, Json]
    run: StoredRun

    def label(self, without: str) -> str:
        """Return its values of all keys but one."""
        others = (
            v if k == _LINKED else f"{k.rpartition('.')[2]} = {as_text(v)}"
            for k, v in self.settings.items()
            if k != without
        )
        return ", ".join(others)

    def joined(self, linked: list[str]) -> "Point":
        """Return the point with keys that vary together as one setting, in words."""
        label = self._replace(settings={key: self.settings[key] for key in linked}).label("")
        others = {key: value for key, value in self.settings.items() if key not in linked}
        return self._replace(settings={_LINKED: label} | others)


def finished_points(run: StoredRun) -> list[Point]:
    """Return the points of a scan that have the result which it asks for."""

    def value(tables: Json, key: str) -> Json:
        for name in key.split("."):
            tables = tables.get(name) if isinstance(tables, dict) else None
        return tables

    if not (keys := scanned_keys(run)):
        return []
    finished = (each for each in points_of(run) if each.result and not each.is_cut_short)
    points = [Point({key: value(each.config, key) for key in keys}, each) for each in finished]
    linked = [*dict.fromkeys(key for each in run.config["scan"].get("points", ()) for key in each)]
    if size := next((key for key in linked if key.endswith(_SIZE_KEYS)), None):
        # A key that only follows the size, as a filling does, tells no two curves apart.
        idle = {key for key in linked if key != size and not _varies(points, key, size)}
        return [
            p._replace(settings={k: p.settings[k] for k in keys if k not in idle}) for p in points
        ]
    return [each.joined(linked) for each in points] if len(linked) > 1 else points


def _varies(points: list[Point], key: str, fixed: str) -> bool:
    """Return whether a key has several values at some one value of another."""
    pairs = {(as_text(each.settings[fixed]), as_text(each.settings[key])) for each in points}
    return len(pairs) > len(dict(pairs))


def size_key(points: list[Point]) -> str | None:
    """Return the scanned key that sets the size, if the points differ in that."""
    has_sizes = len({point.run.result.get("size") for point in points} - {None}) > 1
    return next((key for key in points[0].settings if has_sizes and key.endswith(_SIZE_KEYS)), None)


def _places(points: list[Point], key: str) -> np.ndarray | None:
    """Return the entry of a key's values that varies most, if they are numbers."""
    try:
        values = np.array([p.settings[key] for p in points], float).reshape(len(points), -1)
    except (ValueError, TypeError):
        return None
    return values[:, np.ptp(values, axis=0).argmax()] if np.isfinite(values).all() else None


def _quantities(point: Point, by_site: bool) -> Iterator[tuple[str, int, float, float]]:
    """Yield the name, the state, the mean and the error of all that is one number."""
    result = point.run.result
    name, divisor = ("Energy of a site", result["size"]) if by_site else ("Energy", 1)
    for member in (each for each in result["members"] if not each["system"]):
        energy = member["energy"]
        yield name, member["state"], energy["mean"] / divisor, energy["error"] / divisor
    for name, entry in result["observables"].items():
        means, errors = (np.array(entry[key], float) for key in ("mean", "error"))
        if name == "density_structure_factor":
            name, means = f"Connected {name}", means - _of_an_even_density(point.run, entry)
        if "q" in entry and means.ndim:
            peak = np.nan_to_num(means, nan=-np.inf).argmax()
            yield f"{name} at its peak", 0, means[peak], errors[peak]
        elif name == "gaps" or not means.ndim:
            yield name, 0, means.flat[0], errors.flat[0]


def _of_an_even_density(run: StoredRun, structure_factor: dict[str, Json]) -> np.ndarray:
    """Return the part of N(q) that the mean density gives: the lattice's own peaks, as at q = 0."""
    from vmc.kinds.systems.lattices import CellLattice, RegularLattice

    table, momenta = run.config["system"]["lattice"], np.array(structure_factor["q"])
    lattice = (CellLattice if table["kind"] == "cell" else RegularLattice)(**table).lattice()
    at_zero = structure_factor["mean"][np.linalg.norm(momenta, axis=1).argmin()]
    return at_zero * np.abs(np.exp(1j * momenta @ lattice.positions.T).mean(axis=1)) ** 2


def study_plots(run: StoredRun) -> Iterator[Plot]:
    """Yield a plot for each quantity, with a curve for each value of the other keys."""
    if not (points := finished_points(run)):
        return
    of_size, keys = size_key(points), [*points[0].settings]
    numeric = [
        key for key in keys if key not in (of_size, "seed") and _places(points, key) is not None
    ]
    along = (numeric or [key for key in keys if key == _LINKED] or keys)[-1]
    names = [*dict.fromkeys(as_text(point.settings[along]) for point in points)]
    found = _places(points, along)
    places = [names.index(as_text(p.settings[along])) for p in points] if found is None else found
    curves: dict[str, dict[str, list]] = collections.defaultdict(dict)
    for point, place in zip(points, places, strict=True):
        for name, state, mean, error in _quantities(point, by_site=of_size is not None):
            label = ", ".join(filter(None, [point.label(along), f"state {state}" if state else ""]))
            curves[name].setdefault(label, []).append((place, mean, error))
    fmt = "o" if found is None or along == "seed" else "o-"
    for name, by_label in curves.items():
        axes = new_axes(plain(along), plain(name))
        for index, (label, rows) in enumerate(by_label.items()):
            x, y, errors = np.array(sorted(rows), float).T
            style: dict[str, Any] = {"color": colour(index), "linewidth": 1, "markersize": 4}
            axes.errorbar(x, y, errors, fmt=fmt, label=plain(label), **style)
        if found is None:
            axes.set_xticks(
                range(len(names)), [plain(each[-24:]).replace(", ", "\n") for each in names]
            )
            axes.tick_params("x", labelsize="small")
        add_legend(axes, len(by_label))
        yield as_plot(f"Scan: {name}", axes)
    yield from _gap_plots(points)


def _gap_plots(points: list[Point]) -> Iterator[Plot]:
    """Yield each gap between the points' sectors against the inverse size."""
    found = gaps([point.run for point in points])
    for name in dict.fromkeys(name for each in found for name in each):
        rows = [
            (1 / point.run.result["size"], each[name]["mean"], each[name]["error"])
            for point, each in zip(points, found, strict=True)
            if name in each
        ]
        axes = new_axes("1 / sites", name)
        x, y, errors = np.array(rows, float).T
        axes.errorbar(x, y, errors, fmt="o", color=colour(0), markersize=4)
        axes.set_xlim(left=0)
        yield as_plot(f"Scan: {name}", axes)


def point_maps(run: StoredRun) -> Iterator[Plot]:
    """Yield a drawing of each lattice, and the maps of the last points, which are often largest."""
    points = finished_points(run)
    by_size = {point.run.result.get("size"): point for point in reversed(points)}
    for point in reversed([*by_size.values()][:_MOST_MAPS]):
        yield from lattice_plots(point.run.result.get("geometry"), f": {point.label('')}")
    for point in points[-_MOST_MAPS:]:
        yield from observable_maps(point.run.result, f": {point.label('')}")
        yield from spectrum_plots(point.run.result, f": {point.label('')}")
