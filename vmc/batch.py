"""One rank's samples, with their weights."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.nn import logsumexp

from vmc.parallel.communicator import Communicator


class Batch(struct.PyTreeNode):
    """Samples by member, chain and position in the chain.

    A member is one (system, state) pair. Its weights sum to 1 over all ranks, and padding
    has weight 0. An exact sum has each basis state as a chain of length 1.
    """

    walkers: Array
    """[members, chains, length, sites]"""
    weights: Array
    """[members, chains, length]"""
    diagonal: "Batch | None" = None
    """For a density matrix: samples of its diagonal, on which observables are measured."""

    @property
    def rows(self) -> Array:
        """The walkers as one list, [members * chains * length, sites]."""
        return self.walkers.reshape(-1, *self.walkers.shape[3:])

    def by_state(self, n_states: int) -> "Batch":
        """Give the arrays a first axis over the states, within which the members are systems."""
        return jax.tree.map(lambda a: a.reshape(n_states, -1, *a.shape[1:]), self)

    def mean(self, values: Array, comm: Communicator) -> Array:
        """Return each member's mean over all ranks, [members, 1, 1]."""
        terms = jnp.where(self.weights > 0, self.weights * values, 0)
        return comm.sum(terms.sum(axis=(1, 2), keepdims=True))

    def centre(self, values: Array, comm: Communicator) -> Array:
        """Subtract each member's mean over all ranks. Samples without weight get 0."""
        return jnp.where(self.weights > 0, values - self.mean(values, comm), 0)


def normalised(log_weights: Array, comm: Communicator) -> Array:
    """Return weights that sum to 1 over all ranks."""
    return jnp.exp(log_weights - logsumexp(comm.gather(logsumexp(log_weights))))
