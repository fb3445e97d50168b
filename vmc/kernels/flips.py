"""Local changes of configurations, as flips of their unary spins: see `vmc.spaces.sites`.

A flip is a list of spins, padded with -1. Models table its effect by *row*: row 2i is
for flipping a down spin i, row 2i + 1 for an up spin, and row 2N for no flip.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.padding import pad_to_multiple, round_up
from vmc.spaces.groups import Group
from vmc.spaces.sites import Levels

PAIR = 2
"""A kernel takes so many flips at once, and a longer change pair by pair."""
MAX_FAST_FLIPS = 16
WORD = 64
"""A walker keeps which of its moves are open in words of so many bits."""


def padded(lists: Sequence[Sequence[int]], multiple: int, padding: int = -1) -> np.ndarray:
    """Return lists as the rows of a table, whose width is some `multiple`."""
    width = round_up(max([1, *map(len, lists)]), multiple)
    rows = [[*row, *[padding] * (width - len(row))] for row in lists]
    return np.array(rows, np.int32).reshape(-1, width)


class Changes(NamedTuple):
    """A table of changes, [changes, k] each. Every entry flips one unary spin of a site."""

    sites: np.ndarray
    """Padded with -1."""
    steps: np.ndarray
    """1 is the step up from the present level, 2 the one after it, and -1 the step down. For a
    site of two levels, 0 is a flip either way."""

    @classmethod
    def of(cls, changes: Sequence[Sequence[tuple[int, int]]]) -> "Changes":
        """Return the table for lists of a site and the levels that it moves by."""
        units = [
            [
                (i, k * (shift > 0) - k * (shift < 0))
                for i, shift in c
                for k in range(1, abs(shift or 1) + 1)
            ]
            for c in changes
        ]
        sites, steps = ([[unit[part] for unit in change] for change in units] for part in (0, 1))
        return cls(padded(sites, PAIR), padded(steps, PAIR, 0))

    @classmethod
    def of_flips(cls, sites: np.ndarray) -> "Changes":
        """Return the table for flips of sites with two levels."""
        return cls(padded(sites.tolist(), PAIR), padded((0 * sites).tolist(), PAIR, 0))

    def flips(self, x: Array, levels: Levels) -> Array:
        """Return the unary spins that each flips, [n, changes, k]; [1, ...] if all agree."""
        if levels.width == 1:
            return jnp.asarray(self.sites[None])
        places = levels.of(x)[:, self.sites] + (self.steps - (self.steps > 0))
        places = jnp.where(self.steps == 0, 0, jnp.clip(places, 0, levels.width - 1))
        return jnp.where(self.sites < 0, -1, levels.width * self.sites + places).astype(jnp.int32)

    def rises(self, x: Array, levels: Levels) -> Array:
        """Return what each entry adds to its site's level, [n, changes, k]."""
        of_flips = 1 - 2 * levels.of(x)[:, self.sites]
        rises = jnp.where(self.steps == 0, of_flips, np.sign(self.steps).astype(np.int8))
        return jnp.where(self.sites < 0, 0, rises)

    def applied(self, x: Array, levels: Levels, chosen: Array | None = None) -> Array:
        """Return each walker after each change, [n, changes, sites]. No level leaves its range.

        Args:
            chosen: The changes of each walker, [n, changes], if it is not to take all.
        """
        shifts = np.zeros((2, len(self.sites), x.shape[1] + 1), np.int8)
        rows, is_flip = np.indices(self.sites.shape)[0], self.steps == 0
        np.add.at(shifts, (1 * is_flip, rows, self.sites), np.sign(self.steps) + is_flip)
        taken = shifts if chosen is None else jnp.asarray(shifts)[:, chosen]
        (rises, is_flipped), before = taken[..., :-1], levels.of(x)[:, None]
        after = jnp.clip((before ^ is_flipped) + rises, 0, levels.tops.astype(np.int8))
        return levels.values(after).astype(x.dtype)


class OpenMoves(NamedTuple):
    """What a kernel needs to pick among the flips that are open to a walker."""

    sites: np.ndarray
    """[moves, 2]"""
    toggles: np.ndarray
    """The bits of the moves that a flip of each spin opens or closes, [spins + 1, words]."""


class Swaps(NamedTuple):
    """`OpenMoves` of several kinds, in which a second hop may go with the one that is picked."""

    sites: np.ndarray
    toggles: np.ndarray
    partners: np.ndarray
    """The other species' hop between the same sites, [moves, 2]."""
    kinds: np.ndarray
    """The first word of each kind's hops, their end, and 1 if it swaps: [kinds, 3]."""

    @classmethod
    def of_one_kind(cls, moves: OpenMoves) -> "Swaps":
        """Return the same moves, none of which swaps."""
        return cls(*moves, moves.sites, np.array([[0, moves.toggles.shape[1], 0]], np.int32))


class Steps(NamedTuple):
    """What a kernel needs to pick any change, and to reject one that would leave the levels."""

    sites: np.ndarray
    steps: np.ndarray
    tops: np.ndarray
    """The highest level of each site."""


def most_flipped(sites: np.ndarray) -> int:
    """Return how many columns of a table of flips hold more than padding."""
    return int((sites >= 0).sum(axis=1).max(initial=1))


def in_pairs(flips: Array) -> Array:
    """Pad the last axis to whole pairs."""
    return pad_to_multiple(flips, PAIR, -1)


def flipped(x: Array, sites: Array) -> Array:
    """Flip the spins of each walker [n, N] at its own sites [n, k]."""
    hit = (sites[:, :, None] == jnp.arange(x.shape[1], dtype=sites.dtype)).any(axis=1)
    return jnp.where(hit, -x, x)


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


def row_sites(n_sites: int) -> np.ndarray:
    """Return the spin of each row. The row for no flip gets spin 0, with a step of 0."""
    return np.arange(2 * n_sites + 1) // 2 % n_sites


def spin_steps(n_sites: int) -> np.ndarray:
    """Return how much the spin changes in each row."""
    return np.append(np.tile([2.0, -2.0], n_sites), 0.0)


class Proposal(NamedTuple):
    """New configurations [n, N], and the flipped sites [n, k] if the move is a flip."""

    x: Array
    sites: Array | None = None
    log_psi: Array | None = None
    """The model's output at x, if the rule has computed it anyway."""
