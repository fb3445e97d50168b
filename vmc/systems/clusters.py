"""Where a cluster of sites lies when it is repeated from every cell of a lattice."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vmc.errors import InputError
from vmc.systems.lattices import Lattice
from vmc.systems.unit_cells import PRECISION


class Places(NamedTuple):
    """The sites that a term acts on."""

    rows: np.ndarray
    """[products, indices]"""
    weights: np.ndarray
    """The factor on each product."""
    turns: np.ndarray
    """The twist on the way from a row's first site to each. NaN if two shortest ways disagree."""


def repeated(lattice: Lattice, cluster: Sequence[Sequence[int]]) -> Places:
    """Return the copies that stay inside the open boundaries, or say what is wrong with it."""
    n_axes, n_places = len(lattice.size), len(lattice.cell.sites)
    # In a cell of one site, the place may be left out.
    sites = [[*site, 0] if len(site) == n_axes and n_places == 1 else site for site in cluster]
    if any(len(site) != n_axes + 1 or not 0 <= site[-1] < n_places for site in sites):
        raise InputError(
            f"each site of its cluster needs {n_axes} offset{'s' * (n_axes > 1)}, and then a "
            f"place in the cell from 0 to {n_places - 1}."
        )
    found = _copies(lattice, np.array(sites))
    if not len(found.rows):
        raise InputError(f"its cluster fits nowhere into the {lattice}.")
    if len(set(found.rows[0].tolist())) < len(set(map(tuple, sites))):
        raise InputError(
            f"its cluster wraps around the {lattice} and names a site twice. Enlarge the lattice."
        )
    return found


def _copies(lattice: Lattice, sites: np.ndarray) -> Places:
    torus, cells = lattice.torus, lattice.torus.points[:, None] + sites[:, :-1]
    is_inside = np.array(lattice.periodic) | ((cells >= 0) & (cells < lattice.size))
    cells = cells[is_inside.all(axis=(1, 2))]
    rows = len(lattice.cell.sites) * torus.index(cells) + sites[:, -1]
    ways = _positions(lattice, sites) - _positions(lattice, sites[:1])
    turns = lattice.turns(ways, lattice.positions[rows] - lattice.positions[rows[:, :1]])
    return Places(rows, np.ones(len(rows)), turns)


def _positions(lattice: Lattice, sites: np.ndarray) -> np.ndarray:
    return sites[..., :-1] @ lattice.cell.vectors + lattice.cell.sites[sites[..., -1]]


def all_ways_round(lattice: Lattice, order: int) -> tuple[Places, float]:
    """Return the bonds of an order of the endless lattice as they fall on this, and their length.

    A pair of sites occurs once for each way round the torus.
    """
    radius, margin = lattice.shortest_bond, PRECISION * lattice.shortest_bond
    while True:
        bonds, lengths = _bonds_within(lattice, radius := 1.5 * radius)
        distinct = np.unique(lengths)
        if len(ends := distinct[np.diff(distinct, append=radius) > margin]) >= order:
            break
    parts = [_copies(lattice, bond) for bond in bonds[np.searchsorted(ends, lengths) == order - 1]]
    found = Places(*map(np.concatenate, zip(*parts, strict=True)))
    if (found.rows[:, 0] == found.rows[:, 1]).any():
        raise InputError(
            f"with repeated_bonds, a bond of the order {order} leads around the {lattice} from a "
            "site to itself. Enlarge the lattice, or leave that axis open."
        )
    return found, float(ends[order - 1])


def _bonds_within(lattice: Lattice, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each bond as a cluster that leads in the positive direction, with its length."""
    cell, places = lattice.cell, range(len(lattice.cell.sites))
    across = radius + np.linalg.norm(np.ptp(cell.sites, axis=0))
    reach = (across * np.linalg.norm(np.linalg.pinv(cell.vectors), axis=0)).astype(int)
    reach = np.where(lattice.periodic, reach, np.minimum(reach, np.array(lattice.size) - 1))
    ends = itertools.product(*(range(-k, k + 1) for k in reach), places)
    bonds = np.array([[[0] * len(reach) + [first], end] for end in ends for first in places])
    ways = _positions(lattice, bonds[:, 1]) - _positions(lattice, bonds[:, 0])
    lengths, first_axis = np.linalg.norm(ways, axis=1), (np.abs(ways) > 1e-9).argmax(axis=1)
    is_kept = (ways[np.arange(len(ways)), first_axis] > 1e-9) & (lengths <= radius)
    return bonds[is_kept], lengths[is_kept]
