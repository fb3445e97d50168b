"""One population of walkers over all ranks, which is resampled after each time step.

Every rank computes the same parents from all the weights, and keeps its own slots. Random numbers
go by the slot, so the rank count changes nothing, and the copies of a walker part at once.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp

from vmc.algorithms.projector.walkers import Propagator, Walkers, folded
from vmc.parallel.communicator import Communicator
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction


class Generation(NamedTuple):
    """What a time step has shown, the same on all ranks."""

    energy: Array
    """The weighted mean of the local energies."""
    log_growth: Array
    """The logarithm of the mean weight, which the resampling discards."""
    n_effective: Array
    """How many walkers of equal weight the weighted ones are worth."""
    acceptance: Array
    wrong_signs: Array
    parents: Array
    """For each slot, the one whose walker it has taken."""


def comb(weights: Array, key: Array, count: int) -> Array:
    """Return so many indices, by evenly spaced teeth on the cumulative weights."""
    ends = jnp.cumsum(weights)
    teeth = (jnp.arange(count) + jax.random.uniform(key)) / count * ends[-1]
    return jnp.minimum(jnp.searchsorted(ends, teeth, side="right"), len(weights) - 1)


@dataclass(frozen=True, eq=False)
class Population:
    """The compiled steps of `n_walkers`. Each rank passes its own `Shard` of them."""

    propagator: Propagator
    n_walkers: int

    @functools.partial(jax.jit, static_argnums=0)
    def drawn(self, psi: Wavefunction, batch: Batch, key: Array, comm: Communicator) -> Walkers:
        """Return walkers that are drawn from a batch of |psi|^2."""
        of_comb, keys, slots = self._keys(key, comm)
        x, weights = comm.concatenate((batch.rows, batch.weights.ravel()))
        return self.propagator.start(psi, x[comb(weights, of_comb, self.n_walkers)[slots]], keys)

    @functools.partial(jax.jit, static_argnums=0)
    def advanced(
        self,
        psi: Wavefunction,
        walkers: Walkers,
        key: Array,
        index: Array,
        time_step: Array,
        reference: Array,
        comm: Communicator,
    ) -> tuple[Walkers, Generation]:
        """Move the walkers by one time step, and resample them. `index` counts a key's uses."""
        of_comb, keys, slots = self._keys(jax.random.fold_in(key, index), comm)
        own = self.propagator.advance(psi, walkers, keys, time_step, reference)
        moved = jax.tree.map(lambda leaf: leaf[: self.n_walkers], comm.concatenate(own))
        log_total = logsumexp(moved.log_weights)
        shares = jnp.exp(moved.log_weights - log_total)
        parents = comb(shares, of_comb, self.n_walkers)
        walkers = jax.tree.map(lambda leaf: leaf[parents[slots]], moved.walkers)
        return walkers._replace(wrong_signs=0 * walkers.wrong_signs), Generation(
            energy=shares @ moved.walkers.energy,
            log_growth=log_total - jnp.log(self.n_walkers),
            n_effective=1 / (shares @ shares),
            acceptance=moved.acceptance.mean(),
            wrong_signs=moved.walkers.wrong_signs.sum(),
            parents=parents,
        )

    def _keys(self, key: Array, comm: Communicator) -> tuple[Array, Array, Array]:
        """Return the comb's key, those of this rank's walkers, and their slots."""
        of_comb, of_walkers = jax.random.split(key)
        slots = jnp.asarray(comm.shard(self.n_walkers).indices)
        return of_comb, folded(of_walkers, slots), slots
