"""One rank's samples, with their weights."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.nn import logsumexp

from vmc.parallel.communicator import Communicator, PyTree

WEIGHT_OF_ROUNDING = 1e-24
"""An amplitude of 1e-12 may be the rounding of a node. The next program to compute it can get 0."""


class Batch(struct.PyTreeNode):
    """Samples by member, chain and position in the chain.

    A member is one (system, state) pair. Its weights sum to 1 over all ranks, and padding
    has weight 0. An exact sum has each basis state as a chain of length 1.
    """

    walkers: Array
    """[members, chains, length, sites]"""
    weights: Array
    """[members, chains, length]"""
    log_norm: Array | None = None
    """If the weights are ratios of amplitudes: the log of what they were divided by, [members]."""
    diagonal: "Batch | None" = None
    """For a density matrix: samples of its diagonal, on which observables are measured."""
    targets: PyTree = None
    """For a fit: a pytree with one row for each of `rows`."""
    has_system: Array | None = None
    """If only some systems are in the batch: which, [systems]. Members count by state first."""
    derivatives: PyTree = None
    """For an update whose preconditioner needs it: `Jacobian.raw_matrix`, or a narrow X."""

    @property
    def rows(self) -> Array:
        """The walkers as one list, [members * chains * length, sites]."""
        return self.walkers.reshape(-1, *self.walkers.shape[3:])

    def by_state(self, n_levels: int) -> "Batch":
        """Give the arrays a first axis over the states, within which the members are systems."""
        arrays = Batch(self.walkers, self.weights)
        return jax.tree.map(lambda a: a.reshape(n_levels, -1, *a.shape[1:]), arrays)

    def over_all_systems(self, values: Array) -> Array:
        """[..., the batch's systems] -> [..., systems], with NaN for those that it lacks."""
        if self.has_system is None:
            return values
        return jnp.where(self.has_system, values[..., jnp.cumsum(self.has_system) - 1], jnp.nan)

    def mean(self, values: Array, comm: Communicator) -> Array:
        """Return each member's mean over all ranks, [members, 1, 1]."""
        terms = jnp.where(self.weights > 0, self.weights * values, 0)
        return comm.sum(terms.sum(axis=(1, 2), keepdims=True))

    def centre(self, values: Array, comm: Communicator) -> Array:
        """Subtract each member's mean over all ranks. Samples without weight get 0."""
        return jnp.where(self.weights > 0, values - self.mean(values, comm), 0)


def normalised(log_weights: Array, comm: Communicator) -> tuple[Array, Array]:
    """Return weights that sum to 1 over all ranks, and the log of what they summed to."""
    log_norm = comm.logsumexp(logsumexp(log_weights))
    return jnp.exp(log_weights - log_norm), log_norm


def off_the_nodes(walkers: Array, weights: Array, comm: Communicator) -> Array:
    """Replace each walker [n, sites] without weight, whose derivatives would put NaN into sums."""
    holder = comm.max(jnp.where(weights.max() > 0, comm.index, -1.0))
    possible = comm.sum(jnp.where(comm.index == holder, walkers[weights.argmax()], 0.0))
    return jnp.where(weights[:, None] > 0, walkers, possible.astype(walkers.dtype))


def effective_share(weights: Array, log_ratios: Array, comm: Communicator) -> Array:
    """Return ESS / n = <r>^2 / <r^2> for one member's samples, reweighted by r."""
    logs = (jnp.where(weights > 0, jnp.log(weights) + k * log_ratios, -jnp.inf) for k in range(3))
    total, first, second = comm.logsumexp(jnp.stack([*map(logsumexp, logs)]))
    return jnp.exp(2 * first - second - total)
