"""The sets of configurations that walkers live in."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.errors import InputError

MAX_LISTED_STATES = 2**22


class Space(Protocol):
    """Configurations of `size` sites."""

    @property
    def size(self) -> int:
        """The number of sites."""

    @property
    def n_states(self) -> float:
        """The number of configurations; infinite if they are too many to count."""

    def __hash__(self) -> int:
        """Equal spaces share compiled code."""

    def all_states(self) -> np.ndarray:
        """Return all configurations, [n_states, size], in NetKet's order."""

    def random_state(self, key: Array) -> Array:
        """Draw one configuration, [size]."""

    def contains(self, x: Array) -> Array:
        """[n, size] -> whether each configuration obeys the space's constraint, [n]."""


def require_listable(space: Space) -> None:
    """Refuse a space that is too large to go through state by state."""
    if space.n_states > MAX_LISTED_STATES:
        raise InputError(
            f"Exact summation and to_array need all basis states, and the limit is "
            f"{MAX_LISTED_STATES:,}; this system of {space.size} sites has more. Sample it instead."
        )


@functools.partial(jax.jit, static_argnums=(0, 1))
def probe_states(space: Space, n: int) -> Array:
    """Return n random configurations for checks at set-up, the same ones in every run."""
    return jax.vmap(space.random_state)(jax.random.split(jax.random.key(0), n))


@dataclass(frozen=True)
class SpinSpace:
    """Spins one half, stored as +1 and -1, with half their sum fixed if `total_sz` is given."""

    size: int
    total_sz: float | None = None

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
    def n_states(self) -> int:
        """The number of configurations."""
        return 2**self.size if self.n_up is None else math.comb(self.size, self.n_up)

    def all_states(self) -> np.ndarray:
        """Return all configurations, [n_states, size], in NetKet's order."""
        require_listable(self)
        if self.n_up is None:
            numbers = np.arange(self.n_states, dtype=">u4").view(np.uint8).reshape(-1, 4)
            return 1 - 2 * np.unpackbits(numbers, axis=1)[:, -self.size :].astype(np.int8)
        n_down = self.size - self.n_up
        choices = itertools.chain.from_iterable(itertools.combinations(range(self.size), n_down))
        down = np.fromiter(choices, np.int16).reshape(self.n_states, n_down)
        states = np.ones((self.n_states, self.size), np.int8)
        np.put_along_axis(states, down, -1, axis=1)
        return states

    def random_state(self, key: Array) -> Array:
        """Draw one configuration uniformly."""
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

    @property
    def size(self) -> int:
        """Twice the number of spins."""
        return 2 * self.spins.size

    @property
    def n_states(self) -> int:
        """The number of configurations."""
        return self.spins.n_states

    def all_states(self) -> np.ndarray:
        """Return all configurations."""
        return np.tile(self.spins.all_states(), 2)

    def random_state(self, key: Array) -> Array:
        """Draw one configuration uniformly."""
        return jnp.tile(self.spins.random_state(key), 2)

    def contains(self, x: Array) -> Array:
        """Return whether the two halves of each configuration are equal."""
        return jnp.equal(*jnp.split(x, 2, axis=-1)).all(axis=-1)


@dataclass(frozen=True)
class NetKetSpace:
    """Any discrete Hilbert space of NetKet."""

    hilbert: Any

    @property
    def size(self) -> int:
        """The number of sites."""
        return self.hilbert.size

    @property
    def n_states(self) -> float:
        """The number of configurations; infinite if NetKet cannot count them."""
        return self.hilbert.n_states if self.hilbert.is_indexable else math.inf

    def all_states(self) -> np.ndarray:
        """Return all configurations, [n_states, size]."""
        require_listable(self)
        return np.asarray(self.hilbert.all_states())

    def random_state(self, key: Array) -> Array:
        """Draw one configuration."""
        return self.hilbert.random_state(key, 1)[0]

    def contains(self, x: Array) -> Array:
        """Return whether each configuration obeys the constraint."""
        if not self.hilbert.constrained:
            return jnp.ones(x.shape[:-1], bool)
        if not hasattr(self.hilbert, "subspaces"):
            return self.hilbert.constraint(x)
        factors = [NetKetSpace(factor) for factor in self.hilbert.subspaces]
        parts = jnp.split(x, np.cumsum([factor.size for factor in factors])[:-1], axis=-1)
        return jnp.stack([f.contains(p) for f, p in zip(factors, parts, strict=True)]).all(axis=0)


def has_spins(hilbert: Any) -> bool:
    """Return whether each site of a NetKet space is +1 or -1."""
    return all(size == 2 for size in getattr(hilbert, "shape", [0])) and all(
        list(hilbert.states_at_index(site)) == [1, -1] for site in range(hilbert.size)
    )


def as_space(space: Any) -> Space:
    """Return the engine's form of a space, which may be a Hilbert space of NetKet."""
    if not hasattr(space, "states_at_index"):
        return space
    if has_spins(space):
        if not space.constrained:
            return SpinSpace(space.size)
        total = getattr(getattr(space, "constraint", None), "sum_value", None)
        if total is not None:
            return SpinSpace(space.size, total / 2)
    return NetKetSpace(space)
