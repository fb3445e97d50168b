"""Samples that also reach the zeros of psi, where H psi need not vanish (Wan and others, 2026)."""

import dataclasses
from dataclasses import dataclass
from typing import Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array

from vmc.kernels.chunks import map_chunks
from vmc.kernels.flips import Changes
from vmc.parallel.communicator import Communicator
from vmc.samplers.base import SamplerState
from vmc.samplers.metropolis import Metropolis
from vmc.wavefunction.batch import Batch, normalised
from vmc.wavefunction.psi import Wavefunction

_CHANCE = 0.3


class Neighbours(Protocol):
    """The changes of a Hermitian operator, each of which therefore has its inverse among them."""

    changes: Changes

    def elements(self, x: Array) -> Array:
        """Return [n, 1 + changes], which after the first are 0 where a change is closed."""


@dataclass(frozen=True, eq=False)
class Blurred(Metropolis):
    """Each sample, but not its chain, tries one of the M changes with the chance q.

    With m of them open at y, that gives y the density

        |psi(y)|^power (1 - q m / M + (q / M) sum over open x of |psi(x) / psi(y)|^power).
    """

    neighbours: Neighbours = dataclasses.field(kw_only=True)

    @classmethod
    def of(cls, chains: Metropolis, neighbours: Neighbours) -> Self:
        """Return the same chains, with their samples blurred."""
        fields = {each.name: getattr(chains, each.name) for each in dataclasses.fields(chains)}
        return cls(**fields, neighbours=neighbours)

    def sample(
        self, psi: Wavefunction, state: SamplerState, key: Array, comm: Communicator
    ) -> tuple[SamplerState, Batch]:
        """Advance this rank's chains, and blur what they have visited."""
        state, batch = super().sample(psi, state, key, comm)
        keys, shape = self._further_keys(key, comm), batch.weights.shape
        lots = jax.vmap(lambda key: jax.random.uniform(key, shape[2:]))(keys).ravel()
        moved, log_weights = map_chunks(
            lambda rows: self._blurred(psi, *rows), (batch.rows, lots), psi.ansatz.chunk_size
        )
        is_real = comm.shard(self.n_chains).is_real[:, None]
        log_weights = jnp.where(is_real, log_weights.reshape(shape), -jnp.inf)
        weights, log_norm = normalised(log_weights, comm)
        return state, Batch(moved.reshape(batch.walkers.shape), weights, log_norm[None])

    def _blurred(self, psi: Wavefunction, x: Array, lots: Array) -> tuple[Array, Array]:
        changes, walkers = self.neighbours.changes, jnp.arange(len(x))
        share = _CHANCE / len(changes.sites)
        tried = jnp.minimum(lots // share, len(changes.sites) - 1).astype(int)
        moves = (lots < _CHANCE) & (self.neighbours.elements(x)[walkers, 1 + tried] != 0)
        y = jnp.where(moves[:, None], changes.applied(x, psi.levels)[walkers, tried], x)
        is_open = self.neighbours.elements(y)[:, 1:] != 0
        inflow = jnp.abs(psi.change_ratios(y, changes, is_open)) ** self.power - is_open
        log_weights = -jnp.log1p(share * inflow.sum(axis=1))
        if self.power != self.target:
            log_weights += (self.target - self.power) * psi.log_model(y).real
        return y, log_weights
