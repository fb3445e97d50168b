"""Samplers for several members, and for a density matrix, made from one for a single state."""

import dataclasses
import functools
from dataclasses import dataclass
from operator import attrgetter
from typing import cast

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


@dataclass(frozen=True, eq=False)
class Composed:
    """A sampler that has the counts and the statistics of the one inside it."""

    inner: Sampler

    space = property(attrgetter("inner.space"))
    n_chains = property(attrgetter("inner.n_chains"))
    n_samples = property(attrgetter("inner.n_samples"))
    is_exact = property(attrgetter("inner.is_exact"))
    statistics = property(attrgetter("inner.statistics"))
    batches_for = property(attrgetter("inner.batches_for"))

    @property
    def burn_in_batches(self) -> int:
        return self.inner.burn_in_batches

    def for_measuring(self) -> Sampler:
        """Return the same composition of the inner sampler's choice."""
        inner = self.inner.for_measuring()
        composed = self if inner is self.inner else dataclasses.replace(self, inner=inner)
        return cast(Sampler, composed)


@dataclass(frozen=True, eq=False)
class EachMember(Composed):
    """Gives each state of each system chains of its own. Walkers are [chains, members, sites].

    A batch holds all states of `n_active` systems, which are drawn anew each time.
    """

    n_levels: int
    n_systems: int
    n_active: int

    @property
    def burn_in_batches(self) -> int:
        """Enough batches for each system to have its turns."""
        return self.inner.burn_in_batches * -(-self.n_systems // self.n_active)

    def of_member(self, state: SamplerState, index: int) -> tuple[Sampler, SamplerState | None]:
        return self.inner.of_member(self._of_one(state, index), 0)

    @staticmethod
    def _of_one(state: SamplerState, member: Array | int) -> SamplerState:
        one = jax.tree.map(lambda leaf: leaf[:, member], state.replace(acceptance=None))
        return one.replace(acceptance=state.acceptance)

    def init(self, key: Array, comm: Communicator) -> SamplerState:
        def one(member: Array) -> SamplerState:
            system = () if self.n_systems == 1 else (member % self.n_systems,)
            return self.inner.init(jax.random.fold_in(key, member), comm, *system)

        each = jax.vmap(one, out_axes=1)(jnp.arange(self.n_levels * self.n_systems))
        return each.replace(acceptance=each.acceptance[:, 0])

    def sample(
        self, psi: Wavefunction, state: SamplerState, key: Array, comm: Communicator
    ) -> tuple[SamplerState, Batch]:
        """Return the advanced chains, and a batch of the active members."""
        n_systems, stored = self.n_systems, state.replace(acceptance=None)
        systems, has_system = jnp.arange(n_systems), None
        if self.n_active < n_systems:
            key, choice = jax.random.split(key)
            systems = jnp.sort(jax.random.permutation(choice, n_systems)[: self.n_active])
            has_system = jnp.zeros(n_systems, bool).at[systems].set(True)
        members = (n_systems * jnp.arange(self.n_levels)[:, None] + systems).ravel()

        def one(member_and_key: tuple[Array, Array]) -> tuple[SamplerState, Batch]:
            member, key = member_and_key
            chains = self._of_one(state, member)
            return self.inner.sample(psi.state(member // n_systems), chains, key, comm)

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


@dataclass(frozen=True, eq=False)
class WithDiagonal(Composed):
    """Samples |rho|^2 for the cost, and beside it rho's diagonal for observables."""

    inner: Metropolis | ExactSum

    @functools.cached_property
    def diagonal(self) -> Metropolis | ExactSum:
        """The sampler of the diagonal, whose entries are probabilities themselves."""
        space = DiagonalSpace(SpinSpace(self.inner.space.size // 2))
        if isinstance(self.inner, ExactSum):
            return ExactSum(space, target=1.0)
        rule = SpinMoves(space, _row_and_column(space), [])
        sweep_size = self.inner.sweep_size // 2 | 1
        return dataclasses.replace(
            self.inner, rule=rule, sweep_size=sweep_size, power=1.0, measuring_power=1.0, target=1.0
        )

    def of_member(self, state: SamplerState, index: int) -> tuple[Sampler, SamplerState | None]:
        return self.diagonal, state.diagonal

    def init(self, key: Array, comm: Communicator) -> SamplerState:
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
