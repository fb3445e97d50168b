"""Cuts a batch into blocks of samples by the chains' numbers, and deals them out to the ranks."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.parallel.communicator import Communicator, PyTree
from vmc.parallel.shard import Shard
from vmc.wavefunction.batch import Batch


class Dealing(NamedTuple):
    """Each group of ranks takes a run of blocks, and its ranks share each of them.

    What a block holds follows from the first two fields alone.
    """

    n_chains: int
    n_blocks: int
    group_size: int
    n_ranks: int

    @property
    def block_chains(self) -> int:
        """The chains of a block. The last may have fewer."""
        return Shard(self.n_chains, 0, self.n_blocks).size

    @property
    def own_blocks(self) -> int:
        """The blocks that a rank works on. Any beyond the last are padding."""
        return -(-self.n_blocks * self.group_size // self.n_ranks)

    @property
    def own_chains(self) -> int:
        """The chains that a rank has of a block, with padding."""
        return Shard(self.block_chains, 0, self.group_size).size

    @property
    def moves_samples(self) -> bool:
        """Whether a rank needs other chains than those that it has sampled."""
        held = Shard(self.n_chains, 0, self.n_ranks).size
        is_whole = self.own_chains * self.group_size == self.block_chains
        is_a_run = self.group_size == 1 or self.own_blocks == 1
        return not (is_whole and is_a_run and self.own_blocks * self.own_chains == held)

    def dealt(self, batch: Batch, values: Array, comm: Communicator) -> tuple[Batch, Array]:
        """Return the batch and its local values, with this rank's chains block by block."""
        if not self.moves_samples:
            return batch, values
        group, place = comm.index // self.group_size, comm.index % self.group_size
        within = place * self.own_chains + np.arange(self.own_chains)
        blocks = group * self.own_blocks + np.arange(self.own_blocks)[:, None]
        chains = blocks * self.block_chains + within
        is_real = ((within < self.block_chains) & (chains < self.n_chains)).ravel()
        walkers, weights, values = (
            whole[:, jnp.minimum(chains.ravel(), self.n_chains - 1)]
            for whole in comm.concatenate((batch.walkers, batch.weights, values), axis=1)
        )
        return batch.replace(walkers=walkers, weights=is_real[:, None] * weights), values

    def block(self, array: Array, number: Array | int) -> Array:
        """Return one of this rank's blocks of [any, its chains or its samples, ...]."""
        size = array.shape[1] // self.own_blocks
        return jax.lax.dynamic_slice_in_dim(array, number * size, size, axis=1)

    def of_block(self, batch: Batch, number: Array | int) -> Batch:
        """Return the walkers and the weights of one of this rank's blocks."""
        return Batch(self.block(batch.walkers, number), self.block(batch.weights, number))

    def map(self, function: Callable[[Array | int], PyTree]) -> PyTree:
        """Stack the results for the numbers of this rank's blocks, taken one after the other."""
        if self.own_blocks == 1:
            return jax.tree.map(lambda leaf: leaf[None], function(0))
        return jax.lax.map(function, jnp.arange(self.own_blocks))
