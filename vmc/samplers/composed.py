"""Samplers for several states, and for a density matrix, made from one for a single state."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.batch import Batch
from vmc.parallel.communicator import Communicator
from vmc.samplers.base import Sampler, SamplerState
from vmc.samplers.exact import ExactSum
from vmc.samplers.metropolis import Metropolis
from vmc.samplers.rules import SpinMoves
from vmc.spaces import DiagonalSpace, Space, SpinSpace
from vmc.wavefunction import Wavefunction


class _Composed:
    def __init__(self, inner: Sampler) -> None:
        self.inner, self.space, self.statistics = inner, inner.space, inner.statistics
        self.n_chains, self.n_samples, self.is_exact = (
            inner.n_chains,
            inner.n_samples,
            inner.is_exact,
        )
        self.burn_in_batches, self.batches_for = inner.burn_in_batches, inner.batches_for

    def for_measuring(self) -> Any:
        """Return the same composition of the inner sampler's choice."""
        if (inner := self.inner.for_measuring()) is self.inner:
            return self
        new = copy.copy(self)
        new.inner = inner
        return new


class EachState(_Composed):
    """Gives each state chains of its own. Walkers are [chains, states, sites]."""

    def __init__(self, inner: Sampler, n_states: int) -> None:
        super().__init__(inner)
        self._n_states = n_states

    def of_state(self, state: SamplerState, index: int) -> tuple[Sampler, SamplerState]:
        """Return one state's chains."""
        return self.inner, state.replace(walkers=state.walkers[:, index])

    def init(self, key: Array, comm: Communicator) -> SamplerState:
        """Return this rank's starting walkers."""
        each = [self.inner.init(jax.random.fold_in(key, i), comm) for i in range(self._n_states)]
        return each[0].replace(walkers=jnp.stack([one.walkers for one in each], axis=1))

    def sample(
        self, psi: Wavefunction, state: SamplerState, key: Array, comm: Communicator
    ) -> tuple[SamplerState, Batch]:
        """Return the advanced chains, and a batch whose members are the states."""

        def one(psi: Wavefunction, walkers: Array, key: Array) -> tuple[SamplerState, Batch]:
            return self.inner.sample(psi, state.replace(walkers=walkers), key, comm)

        keys = jax.random.split(key, self._n_states)
        after, batches = psi.map_states(one, state.walkers.swapaxes(0, 1), keys)
        chains = SamplerState(after.walkers.swapaxes(0, 1), after.acceptance.mean(axis=0))
        return chains, jax.tree.map(lambda stacked: jax.lax.collapse(stacked, 0, 2), batches)


def _row_and_column(space: Space) -> np.ndarray:
    return np.arange(space.size).reshape(2, -1).T


def density_moves(space: Space, bonds: np.ndarray) -> SpinMoves:
    """Return flips of a spin in the row, the column or both, since rho may be nearly diagonal."""
    singles = np.column_stack([np.arange(space.size), np.full(space.size, -1)])
    return SpinMoves(space, np.vstack([singles, _row_and_column(space)]), bonds)


class WithDiagonal(_Composed):
    """Samples |rho|^2 for the cost, and beside it rho's diagonal for observables."""

    def __init__(self, inner: Metropolis | ExactSum) -> None:
        super().__init__(inner)
        space = DiagonalSpace(SpinSpace(inner.space.size // 2))
        self.diagonal: Any = ExactSum(space) if self.is_exact else copy.copy(inner)
        self.diagonal.target = 1.0
        if isinstance(self.diagonal, Metropolis):
            self.diagonal.space, self.diagonal.power = space, 1.0
            self.diagonal.rule = SpinMoves(space, _row_and_column(space), [])
            self.diagonal.sweep_size = self.diagonal.sweep_size // 2 | 1

    def of_state(self, state: SamplerState, index: int) -> tuple[Sampler, SamplerState | None]:
        """Return the chains on the diagonal."""
        own = None if state.diagonal is None else SamplerState(state.diagonal, state.acceptance)
        return self.diagonal, own

    def init(self, key: Array, comm: Communicator) -> SamplerState:
        """Return this rank's starting walkers."""
        diagonal = self.diagonal.init(jax.random.fold_in(key, 1), comm).walkers
        return self.inner.init(key, comm).replace(diagonal=None if self.is_exact else diagonal)

    def sample(
        self, psi: Wavefunction, state: SamplerState, key: Array, comm: Communicator
    ) -> tuple[SamplerState, Batch]:
        """Return the advanced chains, and a batch with its diagonal."""
        own_key, diagonal_key = jax.random.split(key)
        before = self.of_state(state, 0)[1] or self.diagonal.init(key, comm)
        after, diagonal = self.diagonal.sample(psi, before, diagonal_key, comm)
        state, batch = self.inner.sample(psi, state, own_key, comm)
        walkers = None if self.is_exact else after.walkers
        return state.replace(diagonal=walkers), batch.replace(diagonal=diagonal)
