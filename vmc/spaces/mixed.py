"""Sites whose conserved charges may run over several kinds of them, or that exclude each other."""

import collections
import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import LinearConstraint, milp

from vmc.spaces.base import LocalSpace, probe_states, require_listable
from vmc.spaces.levels import LevelSpace

# Beyond so many steps, counting the states would take seconds. Nothing needs the exact number then.
_MOST_STEPS_TO_COUNT = 200_000

Charges = tuple[int, ...]


class Species(NamedTuple):
    """The sites of one kind."""

    modes: tuple[tuple[int, ...], ...]
    """The places of each site in a configuration: one, or two for an electron."""
    states: tuple[tuple[int, ...], ...]
    """The levels that those places may have together."""
    weights: tuple[Charges, ...]
    """What a level of each of those places adds to each fixed charge."""

    @property
    def charges(self) -> np.ndarray:
        """[states, charges]"""
        return np.array(self.states) @ np.array(self.weights, int)

    @property
    def excludes(self) -> bool:
        """Whether these are electrons, of which no two may share a site."""
        return (0, 1) in self.states and (1, 1) not in self.states


@dataclass(frozen=True)
class MixedSpace(LevelSpace):
    """A configuration holds a value for each site, and then the up occupation of each electron.

    It has no `sums`. Its charges are the levels times their `weights`, added up to `totals`.
    """

    species: tuple[Species, ...] = ()
    totals: Charges = ()

    @property
    def has_only_sums(self) -> bool:  # type: ignore[override]
        return not (self.totals or self.has_exclusions)

    @property
    def has_exclusions(self) -> bool:
        """Whether some electrons may not share a site."""
        return any(each.excludes for each in self.species)

    @cached_property
    def weights(self) -> np.ndarray:
        """[charges, modes]"""
        weights = np.zeros((self.size, len(self.totals)), int)
        for each in self.species:
            weights[np.array(each.modes)] = each.weights
        return weights.T

    @cached_property
    def _sites(self) -> list[tuple[tuple[int, ...], Species]]:
        return sorted((modes, each) for each in self.species for modes in each.modes)

    @cached_property
    def site_of_each_mode(self) -> np.ndarray:
        """A site's first mode has its number."""
        owners = {mode: modes[0] for modes, _ in self._sites for mode in modes}
        return np.array([owners[mode] for mode in range(self.size)])

    def keeps_the_kinds(self, permutation: np.ndarray) -> bool:
        """Return whether a permutation takes each site to one of its own kind."""
        kinds = np.array([self.species.index(each) for _, each in self._sites])
        return bool((kinds[permutation[: len(kinds)]] == kinds).all())

    def on_modes(self, permutations: np.ndarray) -> np.ndarray:
        """Return permutations of the sites that keep their kinds as those of the modes."""
        last = np.array([modes[-1] for modes, _ in self._sites])
        return np.hstack([permutations, last[permutations[..., last >= len(last)]]])

    @cached_property
    def _ways(self) -> list[collections.Counter[Charges]] | None:
        """From each site on to the last: in how many ways those can hold each set of charges."""
        ways, n_steps = [collections.Counter({(0,) * len(self.totals): 1})], 0
        for _, species in reversed(self._sites):
            if (n_steps := n_steps + len(ways[0]) * len(species.states)) > _MOST_STEPS_TO_COUNT:
                return None
            wider = collections.Counter[Charges]()
            for own, (rest, count) in itertools.product(species.charges.tolist(), ways[0].items()):
                wider[tuple(a + b for a, b in zip(own, rest, strict=True))] += count
            ways.insert(0, wider)
        return ways

    @cached_property
    def n_states(self) -> int:
        """The number of configurations, or for many sites a bound on it."""
        if self._ways is None:
            return math.prod(len(each.states) ** len(each.modes) for each in self.species)
        return self._ways[0][self.totals]

    def all_states(self) -> np.ndarray:
        require_listable(self)
        assert self._ways is not None
        rows, left = np.zeros((1, self.size), np.int8), np.array([self.totals], int)
        for (modes, species), ways in zip(self._sites, self._ways[1:], strict=True):
            distinct, places = np.unique(left, axis=0, return_inverse=True)
            after = (distinct[:, None] - species.charges).tolist()
            fits = np.array([[tuple(rest) in ways for rest in row] for row in after])
            parents, chosen = np.nonzero(fits[places.ravel()])
            rows, left = rows[parents], left[parents] - species.charges[chosen]
            rows[:, modes] = np.array(species.states)[chosen]
        return self.levels.values(rows)

    @cached_property
    def typical_counts(self) -> list[np.ndarray] | None:
        """How many sites of each species have each state, if any configuration has the charges.

        Among all that do, these are the closest to the sites' coherent states.
        """
        chances = [
            [math.prod(self.levels[i].chances[k] for i, k in zip(s.modes[0], state, strict=True))]
            for s in self.species
            for state in s.states
        ]
        sizes = [len(each.states) for each in self.species]
        members = np.eye(len(sizes)).repeat(sizes, axis=1)
        n_sites = np.array([len(each.modes) for each in self.species])
        usual = np.ravel(chances) * ((n_sites / (members @ np.ravel(chances))) @ members)
        # The unknowns are the counts, and then by how much each exceeds the usual one.
        fixed = np.vstack([members, np.vstack([each.charges for each in self.species]).T])
        wanted, one = np.append(n_sites, self.totals), np.eye(len(usual))
        constraints = [
            LinearConstraint(np.hstack([fixed, 0 * fixed]), wanted, wanted),
            LinearConstraint(np.hstack([one, -one]), ub=usual),
        ]
        is_a_count = np.repeat([1, 0], len(usual))
        found = milp(1 - is_a_count, constraints=constraints, integrality=is_a_count).x
        if found is None:
            return None
        return np.split(np.rint(found).astype(int), np.cumsum(sizes))[:-1]

    def random_state(self, key: Array) -> Array:
        """Deal the states of a typical configuration out among the sites of each kind."""
        assert self.typical_counts is not None
        levels, keys = jnp.zeros(self.size, jnp.int8), jax.random.split(key, len(self.species))
        for each, counts, key in zip(self.species, self.typical_counts, keys, strict=True):
            states = np.repeat(np.array(each.states, np.int8), counts, axis=0)
            levels = levels.at[np.array(each.modes)].set(jax.random.permutation(key, states))
        return self.levels.values(levels)

    def uniform_states(self, n: int) -> np.ndarray:
        """Typical configurations stand in for all."""
        return np.asarray(probe_states(self, n))

    def contains(self, x: Array) -> Array:
        levels = self.levels.of(x).astype(jnp.int32)
        is_inside = ((levels[..., None, :] * self.weights).sum(-1) == np.array(self.totals)).all(-1)
        for each in self.species:
            if each.excludes:
                is_inside &= (levels[..., np.array(each.modes)].sum(axis=-1) < 2).all(axis=-1)
        return is_inside


def weights_of(space: LocalSpace) -> np.ndarray:
    """Return what a level of each site adds to each charge that a space fixes, [charges, sites]."""
    if isinstance(space, MixedSpace):
        return space.weights
    sites = np.arange(space.size)
    rows = [(first <= sites) & (sites < end) for first, end, _ in space.sums]
    return np.array(rows, int).reshape(-1, space.size)


def has_only_charges(space: LocalSpace) -> bool:
    """Return whether every change that keeps the charges stays within a space."""
    return not space.has_exclusions if isinstance(space, MixedSpace) else space.has_only_sums


def some_state(space: LocalSpace) -> np.ndarray:
    """Return a configuration with the charges that a space fixes, without compiling anything."""
    levels = np.zeros(space.size, np.int8)
    if isinstance(space, MixedSpace):
        for each, counts in zip(space.species, space.typical_counts or (), strict=True):
            levels[np.array(each.modes)] = np.repeat(each.states, counts, axis=0)
    for first, end, total in space.sums:
        least, rest = divmod(total, end - first)
        levels[first:end] = least + (np.arange(end - first) < rest)
    return space.levels.values(levels)
