"""The states of a symmetry sector: one sum over the images of each configuration that has one."""

import numpy as np
from scipy.sparse import csr_array

from vmc.operators.matrices import hashes
from vmc.spaces.base import is_local
from vmc.systems.base import System
from vmc.systems.sectors import Sector


def sector_basis(system: System, sector: Sector, states: np.ndarray) -> csr_array:
    """Return orthonormal columns, [states, orbits]. The generators alone find the orbits."""
    order = np.argsort(keys := hashes(states))
    steps = []
    for g in sector.group.generators:
        images = order[np.searchsorted(keys[order], hashes(sector.group[[g]].images(states)[:, 0]))]
        signs = _fermion_signs(system, states, sector.group.permutations[g])
        steps.append((images, signs * np.conj(sector.characters[g])))
    # psi(x) = factor psi(image). Each state learns so its ratio to the first of its orbit.
    leaders, ratios, has_changed = np.arange(len(states)), np.ones(len(states), complex), True
    while has_changed:
        has_changed = False
        for images, factors in steps:
            if (is_lower := leaders[images] < leaders).any():
                ratios = np.where(is_lower, factors * ratios[images], ratios)
                leaders, has_changed = np.minimum(leaders, leaders[images]), True
    clashes = sum((abs(ratios - f * ratios[images]) > 1e-6 for images, f in steps), 0 * leaders)
    kept = np.flatnonzero(np.bincount(leaders, clashes, len(states))[leaders] == 0)
    _, columns, sizes = np.unique(leaders[kept], return_inverse=True, return_counts=True)
    entries = ratios[kept] / np.sqrt(sizes[columns])
    if system.gauge is not None and is_local(space := system.space):
        entries *= np.asarray(space.levels.factors(system.gauge, states[kept]))
    return csr_array((np.real_if_close(entries), (kept, columns)), (len(states), len(sizes)))


def _fermion_signs(system: System, states: np.ndarray, permutation: np.ndarray) -> np.ndarray:
    """Return the sign that it takes to sort the fermions of each image."""
    if not (is_local(space := system.space) and space.levels.are_fermions.any()):
        return np.ones(len(states))
    filled, places = (
        (states * space.levels.are_fermions).astype(np.float32),
        np.argsort(permutation),
    )
    is_swapped = np.triu(places[:, None] > places, 1).astype(np.float32)
    return 1 - 2 * ((filled @ is_swapped * filled).sum(axis=1) % 2)
