"""Moves for fermions that are doped or strongly coupled, where a hop alone is seldom accepted."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy.sparse import coo_array, triu

from vmc.kernels.flips import PAIR, WORD, Proposal, Swaps, flipped
from vmc.samplers.rules import SpinMoves, TunedRule, checked_pairs, connected, count_open
from vmc.spaces.fermions import FermionSpace

# Charges and spins must both keep moving, however few of their moves are accepted.
_LEAST_SHARE_NEAR, _LEAST_SHARE_FURTHER = 0.15, 0.04
_ADAPTATION = 0.2


class Memo(NamedTuple):
    """What each walker remembers."""

    open_hops: Array
    """One bit for each hop, [n, words]."""
    taken: Array
    """The accepted moves of each kind, [n, kinds]."""


class SwapRule(TunedRule):
    """Hops, and swaps of all that two sites hold, across the bonds and to further neighbours.

    A move draws its kind, and then one of the hops of that reach which are open. In a swap, the
    other species hops between the same sites too, if it can: that exchanges two spins, or moves a
    pair. Without double occupancy it always does, so no proposal leaves the space.

    The `tuning` is the share of each kind. It follows the acceptance of that kind.
    """

    def __init__(self, space: FermionSpace, bonds: ArrayLike) -> None:
        n_sites, has_spin = space.n_orbitals, len(space.counts) > 1
        self.space, self.n_flips = space, PAIR * len(space.counts)
        near = connected(checked_pairs(bonds, n_sites), n_sites)
        reaches = [(near, _LEAST_SHARE_NEAR), (_further(near, n_sites), _LEAST_SHARE_FURTHER)]
        choices = (False, True) if has_spin and space.double_occupancy else (has_spin,)
        hops, kinds, least_shares = np.zeros((0, 2), int), [], []
        for pairs, least_share in reaches[: 1 + bool(reaches[1][0].size)]:
            first, hops = len(hops), np.vstack([hops, space.for_each_species(pairs)])
            # A reach fills whole words. A hop from a mode to itself is never open.
            hops = np.pad(hops, ((0, WORD - len(hops) % WORD), (0, 0)))
            kinds += [(first // WORD, len(hops) // WORD, swaps) for swaps in choices]
            least_shares += [least_share] * len(choices)
        self._hops, self._kinds = SpinMoves(space, [], hops), np.array(kinds, np.int32)
        self._partners = ((hops + n_sites) % space.size).astype(np.int32)
        self._least_shares = np.array(least_shares)
        self.initial_tuning = tuple(self._least_shares / self._least_shares.sum())

    @property
    def tables(self) -> Swaps:
        """What the compiled kernels read."""
        return Swaps(*self._hops.tables, self._partners, self._kinds)

    def noise(self, key: Array, n_proposals: int) -> Array:
        """Return uniform numbers to pick a hop, to pick a kind, and to accept the move."""
        return jax.random.uniform(key, (n_proposals, 3))

    def start(self, x: Array) -> Memo:
        return Memo(self._hops.start(x), jnp.zeros((len(x), len(self._kinds)), int))

    def kinds(self, noise: Array) -> Array:
        """Return the kind of each proposal, for noise [n, ..., 3]."""
        bounds = jnp.cumsum(self.conditions.tuning, axis=1)[:, :-1]
        return (jnp.expand_dims(bounds, range(1, noise.ndim - 1)) <= noise[..., 1:2]).sum(axis=-1)

    def propose(self, memo: Memo, x: Array, noise: Array) -> tuple[Proposal, Array, Memo]:
        """Pick the same move as the compiled kernels do from the same numbers."""
        kind, words = self.kinds(noise), np.arange(memo.open_hops.shape[1])
        first, end, swaps = jnp.asarray(self._kinds)[kind].T[..., None]

        def in_reach(bits: Array) -> Array:
            return jnp.where((first <= words) & (words < end), bits, 0)

        hop, n_open = self._hops.picked(in_reach(memo.open_hops), noise[:, 0])
        own, other = (
            jnp.asarray(table).at[hop].get(mode="clip")
            for table in (self._hops.sites, self._partners)
        )
        is_open = jnp.diff(jnp.take_along_axis(x, other, axis=1)) != 0
        sites = jnp.hstack([own, jnp.where(is_open & (swaps > 0), other, -1)])[:, : self.n_flips]
        after = self._hops.toggled(memo.open_hops, sites)
        correction = n_open / jnp.maximum(count_open(in_reach(after)), 1).astype(float)
        taken = memo.taken + (kind[:, None] == np.arange(len(self._kinds)))
        return Proposal(flipped(x, sites), sites), correction, Memo(after, taken)

    def rates(self, memo: Memo, sweep_size: int) -> Array:
        return memo.taken / sweep_size

    def adapted(self, tuning: Array, rates: Array) -> Array:
        """Share out by acceptance what the least shares leave."""
        acceptance, least = rates / tuning + 1e-9, self._least_shares
        aim = least + (1 - least.sum()) * acceptance / acceptance.sum(axis=-1, keepdims=True)
        return tuning + _ADAPTATION * (aim - tuning)


def _further(bonds: np.ndarray, n_sites: int) -> np.ndarray:
    """Return the pairs without a bond that the most paths of two bonds join."""
    one_way = coo_array((np.ones(len(bonds)), bonds.T), shape=(n_sites, n_sites))
    links = (one_way + one_way.T).tocsr().sign()
    paths = links @ links
    paths = triu(paths - paths * links, 1).tocoo()
    is_most = paths.data == max(paths.data.max(initial=0), 1)
    return np.column_stack([paths.row[is_most], paths.col[is_most]])
