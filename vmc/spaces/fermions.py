"""Fermions in a finite set of orbitals."""

import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.spaces.base import Sum, require_listable, subsets
from vmc.spaces.sites import FERMIONS

MOST_ORBITALS_FOR_AN_INDEX = 20


def positions(occupied: Array, count: int) -> Array:
    """Return where the `count` ones of each row are, in rising order."""
    passed = jnp.cumsum(occupied, axis=-1, dtype=jnp.int32)
    return (passed[..., None, :] <= np.arange(count)[:, None]).sum(axis=-1, dtype=jnp.int32)


def hop_signs(x: Array, pairs: Array | np.ndarray) -> Array:
    """Return -1 to the number of fermions strictly between two modes.

    Args:
        x: Occupations, [n, modes].
        pairs: [n or 1, hops, 2]
    """
    up_to = jnp.cumsum(x, axis=1, dtype=jnp.int32)
    below_last = jnp.take_along_axis(up_to - x, pairs.max(axis=2), axis=1)
    return 1 - 2 * ((below_last - jnp.take_along_axis(up_to, pairs.min(axis=2), axis=1)) & 1)


def permutation_signs(permutations: np.ndarray, filled: Array) -> Array:
    """Return the sign that it takes to sort the fermions of each image x[permutation].

    Args:
        permutations: [images, modes]
        filled: Their `positions` in x, [n, fermions].
    """
    moved = jnp.asarray(np.argsort(permutations, axis=1).T)[filled]
    is_earlier = np.triu(np.ones((filled.shape[1],) * 2, bool), 1)[..., None]
    swaps = (is_earlier & (moved[:, :, None] > moved[:, None])).sum(axis=(1, 2), dtype=jnp.int32)
    return 1 - 2 * (swaps & 1)


@dataclass(frozen=True)
class FermionSpace:
    """Occupations 0 and 1, species after species, as in NetKet's `SpinOrbitalFermions`.

    A configuration is the product of its creation operators in rising order of the modes.
    """

    n_orbitals: int
    counts: tuple[int, ...]
    """The fermions of each species: down and then up, or one number without spin."""
    double_occupancy: bool = field(default=True, repr=False)
    """Whether a site may hold two electrons. In the t-J model it may not."""

    levels = FERMIONS

    @property
    def has_only_sums(self) -> bool:
        """Whether the counts are its only constraint."""
        return self.double_occupancy

    @property
    def sums(self) -> tuple[Sum, ...]:
        """The count of each species."""
        size = self.n_orbitals
        return tuple(Sum(k * size, (k + 1) * size, n) for k, n in enumerate(self.counts))

    @property
    def size(self) -> int:
        return self.n_orbitals * len(self.counts)

    @property
    def n_fermions(self) -> int:
        """The number of fermions."""
        return sum(self.counts)

    @property
    def n_states(self) -> int:
        return math.prod(map(math.comb, self._room, self.counts))

    @property
    def _room(self) -> list[int]:
        """The sites that are open to each species, once those before it are placed."""
        taken = np.cumsum([0, *self.counts[:-1]]) * (not self.double_occupancy)
        return (self.n_orbitals - taken).tolist()

    def by_species(self, x: Array) -> Array:
        """[..., modes] -> [..., species, orbitals]"""
        return x.reshape(*x.shape[:-1], len(self.counts), self.n_orbitals)

    def for_each_species(self, orbitals: np.ndarray) -> np.ndarray:
        """Repeat a table of orbitals as one of modes."""
        return np.concatenate([orbitals + s * self.n_orbitals for s in range(len(self.counts))])

    def all_states(self) -> np.ndarray:
        """Return all configurations, [n_states, size], in NetKet's order."""
        require_listable(self)
        parts = [subsets(*pair)[::-1] for pair in zip(self._room, self.counts, strict=True)]
        choices = np.indices([len(part) for part in parts]).reshape(len(parts), -1)
        species = [part[rows] for part, rows in zip(parts, choices, strict=True)]
        if not self.double_occupancy:
            down, packed = species
            species = [down, up := np.zeros_like(down)]
            up[down == 0] = packed.ravel()
        return np.hstack(species)

    def index(self, x: Array) -> Array:
        """Return each configuration's row in `all_states`."""
        bits = 2 ** np.arange(self.n_orbitals, dtype=np.int32)[::-1]
        numbers, rows = (self.by_species(x) * bits).sum(axis=-1, dtype=jnp.int32), jnp.int32(0)
        for species, count in enumerate(self.counts):
            listed = subsets(self.n_orbitals, count)[::-1] @ bits
            ranks = np.zeros(2**self.n_orbitals, np.int32)
            ranks[listed] = np.arange(len(listed))
            rows = rows * len(listed) + jnp.asarray(ranks)[numbers[..., species]]
        return rows

    def random_state(self, key: Array) -> Array:
        order = jnp.argsort(jax.random.uniform(key, (len(self.counts), self.n_orbitals)))
        if not self.double_occupancy:
            order = (order[0] - np.array([[0], [self.counts[0]]])) % self.n_orbitals
        return (order < np.array(self.counts)[:, None]).astype(jnp.int8).ravel()

    def contains(self, x: Array) -> Array:
        """Return whether each configuration has the right numbers of fermions."""
        has_counts = (self.by_species(x).sum(axis=-1) == np.array(self.counts)).all(axis=-1)
        if self.double_occupancy:
            return has_counts
        return has_counts & (self.by_species(x).sum(axis=-2) < 2).all(axis=-1)
