"""Supervised learning: a loss that each sample gives by itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from vmc.batch import Batch
from vmc.chunks import map_chunks, sum_chunks
from vmc.force import Force
from vmc.parallel.communicator import Communicator
from vmc.wavefunction import Params, Wavefunction


@dataclass(frozen=True)
class Fit:
    """The weighted mean of `loss(psi, x)`, for samples that do not count as depending on psi."""

    loss: Callable[[Wavefunction, Array], Array]
    name = "loss"

    def local_values(self, psi: Wavefunction, batch: Batch) -> Array:
        """Return each sample's loss."""
        values = map_chunks(lambda x: self.loss(psi, x), batch.rows, psi.ansatz.chunk_size)
        return values.reshape(batch.weights.shape)

    def force(
        self, psi: Wavefunction, batch: Batch, values: Array, comm: Communicator, controls: Any
    ) -> Force:
        """Return the gradient over the samples of all ranks."""

        def part(x: Array, weights: Array) -> Params:
            return jax.grad(lambda p: weights @ self.loss(psi.replace(params=p), x))(psi.params)

        own = sum_chunks(part, batch.rows, batch.weights.ravel(), psi.ansatz.chunk_size)
        return Force(jax.tree.map(jnp.conj, comm.sum(own)))
