"""Moves of SU(2) walkers: Langevin steps of all spins, in turn with Haar draws of a few."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.flips import Proposal
from vmc.samplers.rules import TunedRule
from vmc.spaces.quaternions import QuaternionSpace, times_generator, turned, unit

_TARGETS = np.array([0.574, 0.234])
_FACTOR, _WIDEST_STEP = 1.1, 1.0


class _Memo(NamedTuple):
    drift: Array
    """The mean of the next Langevin step, [n, sites, 3]."""
    accepted: Array
    """[n, 2]"""


class QuaternionMoves(TunedRule):
    """The tuning is the width of a Langevin step, and the mean number of sites in a Haar draw."""

    initial_tuning = (0.3, 1.5)

    def __init__(self, space: QuaternionSpace) -> None:
        self.space = space

    def adapted(self, tuning: Array, rates: Array) -> Array:
        """Grow each by a fixed factor while more than its target is accepted, or else shrink it."""
        moved = tuning * _FACTOR ** jnp.clip(10 * (rates - _TARGETS), -1, 1)
        return jnp.clip(moved, np.array([1e-4, 1]), np.array([_WIDEST_STEP, self.space.n_sites]))

    def rates(self, memo: _Memo, sweep_size: int) -> Array:
        """Return the accepted moves of each kind, in units of those in a sweep."""
        return memo.accepted / np.array([-(-sweep_size // 2), max(sweep_size // 2, 1)])

    def noise(self, key: Array, n_proposals: int) -> Array:
        """Return four normal numbers and a uniform one for each site, and then three more."""
        normal, uniform = jax.random.split(key)
        n_sites, is_haar = self.space.n_sites, jnp.arange(n_proposals) % 2
        steps = jax.random.normal(normal, (n_proposals, 4 * n_sites))
        return jnp.column_stack(
            [steps, is_haar, jax.random.uniform(uniform, (n_proposals, n_sites + 2))]
        )

    def start(self, x: Array) -> _Memo:
        return _Memo(self._drift(x)[0], jnp.zeros((len(x), 2)))

    def propose(self, memo: _Memo, x: Array, noise: Array) -> tuple[Proposal, Array, _Memo]:
        """Return the moves. The way back from a Langevin step z is -z."""
        space, n_sites = self.space, self.space.n_sites
        normal, kind, lots, sure, _ = jnp.split(noise, np.cumsum([4 * n_sites, 1, n_sites, 1]), 1)
        old, normal = space.quaternions(x), normal.reshape(len(x), n_sites, 4)
        width, count = self.conditions.tuning[:, :1, None], self.conditions.tuning[:, 1:]
        z = memo.drift + width * normal[..., :3]
        # Each site is drawn with the same chance, and one more always.
        chance = (count - 1) / n_sites
        is_drawn = (lots < chance) | (np.arange(n_sites) == (sure * n_sites).astype(int))
        drawn = jnp.where(is_drawn[..., None], unit(normal), old)
        new = space.with_quaternions(x, jnp.where(kind[..., None] > 0, drawn, turned(old, z)))
        drift, log_psi = self._drift(new)
        logs = (normal[..., :3] ** 2 - ((z + drift) / width) ** 2).sum(axis=(1, 2)) / 2
        after = _Memo(drift, memo.accepted + jnp.hstack([1 - kind, kind]))
        return Proposal(new, log_psi=log_psi), jnp.where(kind[:, 0] > 0, 1, jnp.exp(logs)), after

    def _drift(self, x: Array) -> tuple[Array, Array]:
        (log_model, powers, tuning), q = self.conditions, self.space.quaternions(x)

        def log_psi(z: Array) -> Array:
            return log_model(self.space.with_quaternions(x, q + times_generator(q, z)))

        values, transpose = jax.vjp(log_psi, jnp.zeros((*q.shape[:2], 3)))
        (slopes,) = transpose(jnp.ones_like(values))
        drift = (powers * tuning[:, 0] ** 2 / 2)[:, None, None] * slopes
        # The gradient diverges at a node.
        return jnp.clip(jnp.nan_to_num(drift), -1, 1), values
