"""Drawings on the lattice and in its Brillouin zone."""

import itertools
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import MaxNLocator

from vmc.cli import momenta
from vmc.cli.report.axes import Plot, as_plot, colour, new_axes, plain
from vmc.io.text import Json

_MOST_NUMBERED_SITES, _MOST_TERMS_IN_A_PLOT = 64, 6
# The title of each observable, and the symbol on its scale.
_OF_PAIRS = {
    "correlations": ("Correlations", r"$\langle\sigma_i\cdot\sigma_j\rangle$"),
    "connected_density_correlations": (
        "Connected density correlations",
        r"$\langle n_i n_j\rangle_c$",
    ),
}
_OF_MOMENTA = {
    "structure_factor": ("Structure factor", "$S(q)$"),
    "structure_factor_zz": ("Structure factor along z", "$S_{zz}(q)$"),
    "structure_factor_xy": ("Structure factor in the plane", "$S_{xy}(q)$"),
    "density_structure_factor": ("Density structure factor", "$N(q)$"),
    "momentum_distribution": ("Momentum distribution", "$n(q)$"),
}


class _Drawing:
    """A lattice's sites on a page. A third dimension is drawn at a slant."""

    def __init__(self, geometry: dict[str, Json]) -> None:
        self._positions = np.array(geometry["positions"])
        n_dimensions = self._positions.shape[1]
        periods = np.reshape(geometry["periods"], (-1, n_dimensions))
        counts = sorted(itertools.product((0, 1, -1), repeat=len(periods)), key=np.count_nonzero)
        self._shifts = np.reshape(counts, (len(counts), -1)) @ periods
        self._page = np.array([[1, 0], [0, 1], [0.35, 0.25]])[:n_dimensions]
        self.sites = self._positions @ self._page
        self.x, self.y = self.sites.T
        self.dot = min(120, 3000 / len(self.sites))

    def paths(self, rows: np.ndarray) -> np.ndarray:
        """Return lines [rows, sites, 2] that take the shortest way, also across a boundary."""
        ways = np.diff(self._positions[rows], axis=1)[:, :, None] + self._shifts
        nearest = np.linalg.norm(ways, axis=3).round(6).argmin(axis=2)
        steps = np.take_along_axis(ways, nearest[:, :, None, None], axis=2)[:, :, 0]
        return np.concatenate([self._positions[rows[:, :1]], steps], axis=1).cumsum(1) @ self._page

    def axes(self) -> Axes:
        """Return new axes without a frame."""
        axes = new_axes("", "")
        axes.set_aspect("equal", adjustable="datalim")
        axes.set_axis_off()
        axes.margins(0.08)
        return axes


def lattice_plots(geometry: dict[str, Json] | None, title: str = "") -> Iterator[Plot]:
    """Yield the sites with the bonds of each term. Terms on the same bonds are drawn once."""
    if not geometry or "positions" not in geometry:
        return
    drawing, labels = _Drawing(geometry), dict[str, list[str]]()
    rows = {repr(term["sites"]): np.array(term["sites"]) for term in geometry["terms"]}
    for term in geometry["terms"]:
        labels.setdefault(repr(term["sites"]), []).append(plain(term["term"][:44]))
    keys = [*rows]
    for first in range(0, max(len(keys), 1), _MOST_TERMS_IN_A_PLOT):
        axes, shown = drawing.axes(), keys[first : first + _MOST_TERMS_IN_A_PLOT]
        # Wide lines go below, so that terms which share some bonds all show.
        for index, key in enumerate(sorted(shown, key=lambda key: -len(rows[key]))):
            width = (
                drawing.dot**0.5 / 1.6 * 0.4 ** sum(len(rows[k]) > len(rows[key]) for k in shown)
            )
            style = {
                "color": colour(index),
                "linewidth": width,
                "label": "\n".join(labels[key][:3]),
            }
            axes.add_collection(LineCollection([*drawing.paths(rows[key])], **style))
        axes.scatter(drawing.x, drawing.y, s=drawing.dot, c="white", edgecolors="black", zorder=3)
        if len(drawing.sites) <= _MOST_NUMBERED_SITES:
            for number, (x, y) in enumerate(drawing.sites):
                axes.text(x, y, str(number), size=drawing.dot**0.5 * 0.6, ha="center", va="center")
        if shown:
            axes.legend(
                loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="x-small"
            )
        yield as_plot(f"Lattice and terms{title}", axes)


def observable_maps(result: dict[str, Json], title: str = "") -> Iterator[Plot]:
    """Yield a map of each observable over sites, bonds or momenta."""
    entries, geometry = result.get("observables", {}), result.get("geometry", {})
    drawing = _Drawing(geometry) if "positions" in geometry else None
    # A user's operator may have the name of a built-in observable that is not measured.
    entries = {name: entry for name, entry in entries.items() if isinstance(entry["mean"], list)}
    for name in (name for name in _OF_PAIRS if name in entries):
        matrix, (noun, symbol) = np.array(entries[name]["mean"], float), _OF_PAIRS[name]
        np.fill_diagonal(matrix, np.nan)
        axes = _around_a_site(drawing, matrix, symbol) if drawing else _matrix(matrix, symbol)
        yield as_plot(noun + title, axes)
    if drawing and (entry := entries.get("dimer_correlations")):
        yield as_plot(f"Dimer correlations{title}", _around_a_bond(drawing, entry))
    if entry := entries.get("pairing_by_distance"):
        yield as_plot(f"Pairing{title}", _by_distance(entry))
    for name in (name for name in _OF_MOMENTA if name in entries):
        noun, symbol = _OF_MOMENTA[name]
        yield as_plot(
            noun + title, _over_momenta(entries[name], geometry if drawing else {}, symbol)
        )


def _scale(values: np.ndarray) -> dict[str, Json]:
    return {"cmap": "RdBu_r", "norm": CenteredNorm(halfrange=np.nanmax(abs(values), initial=1e-9))}


def _matrix(matrix: np.ndarray, symbol: str) -> Axes:
    axes = new_axes("Site j", "Site i")
    axes.figure.colorbar(axes.imshow(matrix, interpolation="none", **_scale(matrix)), label=symbol)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
    return axes


def _most_central(points: np.ndarray) -> int:
    return int(np.linalg.norm(points - points.mean(axis=0), axis=1).round(6).argmin())


def _around_a_site(drawing: _Drawing, matrix: np.ndarray, symbol: str) -> Axes:
    # A site without the operator has no correlations.
    having = np.flatnonzero(np.nan_to_num(matrix).any(axis=1) | ~np.nan_to_num(matrix).any())
    axes, site = drawing.axes(), having[_most_central(drawing.sites[having])]
    style: dict[str, Json] = {"s": 2.5 * drawing.dot, "edgecolors": "grey", "linewidths": 0.5}
    dots = axes.scatter(drawing.x, drawing.y, c=matrix[site], **style, **_scale(matrix[site]))
    axes.scatter(drawing.x[site], drawing.y[site], s=2.5 * drawing.dot, c="black", marker="*")
    axes.figure.colorbar(dots, label=f"{symbol}, for i = {site} at the star")
    return axes


def _around_a_bond(drawing: _Drawing, entry: dict[str, Json]) -> Axes:
    axes, bonds = drawing.axes(), np.array(entry["bonds"])
    lines, width = drawing.paths(bonds), drawing.dot**0.5 / 2
    bond = _most_central(lines.mean(axis=1))
    is_apart = ~np.isin(bonds, bonds[bond]).any(axis=1)
    values = np.array(entry["mean"][bond], float)[is_apart]
    coloured = LineCollection([*lines[is_apart]], array=values, linewidth=width, **_scale(values))
    axes.add_collection(coloured)
    axes.plot(*lines[bond].T, color="black", linewidth=width)
    axes.scatter(drawing.x, drawing.y, s=drawing.dot / 4, c="grey", zorder=3)
    axes.figure.colorbar(
        coloured, ax=axes, label=r"$\langle B_a B_b\rangle_c$, for the black bond a"
    )
    return axes


def _by_distance(entry: dict[str, Json]) -> Axes:
    axes = new_axes("Distance", r"$\langle\Delta_i^\dagger\Delta_j\rangle$")
    for index, (label, wave) in enumerate({"d wave": entry, "s wave": entry["s_wave"]}.items()):
        means, errors = (np.array(wave[key], float) for key in ("mean", "error"))
        axes.errorbar(entry["distance"], means, errors, fmt="o-", color=colour(index), label=label)
    axes.legend(frameon=False)
    return axes


def _over_momenta(entry: dict[str, Json], geometry: dict[str, Json], symbol: str) -> Axes:
    q, mean, error = (np.array(entry[key], float) for key in ("q", "mean", "error"))
    points = {}
    if geometry:
        images = [momenta.centred(geometry, each) for each in q]
        q, (mean, error) = np.vstack(images), np.repeat([mean, error], [*map(len, images)], axis=1)
        points = momenta.zone_of(geometry).points
    q = q / np.pi
    if q.shape[1] == 1:
        axes = new_axes(r"$q/\pi$", symbol)
        x, y, errors = (each[np.argsort(q[:, 0])] for each in (q[:, 0], mean, error))
        axes.errorbar(x, y, errors, fmt="o-", color=colour(0), linewidth=1)
        return axes
    axes = new_axes(r"$q_x/\pi$", r"$q_y/\pi$")
    if q.shape[1] == 3:
        height = q[np.nanargmax(mean), 2]
        in_plane, symbol = np.isclose(q[:, 2], height), rf"{symbol} at $q_z = {height:.3g}\,\pi$"
        q, mean = q[in_plane], mean[in_plane]
        points = {name: k for name, k in points.items() if np.isclose(k[2] / np.pi, height)}
    dots = axes.scatter(q[:, 0], q[:, 1], c=mean, s=min(500, 9000 / len(q)), cmap="viridis")
    for name, k in points.items():
        box = {"boxstyle": "round,pad=0.1", "color": "white", "alpha": 0.75}
        axes.text(
            k[0] / np.pi, k[1] / np.pi, name, ha="center", va="center", size="x-small", bbox=box
        )
    axes.set_aspect("equal", adjustable="datalim")
    # An equal aspect would cut into plain margins.
    axes.update_datalim(1.15 * q[:, :2])
    axes.figure.colorbar(dots, label=symbol)
    return axes
