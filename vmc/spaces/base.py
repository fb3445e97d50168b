"""The contract of a space."""

import functools
import itertools
import math
from typing import Any, NamedTuple, Protocol, TypeGuard

import jax
import numpy as np
from jax import Array

from vmc.errors import InputError
from vmc.spaces.sites import Levels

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
        """Return all configurations, [n_states, size]."""

    def random_state(self, key: Array) -> Array:
        """Draw one configuration, [size]."""

    def contains(self, x: Array) -> Array:
        """[n, size] -> whether each configuration obeys the space's constraint, [n]."""


class Sum(NamedTuple):
    """A conserved charge: the levels of the sites first:end add up to `total`."""

    first: int
    end: int
    total: int


class LocalSpace(Space, Protocol):
    """A space of sites with levels, on which sums of terms act."""

    @property
    def levels(self) -> Levels:
        """What its sites are."""

    @property
    def sums(self) -> tuple[Sum, ...]:
        """The charges that are fixed."""

    @property
    def has_only_sums(self) -> bool:
        """False if `contains` demands more than those."""


def is_local(space: Space) -> TypeGuard[LocalSpace]:
    """Return whether a space has sites with levels."""
    return getattr(space, "levels", None) is not None


def levels_of(space: Space) -> Levels | None:
    """Return a space's sites, if they have levels."""
    return space.levels if is_local(space) else None


def sums_of_sites(space: LocalSpace) -> np.ndarray:
    """Return the number of the sum that each site is part of, or -1."""
    numbers = np.full(space.size, -1)
    for number, (first, end, _) in enumerate(space.sums):
        numbers[first:end] = number
    return numbers


def require_listable(space: Space) -> None:
    """Refuse a space that is too large to go through state by state."""
    if space.n_states > MAX_LISTED_STATES:
        raise InputError(
            f"Exact summation and to_array need all basis states, and the limit is "
            f"{MAX_LISTED_STATES:,}; this system of {space.size} sites has more. Sample it instead."
        )


def subsets(size: int, count: int) -> np.ndarray:
    """Return all rows of zeros with `count` ones, those that start with ones first."""
    choices = itertools.chain.from_iterable(itertools.combinations(range(size), count))
    chosen = np.fromiter(choices, np.int16).reshape(math.comb(size, count), count)
    rows = np.zeros((len(chosen), size), np.int8)
    np.put_along_axis(rows, chosen, 1, axis=1)
    return rows


@functools.partial(jax.jit, static_argnums=(0, 1))
def probe_states(space: Space, n: int) -> Array:
    """Return n random configurations for checks at set-up, the same ones in every run."""
    return jax.vmap(space.random_state)(jax.random.split(jax.random.key(0), n))


def like_states(space: Space, n: int) -> Any:
    """Return zeros with the shape and the type of n configurations, for tracing."""
    one = jax.eval_shape(lambda: space.random_state(jax.random.key(0)))
    return np.zeros((n, *one.shape), one.dtype)


class Continuum:
    """What the spaces of real coordinates share."""

    n_states = math.inf

    def all_states(self) -> np.ndarray:
        raise InputError("A continuous space has no basis states to list. Sample it instead.")
