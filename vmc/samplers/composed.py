"""Samplers for several members, and for a density matrix, made from one for a single state."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.parallel.communicator import Communicator
from vmc.samplers.base import Sampler, SamplerState
from vmc.samplers.exact import ExactSum
from vmc.samplers.metropolis import Metropolis
from vmc.samplers.rules import SpinMoves
from vmc.spaces.base import Space
from vmc.spaces.spins import DiagonalSpace, SpinSpace
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction


class Composed:
    """A sampler that has the counts and the statistics of the one inside it."""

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


class EachMember(Composed):
    """Gives each state of each system chains of its own. Walkers are [chains, members, sites].

    A batch holds all states of `n_active` systems, which are drawn anew each time.
    """

    def __init__(self, inner: Sampler, n_states: int, n_active: int | None = None) -> None:
        super().__init__(inner)
        self._n_states, self._n_systems = n_states, getattr(inner.space, "n_systems", 1)
        self._n_active = min(n_active or self._n_systems, self._n_systems)
        self.burn_in_batches *= -(-self._n_systems // self._n_active)

    def of_member(self, state: SamplerState, index: int) -> tuple[Sampler, SamplerState | None]:
        """Return one member's chains."""
        return self.inner.of_member(self._own(state, index), 0)

    @staticmethod
    def _own(state: SamplerState, member: Array | int) -> SamplerState:
        own = jax.tree.map(lambda leaf: leaf[:, member], state.replace(acceptance=None))
        return own.replace(acceptance=state.acceptance)

    def init(self, key: Array, comm: Communicator) -> SamplerState:
        """Return this rank's starting walkers."""

        def one(member: Array) -> SamplerState:
            system = () if self._n_systems == 1 else (member % self._n_systems,)
            return self.inner.init(jax.random.fold_in(key, member), comm, *system)

        each = jax.vmap(one, out_axes=1)(jnp.arange(self._n_states * self._n_systems))
        return each.replace(acceptance=each.acceptance[:, 0])

    def sample(
        self, psi: Wavefunction, state: SamplerState, key: Array, comm: Communicator
    ) -> tuple[SamplerState, Batch]:
        """Return the advanced chains, and a batch of the active members."""
        n_systems, stored = self._n_systems, state.replace(acceptance=None)
        systems, has_system = jnp.arange(n_systems), None
        if self._n_active < n_systems:
            key, choice = jax.random.split(key)
            systems = jnp.sort(jax.random.permutation(choice, n_systems)[: self._n_active])
            has_system = jnp.zeros(n_systems, bool).at[systems].set(True)
        members = (n_systems * jnp.arange(self._n_states)[:, None] + systems).ravel()

        def one(member_and_key: tuple[Array, Array]) -> tuple[SamplerState, Batch]:
            member, key = member_and_key
            own = self._own(state, member)
            return self.inner.sample(psi.state(member // n_systems), own, key, comm)

        after, batches = jax.lax.map(one, (members, jax.random.split(key, len(members))))
        chains = jax.tree.map(
            lambda old, new: old.at[:, members].set(new.swapaxes(0, 1)),
            stored,
            after.replace(acceptance=None),
        )
        batch = jax.tree.map(lambda stacked: jax.lax.collapse(stacked, 0, 2), batches)
        acceptance = after.acceptance.mean(axis=0)
        return chains.replace(acceptance=acceptance), batch.replace(has_system=has_system)


def _row_and_column(space: Space) -> np.ndarray:
    return np.arange(space.size).reshape(2, -1).T


def density_moves(space: Space, bonds: np.ndarray) -> SpinMoves:
    """Return flips of a spin in the row, the column or both, since rho may be nearly diagonal."""
    singles = np.column_stack([np.arange(space.size), np.full(space.size, -1)])
    return SpinMoves(space, np.vstack([singles, _row_and_column(space)]), bonds)


class WithDiagonal(Composed):
    """Samples |rho|^2 for the cost, and beside it rho's diagonal for observables."""

    def __init__(self, inner: Metropolis | ExactSum) -> None:
        super().__init__(inner)
        space = DiagonalSpace(SpinSpace(inner.space.size // 2))
        self.diagonal: Any = ExactSum(space) if self.is_exact else copy.copy(inner)
        self.diagonal.target = 1.0
        if isinstance(self.diagonal, Metropolis):
            self.diagonal.space = space
            self.diagonal.power = self.diagonal.measuring_power = 1.0
            self.diagonal.rule = SpinMoves(space, _row_and_column(space), [])
            self.diagonal.sweep_size = self.diagonal.sweep_size // 2 | 1

    def of_member(self, state: SamplerState, index: int) -> tuple[Sampler, SamplerState | None]:
        """Return the chains on the diagonal."""
        return self.diagonal, state.diagonal

    def init(self, key: Array, comm: Communicator) -> SamplerState:
        """Return this rank's starting walkers."""
        diagonal = None if self.is_exact else self.diagonal.init(jax.random.fold_in(key, 1), comm)
        return self.inner.init(key, comm).replace(diagonal=diagonal)

    def sample(
        self, psi: Wavefunction, state: SamplerState, key: Array, comm: Communicator
    ) -> tuple[SamplerState, Batch]:
        """Return the advanced chains, and a batch with its diagonal."""
        own_key, diagonal_key = jax.random.split(key)
        before = state.diagonal or self.diagonal.init(key, comm)
        after, diagonal = self.diagonal.sample(psi, before, diagonal_key, comm)
        state, batch = self.inner.sample(psi, state, own_key, comm)
        kept = None if self.is_exact else after
        return state.replace(diagonal=kept), batch.replace(diagonal=diagonal)
