"""Fermions in a finite set of orbitals."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.spaces.base import require_listable, subsets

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


@dataclass(frozen=True)
class FermionSpace:
    """Occupations 0 and 1, species after species, as in NetKet's `SpinOrbitalFermions`.

    A configuration is the product of its creation operators in rising order of the modes.
    """

    n_orbitals: int
    counts: tuple[int, ...]
    """The fermions of each species: down and then up, or one number without spin."""

    @property
    def size(self) -> int:
        return self.n_orbitals * len(self.counts)

    @property
    def n_fermions(self) -> int:
        """The number of fermions."""
        return sum(self.counts)

    @property
    def n_states(self) -> int:
        return math.prod(math.comb(self.n_orbitals, count) for count in self.counts)

    def by_species(self, x: Array) -> Array:
        """[..., modes] -> [..., species, orbitals]"""
        return x.reshape(*x.shape[:-1], len(self.counts), self.n_orbitals)

    def for_each_species(self, orbitals: np.ndarray) -> np.ndarray:
        """Repeat a table of orbitals as one of modes."""
        return np.concatenate([orbitals + s * self.n_orbitals for s in range(len(self.counts))])

    def all_states(self) -> np.ndarray:
        """Return all configurations, [n_states, size], in NetKet's order."""
        require_listable(self)
        parts = [subsets(self.n_orbitals, count)[::-1] for count in self.counts]
        choices = np.indices([len(part) for part in parts]).reshape(len(parts), -1)
        return np.hstack([part[rows] for part, rows in zip(parts, choices, strict=True)])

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
        return (order < np.array(self.counts)[:, None]).astype(jnp.int8).ravel()

    def contains(self, x: Array) -> Array:
        """Return whether each configuration has the right numbers of fermions."""
        return (self.by_species(x).sum(axis=-1) == np.array(self.counts)).all(axis=-1)
