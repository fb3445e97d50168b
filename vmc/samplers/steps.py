"""Moves between any levels, of any number of sites."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.flips import Changes, Proposal, Steps, flipped
from vmc.spaces.base import LocalSpace
from vmc.spaces.mixed import has_only_charges


class StepMoves:
    """Picks uniformly among changes, and rejects one that would leave the space.

    The changes must keep the space's charges, and with each must come its reverse.
    """

    def __init__(self, space: LocalSpace, changes: Changes) -> None:
        self.space, self.changes, self.n_flips = space, changes, changes.sites.shape[1]
        self._tops = np.broadcast_to(space.levels.tops, space.size).copy()

    @property
    def tables(self) -> Steps | None:
        """What the compiled kernels read. They know of no constraint but charges."""
        return Steps(*self.changes, self._tops) if has_only_charges(self.space) else None

    def noise(self, key: Array, n_proposals: int) -> Array:
        """Return uniform numbers to pick a move and to accept it."""
        return jax.random.uniform(key, (n_proposals, 2))

    def start(self, x: Array) -> Array:
        """Return room for a kernel to list the flips of a move."""
        return jnp.zeros((len(x), self.n_flips), int)

    def propose(self, memo: Array, x: Array, noise: Array) -> tuple[Proposal, Array, Array]:
        """Pick the same move as the compiled kernels do from the same number."""
        levels, move = self.space.levels, (noise[:, 0] * len(self.changes.sites)).astype(int)
        sites, steps = (jnp.asarray(table)[move] for table in self.changes)
        now = (x > 0).reshape(len(x), -1, levels.width).sum(axis=2)
        places = jnp.take_along_axis(now, sites, axis=1, mode="clip") + steps - (steps > 0)
        places = jnp.where(steps == 0, 0, places)
        is_within = (places >= 0) & (places < jnp.asarray(self._tops)[sites])
        is_allowed = ((sites < 0) | is_within).all(axis=1)
        spins = jnp.where((sites < 0) | ~is_allowed[:, None], -1, levels.width * sites + places)
        if not has_only_charges(self.space):
            is_allowed &= self.space.contains(levels.from_unary(flipped(x, spins)))
            spins = jnp.where(is_allowed[:, None], spins, -1)
        return Proposal(flipped(x, spins), spins), is_allowed.astype(float), memo
