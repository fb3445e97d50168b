"""Moves among determinants, for a state that one of them dominates."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.flips import Proposal
from vmc.spaces.fermions import FermionSpace

_SHARE_OF_JUMPS = 1 / 3


class ExcitationRule:
    """Excites one or two electrons at random, or jumps between the reference and its neighbours.

    Random moves alone would rarely leave the reference, and even more rarely find it again.

    Args:
        reference: The dominant determinant, where the chains start.
        neighbours: Other determinants, [m, modes].
        chances: How often a jump from the reference should go to each.
    """

    n_flips = None

    def __init__(
        self,
        space: FermionSpace,
        reference: np.ndarray,
        neighbours: np.ndarray,
        chances: np.ndarray,
    ) -> None:
        self.space, self._reference = space, reference.astype(np.int8)
        # Two determinants share a 64-bit label with negligible probability.
        self._codes = np.random.default_rng(0).integers(2**64, size=space.size, dtype=np.uint64)
        listed = np.vstack([reference, neighbours]).astype(np.int8)
        labels = listed.astype(np.uint64) @ self._codes
        order = np.argsort(labels)
        self._listed, self._labels = listed[order], labels[order]
        self._chances = np.append(0, chances / chances.sum())[order]

    def initial_walker(self, key: Array) -> Array:
        """Return the reference."""
        return jnp.asarray(self._reference)

    def noise(self, key: Array, n_proposals: int) -> Array:
        """Return uniform numbers for the kind of move, two excitations, and accepting."""
        return jax.random.uniform(key, (n_proposals, 6))

    def start(self, x: Array) -> None:
        """Remember nothing."""

    def propose(self, memo: None, x: Array, noise: Array) -> tuple[Proposal, Array, None]:
        """Return a jump, a single or a double excitation. The last two are symmetric."""
        kind, once = noise[:, :1], self._excited(x, noise[:, 1], noise[:, 2])
        is_double = kind > (1 + _SHARE_OF_JUMPS) / 2
        random = jnp.where(is_double, self._excited(once, noise[:, 3], noise[:, 4]), once)
        jumped, odds = self._jumped(x, noise[:, 1])
        new = jnp.where(kind < _SHARE_OF_JUMPS, jumped, random)
        correction = jnp.where(kind[:, 0] < _SHARE_OF_JUMPS, odds, 1) * (new != x).any(axis=1)
        return Proposal(new), correction, None

    def _excited(self, x: Array, which: Array, where: Array) -> Array:
        def nth(is_open: Array, uniform: Array) -> Array:
            passed = jnp.cumsum(is_open, axis=1, dtype=jnp.int32)
            return is_open & (passed == 1 + (uniform[:, None] * passed[:, -1:]).astype(jnp.int32))

        origin = nth(x > 0, which)
        is_alike = self.space.by_species(origin).any(axis=2).repeat(self.space.n_orbitals, axis=1)
        target = nth(is_alike & (x == 0), where)
        return jnp.where((origin | target) & target.any(axis=1, keepdims=True), 1 - x, x)

    def _jumped(self, x: Array, uniform: Array) -> tuple[Array, Array]:
        chances, labels = jnp.asarray(self._chances), jnp.asarray(self._labels)
        label = (x.astype(jnp.uint64) * self._codes).sum(axis=1)
        here = jnp.searchsorted(labels, label)
        back = jnp.where(labels.at[here].get(mode="clip") == label, chances[here], 0)
        ends = np.cumsum(self._chances)
        there = jnp.searchsorted(ends / ends[-1], uniform, side="right")
        is_reference = (x == self._reference).all(axis=1)
        new = jnp.where(is_reference[:, None], jnp.asarray(self._listed)[there], self._reference)
        return new, jnp.where(is_reference, 1 / chances[there], back)
