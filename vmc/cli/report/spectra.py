"""The plots of spectra. They alone are broadened: a result holds poles and weights."""

import itertools
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from vmc.cli import momenta
from vmc.cli.report.axes import Plot, as_plot, colour, new_axes, plain
from vmc.io.text import Json

# The poles up to this share of the weight set the range, of which this share is their width.
_SHOWN_WEIGHT, _BROADENING = 0.97, 0.015


def spectrum_plots(result: dict[str, Json], title: str = "") -> Iterator[Plot]:
    """Yield a spectrum along the usual path through the zone, and the response to a kick."""
    if entries := result.get("spectrum"):
        places, shown, ticks = _along_the_path(entries, result["geometry"])
        if any(each["poles"]["mean"] for each in shown):
            axes = _intensity(places, shown)
            axes.set_xticks([*ticks], [*map(plain, ticks.values())])
            yield as_plot(
                f"Spectrum of {entries[0]['operator']}, with its lowest poles{title}", axes
            )
    if response := result.get("evolution", {}).get("response"):
        axes = new_axes(r"$\omega$", r"$S_K(\omega)$")
        omega, mean, error = (np.array(response[key], float) for key in ("omega", "mean", "error"))
        axes.fill_between(omega, mean - error, mean + error, color=colour(0), alpha=0.3)
        axes.plot(omega, mean, color=colour(0))
        yield as_plot(
            f"Response to the kick, broadened by {response['broadening']:.2g}{title}", axes
        )


def _along_the_path(
    entries: list[Json], geometry: dict[str, Json]
) -> tuple[np.ndarray, list[Json], dict[float, str]]:
    """Return the entries on the path with their places, and its ticks. Or else all, as listed."""
    zone, q = momenta.zone_of(geometry), np.array([each["q"] for each in entries])
    if len(zone.vectors) == 1:
        order = np.argsort(places := q @ zone.vectors[0] % (2 * np.pi))
        return places[order], [entries[k] for k in order], {0: "0", np.pi: "π", 2 * np.pi: "2π"}
    found, ticks, length = dict[float, Json](), {0.0: "".join(zone.path[:1])}, 0.0
    for first, last in itertools.pairwise(zone.path):
        start, way = zone.points[first], zone.points[last] - zone.points[first]
        images = q[:, None] + zone.around(2) - start
        shares = images @ way / (way @ way)
        is_on = (np.linalg.norm(images - shares[..., None] * way, axis=2) < 1e-2) & (
            abs(shares - 0.5) < 0.501
        )
        for k, image in np.argwhere(is_on):
            found.setdefault(round(length + shares[k, image] * np.linalg.norm(way), 2), entries[k])
        length += float(np.linalg.norm(way))
        ticks[length] = last
    if len({id(each) for each in found.values()}) < min(len(entries), 3):
        return np.arange(len(entries)), entries, {k: each["name"] for k, each in enumerate(entries)}
    return np.array(sorted(found)), [found[place] for place in sorted(found)], ticks


def _intensity(places: np.ndarray, entries: list[Json]) -> Axes:
    poles, weights = (
        [np.array(e[key]["mean"], float) for e in entries] for key in ("poles", "weights")
    )
    ends = [
        (p[0], p[np.argmax(w.cumsum() >= _SHOWN_WEIGHT * w.sum())])
        for p, w in zip(poles, weights, strict=True)
        if len(p)
    ]
    low, high = min(np.min(ends), 0), np.max(ends)
    margin = 0.1 * (high - low or 1)
    omega = np.linspace(low - margin * (low < 0), high + margin, 300)
    width = _BROADENING * np.ptp(omega)
    lorentzians = (width / np.pi / ((omega[:, None] - p) ** 2 + width**2) for p in poles)
    intensity = np.array([each @ w for each, w in zip(lorentzians, weights, strict=True)])
    axes, step = new_axes("Momentum", r"$\omega$"), min(np.diff(places), default=1.0)
    # Momenta that were not measured stay blank.
    gaps = np.diff(1.0 * places, prepend=-np.inf, append=np.inf)
    halves = np.where(gaps < 1.9 * step, gaps, step) / 2
    edges = np.column_stack([places - halves[:-1], places + halves[1:]]).ravel()
    columns = np.full((len(edges) - 1, len(omega) - 1), np.nan)
    columns[::2] = intensity[:, :-1]
    mesh = axes.pcolormesh(
        edges, omega, columns.T, cmap="magma_r", norm=PowerNorm(0.5), rasterized=True
    )
    axes.figure.colorbar(mesh, label=f"Intensity, broadened by {width:.2g}")
    for place, entry in zip(places, entries, strict=True):
        if entry["poles"]["mean"]:
            pole, error = entry["poles"]["mean"][0], entry["poles"]["error"][0]
            fill = "white" if entry["faults"] else colour(5)
            axes.errorbar(
                place, pole, error, fmt="o", color="black", markerfacecolor=fill, markersize=5
            )
    return axes
