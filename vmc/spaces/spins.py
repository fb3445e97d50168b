"""Spins one half."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.errors import InputError
from vmc.spaces.base import Sum, require_listable, subsets
from vmc.spaces.sites import SPINS


@dataclass(frozen=True)
class SpinSpace:
    """Spins one half, stored as +1 and -1, with half their sum fixed if `total_sz` is given."""

    size: int
    total_sz: float | None = None

    levels = SPINS
    has_only_sums = True

    def __post_init__(self) -> None:
        if self.total_sz is None:
            return
        n_up = self.size / 2 + self.total_sz
        if not 0 <= n_up <= self.size or n_up != int(n_up):
            raise InputError(
                f"total_sz = {self.total_sz:g} is impossible for {self.size} spins. Choose from "
                f"{-self.size / 2:g} to {self.size / 2:g}, in steps of 1."
            )

    @property
    def n_up(self) -> int | None:
        """The number of up spins, if it is fixed."""
        return None if self.total_sz is None else int(self.size / 2 + self.total_sz)

    @property
    def sums(self) -> tuple[Sum, ...]:
        """The number of up spins, if it is fixed."""
        return () if self.n_up is None else (Sum(0, self.size, self.n_up),)

    @property
    def n_states(self) -> int:
        return 2**self.size if self.n_up is None else math.comb(self.size, self.n_up)

    def all_states(self) -> np.ndarray:
        """Return all configurations, [n_states, size], in NetKet's order."""
        require_listable(self)
        if self.n_up is None:
            numbers = np.arange(self.n_states, dtype=">u4").view(np.uint8).reshape(-1, 4)
            return 1 - 2 * np.unpackbits(numbers, axis=1)[:, -self.size :].astype(np.int8)
        return 1 - 2 * subsets(self.size, self.size - self.n_up)

    def random_state(self, key: Array) -> Array:
        noise = jax.random.uniform(key, (self.size,))
        up = noise < 0.5 if self.n_up is None else jnp.argsort(noise) < self.n_up
        return jnp.where(up, 1, -1).astype(jnp.int8)

    def contains(self, x: Array) -> Array:
        """Return whether each configuration has the right magnetisation."""
        if self.n_up is None:
            return jnp.ones(x.shape[:-1], bool)
        return (x > 0).sum(axis=-1) == self.n_up


@dataclass(frozen=True)
class DiagonalSpace:
    """The configurations (s, s) on the diagonal of a density matrix of spins."""

    spins: SpinSpace

    levels, sums, has_only_sums = SPINS, (), False

    @property
    def size(self) -> int:
        """Twice the number of spins."""
        return 2 * self.spins.size

    @property
    def n_states(self) -> int:
        return self.spins.n_states

    def all_states(self) -> np.ndarray:
        return np.tile(self.spins.all_states(), 2)

    def random_state(self, key: Array) -> Array:
        return jnp.tile(self.spins.random_state(key), 2)

    def contains(self, x: Array) -> Array:
        """Return whether the two halves of each configuration are equal."""
        return jnp.equal(*jnp.split(x, 2, axis=-1)).all(axis=-1)
