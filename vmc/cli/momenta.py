"""A stored result's momenta: its sector's, and the entries of its observables at a chosen one."""

import numpy as np

from vmc.io.text import Json
from vmc.systems.zone import Zone

PEAK = "peak"


def zone_of(geometry: dict[str, Json]) -> Zone:
    """Return the Brillouin zone of a result's lattice."""
    return Zone(np.array(geometry["vectors"]))


def cartesian(geometry: dict[str, Json], momentum: list[int]) -> np.ndarray:
    """Return the momentum of whole numbers, as in `model.momentum`."""
    size = np.array(geometry["size"])
    periods = np.diag(size) if size.ndim == 1 else size
    return np.linalg.solve(periods, momentum) @ zone_of(geometry).reciprocal


def named(geometry: dict[str, Json], momentum: list[int]) -> str:
    """Return such a momentum folded into the first zone, by its name if it has one."""
    zone = zone_of(geometry)
    return zone.name_of(zone.folded(cartesian(geometry, momentum)))


def _are_alike(geometry: dict[str, Json], q: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Two momenta are the same to a structure factor if their waves agree on all sites."""
    positions = np.array(geometry["positions"])
    phases = np.exp(1j * (others - q) @ (positions - positions[0]).T)
    return np.abs(phases.mean(axis=1)) > 1 - 1e-3


def centred(geometry: dict[str, Json], q: np.ndarray) -> np.ndarray:
    """Return the shortest momenta at which a structure factor is that at q, [n, dimensions]."""
    zone = zone_of(geometry)
    images = zone.folded(q) + zone.around(4)
    alike = images[_are_alike(geometry, q, images)]
    return zone.shortest(alike) if len(alike) else q[None]


def name_of(geometry: dict[str, Json], q: list[float]) -> str:
    """Return the name of a structure factor's momentum."""
    return zone_of(geometry).name_of(centred(geometry, np.array(q))[0])


def place_of(text: str, entry: dict[str, Json], geometry: dict[str, Json]) -> int | None:
    """Return where a name, some components or the peak stand in an observable over momenta."""
    if text.strip().lower() == PEAK:
        return int(np.nan_to_num(np.array(entry["mean"], float), nan=-np.inf).round(12).argmax())
    is_alike = _are_alike(geometry, zone_of(geometry).read(text), np.array(entry["q"]))
    return int(is_alike.argmax()) if is_alike.any() else None
