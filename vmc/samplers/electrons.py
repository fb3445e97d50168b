"""Moves of all electrons at once, each by a step that suits its distance from the nuclei."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from vmc.kernels.flips import Proposal
from vmc.samplers.rules import TunedRule
from vmc.spaces.molecule import MoleculeSpace, distances

_WIDEST_STEP = 3.0


class _Memo(NamedTuple):
    widths: Array
    """The width of each electron's next step, [n, electrons, 1]."""
    centres: Array
    accepted: Array


class ElectronMoves(TunedRule):
    """Gaussian steps; or with `langevin`, steps that also drift up the gradient of |psi|."""

    def __init__(self, space: MoleculeSpace, langevin: bool = False) -> None:
        self.space, self._langevin = space, langevin
        self.initial_tuning = (0.5 / space.n_fermions**0.5,)

    def adapted(self, tuning: Array, rates: Array) -> Array:
        """Widen the steps while more than about half are accepted."""
        target = 0.574 if self._langevin else 0.45
        return jnp.minimum(tuning * jnp.exp(rates - target), _WIDEST_STEP)

    def rates(self, memo: _Memo, sweep_size: int) -> Array:
        return memo.accepted[:, None] / sweep_size

    def noise(self, key: Array, n_proposals: int) -> Array:
        """Return a normal number for each coordinate, and a uniform one to accept by."""
        steps, accept = jax.random.split(key)
        normal = jax.random.normal(steps, (n_proposals, 3 * self.space.n_fermions))
        return jnp.column_stack([normal, jax.random.uniform(accept, (n_proposals,))])

    def start(self, x: Array) -> _Memo:
        """Return the distribution of each walker's next step."""
        return self._at(x, jnp.zeros(len(x)))[0]

    def propose(self, memo: _Memo, x: Array, noise: Array) -> tuple[Proposal, Array, _Memo]:
        """Return the moves, with the Hastings factor of their unequal widths and drifts."""
        old, nuclei = self.space.split(x)
        there = noise[:, :-1].reshape(old.shape)
        new = self.space.join(memo.centres + memo.widths * there, nuclei)
        after, log_psi = self._at(new, memo.accepted + 1)
        back = (old - after.centres) / after.widths
        logs = (there**2 - back**2) / 2 + jnp.log(memo.widths / after.widths)
        return Proposal(new, log_psi=log_psi), jnp.exp(logs.sum(axis=(1, 2))), after

    def _at(self, x: Array, accepted: Array) -> tuple[_Memo, Array | None]:
        (log_model, powers, tuning), (electrons, nuclei) = self.conditions, self.space.split(x)
        r = distances(electrons[:, :, None] - nuclei[:, None])
        # Core electrons need short steps, and would otherwise set the pace for all.
        reach = jnp.sqrt(((r + 1 / self.space.sharpness) / 2).min(axis=2, keepdims=True))
        widths = tuning[:, :, None] * reach * jnp.minimum(reach, 1)
        if not self._langevin:
            return _Memo(widths, electrons, accepted), None
        log_psi, transpose = jax.vjp(log_model, x)
        slopes = self.space.split(transpose(jnp.ones_like(log_psi))[0])[0]
        drift = jnp.nan_to_num(powers[:, None, None] / 2 * widths * slopes, posinf=0, neginf=0)
        # The gradient diverges at a node, and would throw the walker far away.
        drift /= jnp.sqrt(1 + (drift**2).sum(axis=2, keepdims=True) / 2)
        return _Memo(widths, electrons + widths * drift, accepted), log_psi
