"""Local changes of spin configurations.

A flip is a list of sites, padded with -1. Models table its effect by *row*: row 2i is
for flipping a down spin at site i, row 2i + 1 for an up spin, and row 2N for no flip.
A fermion's hop is a flip of two occupations.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.spaces.groups import Group

MAX_FAST_FLIPS = 2


def most_flipped(sites: np.ndarray) -> int:
    """Return how many columns of a table of flips hold more than padding."""
    return int((sites >= 0).sum(axis=1).max(initial=1))


def flipped(x: Array, sites: Array, are_occupations: bool = False) -> Array:
    """Flip the spins, or the occupations 0 and 1, of each walker [n, N] at its own sites [n, k]."""
    hit = (sites[:, :, None] == jnp.arange(x.shape[1], dtype=sites.dtype)).any(axis=1)
    return jnp.where(hit, int(are_occupations) - x, x)


def table_rows(x: Array, sites: Array) -> Array:
    """Return the row for each site [n, k] that the walkers [n, N] are about to flip."""
    spins = jnp.take_along_axis(x, sites, axis=1, mode="clip")
    return jnp.where(sites < 0, 2 * x.shape[1], 2 * sites + (spins > 0))


def image_rows(group: Group) -> np.ndarray:
    """Return the row that each symmetric image of x sees for each row of x, [rows, images]."""
    n_images, n_sites = group.permutations.shape
    positions = np.repeat(np.argsort(group.permutations, axis=1).T, 2, axis=0)
    is_up = np.tile([-1, 1], n_sites)[:, None] * group.spin_signs > 0
    return np.vstack([2 * positions + is_up, np.full(n_images, 2 * n_sites)]).astype(np.int32)


def spin_steps(n_sites: int) -> np.ndarray:
    """Return how much the spin changes in each row."""
    return np.append(np.tile([2.0, -2.0], n_sites), 0.0)


class Proposal(NamedTuple):
    """New configurations [n, N], and the flipped sites [n, k] if the move is a flip."""

    x: Array
    sites: Array | None = None
    log_psi: Array | None = None
    """The model's output at x, if the rule has computed it anyway."""
