"""Rules that propose moves for Metropolis chains."""

import abc
import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import population_count
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vmc.config.sealed import Sealed
from vmc.errors import InputError
from vmc.kernels.flips import PAIR, WORD, OpenMoves, Proposal, flipped, most_flipped
from vmc.parallel.communicator import PyTree
from vmc.spaces.base import Space
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.foreign import as_space, values_of_sites
from vmc.spaces.spins import SpinSpace


class Rule(Protocol):
    """Proposes moves for all of a rank's walkers at once."""

    @property
    def space(self) -> Space:
        """Where the walkers live."""

    @property
    def n_flips(self) -> int | None:
        """The most spins that a move flips, if the rule takes unary spins. Otherwise None."""

    def noise(self, key: Array, n_proposals: int) -> Array:
        """Return one chain's noise, [n_proposals, k]. The last column is uniform, to accept by."""

    def start(self, x: Array) -> PyTree:
        """Return what the rule remembers about each walker."""

    def propose(self, memo: PyTree, x: Array, noise: Array) -> tuple[Proposal, Array, PyTree]:
        """Return the proposals, q(x'->x) / q(x->x'), and the memo if they are accepted."""


class Conditions(NamedTuple):
    """What the moves of a `TunedRule` depend on."""

    log_model: Callable[[Array], Array]
    powers: Array
    """Each walker samples |psi|^power, [n]."""
    tuning: Array
    """[n, kinds of move]"""


class TunedRule(abc.ABC):
    """A `Rule` with a width or a share for each kind of move, which adapts to its acceptance."""

    space: Any
    n_flips: int | None = None
    initial_tuning: tuple[float, ...]
    conditions: Conditions

    def under(self, conditions: Conditions) -> Self:
        """Return the rule for some walkers."""
        rule = copy.copy(self)
        rule.conditions = conditions
        return rule

    @abc.abstractmethod
    def rates(self, memo: PyTree, sweep_size: int) -> Array:
        """Return each kind's accepted moves, in units of those in one sweep: [n, kinds]."""

    @abc.abstractmethod
    def adapted(self, tuning: Array, rates: Array) -> Array:
        """Return the next widths, or shares."""


class SpinMoves(Sealed):
    """Picks uniformly among free flips, of one or two spins, and exchanges whose spins differ.

    Each walker keeps one bit for each move, set while the move is open to it.
    """

    n_flips = PAIR

    def __init__(self, space: Space, free: ArrayLike, pairs: ArrayLike) -> None:
        self.space = space
        free = np.asarray(free, np.int32)
        free = np.column_stack([free, np.full_like(free, -1)]) if free.ndim == 1 else free
        pairs = np.asarray(pairs, np.int32).reshape(-1, 2)
        self.free, self.pairs, self.sites = free, pairs, np.vstack([free, pairs])
        self._is_free = np.arange(len(self.sites)) < len(free)
        moves = np.arange(len(free), len(self.sites))
        # Flipping a spin opens its closed exchanges and closes the open ones. The last row
        # serves the padding, site -1.
        self.toggles = np.zeros((space.size + 1, -(-len(self.sites) // WORD)), np.uint64)
        for ends in pairs.T:
            bits = np.uint64(1) << (moves % WORD).astype(np.uint64)
            np.bitwise_xor.at(self.toggles, (ends, moves // WORD), bits)

    def noise(self, key: Array, n_proposals: int) -> Array:
        """Return uniform numbers to pick a move and to accept it."""
        return jax.random.uniform(key, (n_proposals, 2))

    def start(self, x: Array) -> Array:
        """Return the bits of the open moves, [n, words]."""
        is_open = self._is_free | (x[:, self.sites[:, 0]] != x[:, self.sites[:, 1]])
        padded = jnp.pad(is_open, ((0, 0), (0, -len(self.sites) % WORD)))
        bits = padded.reshape(len(x), -1, WORD).astype(jnp.uint64)
        return (bits << jnp.arange(WORD, dtype=jnp.uint64)).sum(axis=2)

    def propose(self, memo: Array, x: Array, noise: Array) -> tuple[Proposal, Array, Array]:
        """Pick the same move as the compiled kernels do from the same number."""
        move, n_open = self.picked(memo, noise[:, 0])
        sites = jnp.asarray(self.sites).at[move].get(mode="clip")[:, : most_flipped(self.sites)]
        after = self.toggled(memo, sites)
        correction = n_open / jnp.maximum(count_open(after), 1).astype(float)
        return Proposal(flipped(x, sites), sites), correction, after

    @staticmethod
    def picked(memo: Array, lots: Array) -> tuple[Array, Array]:
        """Return one of each walker's open moves, for a uniform number, and how many are open."""
        counts = population_count(memo).astype(jnp.int32)
        n_open = counts.sum(axis=1)
        nth = (lots * n_open).astype(jnp.int32)
        passed = jnp.cumsum(counts, axis=1) <= nth[:, None]
        word = passed.sum(axis=1)
        nth -= (counts * passed).sum(axis=1)
        bits = jnp.take_along_axis(memo, word[:, None], axis=1, mode="clip")
        up_to_bit = np.cumsum(np.uint64(1) << np.arange(WORD, dtype=np.uint64))
        bit = (population_count(bits & up_to_bit).astype(jnp.int32) <= nth[:, None]).sum(axis=1)
        return WORD * word + bit, n_open

    def toggled(self, memo: Array, sites: Array) -> Array:
        """Return the bits of the moves that are open after flips at `sites` [n, k]."""
        toggles = jnp.asarray(self.toggles)
        return functools.reduce(jnp.bitwise_xor, (toggles[each] for each in sites.T), memo)

    @property
    def tables(self) -> OpenMoves:
        """What the compiled kernels read."""
        return OpenMoves(self.sites, self.toggles)


def count_open(bits: Array) -> Array:
    """Return the number of each walker's open moves, from their words [n, words]."""
    return population_count(bits).sum(axis=1)


def follows_its_tables(rule: Rule | TunedRule) -> bool:
    """Return whether a compiled sweep draws these moves: a subclass may have changed them."""
    owner = next((cls for cls in type(rule).__mro__ if "tables" in vars(cls)), None)
    if owner is None or rule.tables is None:  # type: ignore[union-attr]
        return False
    methods = "noise", "start", "propose"
    return all(getattr(type(rule), name) is getattr(owner, name) for name in methods)


def _spin_space(space: Space, rule: str) -> SpinSpace:
    space = as_space(space)
    if not isinstance(space, SpinSpace):
        raise InputError(f"The {rule} rule is for spins one half. Take the 'terms' rule.")
    return space


def checked_pairs(pairs: ArrayLike, n_sites: int) -> np.ndarray:
    """Return a user's bonds as an array [bonds, 2], or refuse them."""
    pairs = np.asarray(pairs, int).reshape(-1, 2)
    if ((pairs < 0) | (pairs >= n_sites)).any() or (pairs[:, 0] == pairs[:, 1]).any():
        raise InputError(f"Each bond must join two different sites from 0 to {n_sites - 1}.")
    return pairs


def connected(pairs: np.ndarray, n_sites: int) -> np.ndarray:
    """Join the parts of a graph, each of which would keep the sum that it started with."""
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(n_sites, n_sites))
    _, firsts = np.unique(connected_components(graph, directed=False)[1], return_index=True)
    return np.vstack([pairs, np.column_stack([firsts[:-1], firsts[1:]])])


class FlipRule(SpinMoves):
    """Flips one spin; with `bonds`, it also exchanges spins across them.

    It flips both spins of any of `pairs` whatever they are. A Hamiltonian that does so may conserve
    the parity of the magnetisation, and single flips would then all be rejected.
    """

    def __init__(self, space: Space, bonds: ArrayLike = (), pairs: ArrayLike = ()) -> None:
        space = _spin_space(space, "flip")
        if space.total_sz is not None:
            raise InputError(
                f"Single flips would leave the sector total_sz = {space.total_sz:g}. "
                "Use the exchange rule."
            )
        singles = np.column_stack([np.arange(space.size), np.full(space.size, -1)])
        free = np.vstack([singles, checked_pairs(pairs, space.size)])
        super().__init__(space, free, checked_pairs(bonds, space.size))
        self._seal()


class ExchangeRule(SpinMoves):
    """Exchanges two opposite spins across a bond, as NetKet's rule of that name does."""

    def __init__(self, space: Space, bonds: ArrayLike) -> None:
        space = _spin_space(space, "exchange")
        if space.total_sz is None:
            raise InputError(
                "Exchanges keep the magnetisation, but this system has no fixed sector, so the "
                "chains could not reach all its states. Use the flip rule."
            )
        super().__init__(space, [], connected(checked_pairs(bonds, space.size), space.size))
        self._seal()


class HopRule(SpinMoves):
    """Moves one fermion across a bond."""

    def __init__(self, space: FermionSpace, bonds: ArrayLike) -> None:
        pairs = connected(checked_pairs(bonds, space.n_orbitals), space.n_orbitals)
        super().__init__(space, [], space.for_each_species(pairs))


class SiteRule:
    """Moves for any discrete space; those that break its constraint are rejected.

    It sets one site to another value, swaps two sites, or raises one and lowers another.
    """

    n_flips = None

    def __init__(self, space: Space) -> None:
        self.space, values = space, values_of_sites(space)
        self._n_levels = np.array([len(levels) for levels in values])
        self._values = np.full((space.size, self._n_levels.max()), np.nan)
        for row, levels in zip(self._values, values, strict=True):
            row[: len(levels)] = levels

    def noise(self, key: Array, n_proposals: int) -> Array:
        """Return uniform numbers for the kind of move, two sites, a value, and accepting."""
        return jax.random.uniform(key, (n_proposals, 5))

    def start(self, x: Array) -> Array:
        """Return the level of each site, counted from its lowest value."""
        return jnp.argmax(x[:, :, None] == self._values, axis=2)

    def propose(self, memo: Array, x: Array, noise: Array) -> tuple[Proposal, Array, Array]:
        size, n_levels, walkers = self.space.size, jnp.asarray(self._n_levels), jnp.arange(len(x))
        kind, i = (3 * noise[:, 0]).astype(int), (size * noise[:, 1]).astype(int)
        j = (i + 1 + ((size - 1) * noise[:, 2]).astype(int)) % size
        at_i, at_j = memo[walkers, i], memo[walkers, j]
        other = (at_i + 1 + ((n_levels[i] - 1) * noise[:, 3]).astype(int)) % n_levels[i]
        new_i = jnp.choose(kind, [other, at_j, at_i + 1], mode="clip")
        new_j = jnp.choose(kind, [at_j, at_i, at_j - 1], mode="clip")
        levels = memo.at[walkers, j].set(new_j).at[walkers, i].set(new_i)
        allowed = ((levels >= 0) & (levels < n_levels)).all(axis=1) & ((kind == 0) | (i != j))
        levels = jnp.where(allowed[:, None], levels, memo)
        new = jnp.asarray(self._values)[np.arange(size), levels].astype(x.dtype)
        allowed &= self.space.contains(new) & (new != x).any(axis=1)
        return Proposal(jnp.where(allowed[:, None], new, x)), allowed.astype(float), levels
