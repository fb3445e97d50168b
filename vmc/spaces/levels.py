"""Any sites with levels: higher spins, bosons, fermions of open number, and their products."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.spaces.base import Sum, probe_states, require_listable, sums_of_sites
from vmc.spaces.sites import Levels

# Beyond so many terms, counting the states would take seconds. Nothing needs the exact number then.
_MOST_TERMS_TO_COUNT = 300
# Each round takes a third off what is left of the start's bias.
_ROUNDS_TO_MIX = 24


@dataclass(frozen=True)
class LevelSpace:
    """Sites whose levels may have fixed sums. The sites of one sum are alike."""

    size: int
    levels: Levels
    sums: tuple[Sum, ...] = ()
    hilbert: object = field(default=None, compare=False, repr=False)
    """The Hilbert space of NetKet that it came from, if any."""

    has_only_sums = True

    def __str__(self) -> str:
        kinds = dict.fromkeys(f"{s.kind} sites of {s.n_levels} levels" for s in self.levels.sites)
        sums = (f", whose levels {s.first} to {s.end - 1} sum to {s.total}" for s in self.sums)
        return f"{self.size} {' and '.join(kinds)}{''.join(sums)}"

    @cached_property
    def is_free(self) -> np.ndarray:
        """Whether each site is part of no sum."""
        return sums_of_sites(self) < 0

    @cached_property
    def n_states(self) -> int:
        """The number of configurations, or for thousands of sites a bound on it."""
        free: int = math.prod(
            [self.levels[i].n_levels for i in range(self.size) if self.is_free[i]]
        )
        return free * math.prod(_count(s, self.levels[s.first].n_levels) for s in self.sums)

    def all_states(self) -> np.ndarray:
        """Return all configurations, [n_states, size]: spins fall and particles rise."""
        require_listable(self)
        rows = np.zeros((1, 0), np.int8)
        for index in range(self.size):
            site = self.levels[index]
            choices = np.arange(site.n_levels, dtype=np.int8)[:: -1 if site.kind == "spin" else 1]
            fits = np.ones((len(rows), site.n_levels), bool)
            for first, end, total in (s for s in self.sums if s.first <= index < s.end):
                left = total - rows[:, first:].sum(axis=1)[:, None] - choices
                fits = (left >= 0) & (left <= (end - index - 1) * (site.n_levels - 1))
            parents, chosen = np.nonzero(fits)
            rows = np.column_stack([rows[parents], choices[chosen]])
        return self.levels.values(rows)

    def random_state(self, key: Array) -> Array:
        """Draw from the sites' coherent states, roughly: high levels of bosons are rare."""
        width, (key, *keys) = self.levels.width, jax.random.split(key, len(self.sums) + 1)
        below = [np.pad(s.chances, (0, width + 1 - s.n_levels)).cumsum() for s in self.levels.sites]
        levels = (jax.random.uniform(key, (self.size, 1)) > np.array(below)).sum(axis=1)
        levels = jnp.minimum(levels, self.levels.tops)
        for (first, end, total), key in zip(self.sums, keys, strict=True):
            top = self.levels[first].n_levels - 1
            is_filled = jax.random.permutation(key, (end - first) * top) < total
            levels = levels.at[first:end].set(is_filled.reshape(-1, top).sum(axis=1))
        return self.levels.values(levels)

    def uniform_states(self, n: int) -> np.ndarray:
        """Draw all configurations alike: random pairs of sites share their levels anew."""
        rng = np.random.default_rng(0)
        levels = np.array(self.levels.of(probe_states(self, n)))
        free = rng.integers(self.levels.tops + 1, size=levels.shape, dtype=np.int8)
        for first, end, _ in self.sums * _ROUNDS_TO_MIX:
            sites, top = first + rng.permutation(end - first), self.levels[first].n_levels - 1
            a, b = sites[:-1:2], sites[1::2]
            both = levels[:, a] + levels[:, b]
            levels[:, a] = rng.integers((both - top).clip(min=0), both.clip(max=top) + 1)
            levels[:, b] = both - levels[:, a]
        return self.levels.values(np.where(self.is_free, free, levels))

    def contains(self, x: Array) -> Array:
        levels, is_inside = self.levels.of(x), jnp.ones(x.shape[:-1], bool)
        for first, end, total in self.sums:
            is_inside &= levels[..., first:end].sum(axis=-1, dtype=int) == total
        return is_inside


def _count(fixed: Sum, n_levels: int) -> int:
    """Count the ways to reach the total, by inclusion and exclusion of sites beyond their top."""
    n_sites = fixed.end - fixed.first
    total = min(fixed.total, n_sites * (n_levels - 1) - fixed.total)
    if total // n_levels > _MOST_TERMS_TO_COUNT:
        return n_levels**n_sites
    return sum(
        (-1) ** k
        * math.comb(n_sites, k)
        * math.comb(total - k * n_levels + n_sites - 1, n_sites - 1)
        for k in range(total // n_levels + 1)
    )
