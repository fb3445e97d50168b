"""The sum over all basis states, shared among the ranks."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.config.sealed import Sealed
from vmc.parallel.communicator import Communicator
from vmc.samplers.base import SamplerState
from vmc.spaces.base import Space, require_listable
from vmc.spaces.foreign import as_space
from vmc.spaces.groups import Group
from vmc.stats import exact_statistics
from vmc.wavefunction.batch import WEIGHT_OF_ROUNDING, Batch, normalised, off_the_nodes
from vmc.wavefunction.psi import Wavefunction


class ExactSum(Sealed):
    """Takes every configuration of a small space once, with the weight |psi|^target."""

    burn_in_batches = 0
    is_exact = True
    statistics = staticmethod(exact_statistics)

    def __init__(self, space: Space, *, target: float = 2.0) -> None:
        self.space, self.target = as_space(space), target
        require_listable(self.space)
        self._n_rows = int(self.space.n_states)
        self._seal()

    @property
    def n_chains(self) -> int:
        """Each configuration counts as a chain of one sample."""
        return self._n_rows

    n_samples = n_chains

    def for_measuring(self) -> "ExactSum":
        return self

    def of_member(self, state: SamplerState, index: int) -> tuple["ExactSum", SamplerState]:
        return self, state

    def batches_for(self, n_samples: int) -> int:
        """Return 1: a second batch would be the same."""
        return 1

    def _states(self) -> np.ndarray:
        return self.space.all_states()

    def _log_counts(self, comm: Communicator) -> Array | float:
        return 0.0

    def init(self, key: Array, comm: Communicator) -> SamplerState:
        shard = comm.shard(self.n_chains)
        states = jnp.asarray(self._states())[shard.indices]
        return SamplerState(states, jnp.ones(shard.size))

    def sample(
        self, psi: Wavefunction, state: SamplerState, key: Array, comm: Communicator
    ) -> tuple[SamplerState, Batch]:
        """Return this rank's basis states with their probabilities."""
        is_real = comm.shard(self.n_chains).is_real
        log_weights = self.target * psi.log_amplitudes(state.walkers).real + self._log_counts(comm)
        log_weights = jnp.where(is_real, log_weights, -jnp.inf)
        weights, _ = normalised(log_weights, comm)
        # A table's amplitudes have no rounding, and one that had no weight would never move again.
        if not getattr(psi.ansatz.model, "lists_its_amplitudes", False):
            weights = jnp.where(weights > WEIGHT_OF_ROUNDING, weights, 0)
        walkers = off_the_nodes(state.walkers, weights, comm)
        return state, Batch(walkers[None, :, None], weights[None, :, None])


class OrbitSum(ExactSum):
    """Takes one configuration for all its images, which serves what a group leaves unchanged."""

    def __init__(self, space: Space, group: Group) -> None:
        super().__init__(space)
        states = self.space.all_states()
        multipliers = np.random.default_rng(0).integers(2**63, size=space.size)
        hashes = (
            group[[g]].images(states)[:, 0].astype(int) @ multipliers for g in range(len(group))
        )
        least = functools.reduce(np.minimum, hashes)
        _, firsts, self._counts = np.unique(least, return_index=True, return_counts=True)
        self._representatives = states[firsts]
        self._n_rows = len(firsts)

    def _states(self) -> np.ndarray:
        return self._representatives

    def _log_counts(self, comm: Communicator) -> Array:
        return jnp.log(self._counts)[comm.shard(self.n_chains).indices]
