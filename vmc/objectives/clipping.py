"""Tames outliers among local values."""

import jax
import jax.numpy as jnp
from jax import Array

from vmc.parallel.communicator import Communicator
from vmc.wavefunction.batch import Batch


def clipped(values: Array, batch: Batch, width: float, comm: Communicator) -> Array:
    """Clip each member's values to its median over all ranks +- `width` mean deviations.

    Real and imaginary parts are clipped apart.
    """
    masked = jnp.where(batch.weights > 0, values, 0)
    everyone, weights = comm.concatenate((masked, batch.weights), axis=1)

    @jax.vmap
    def clip(local: Array, everyone: Array, weights: Array) -> Array:
        order = jnp.argsort(everyone, axis=None)
        # With an even count, rounding must not decide between the two middle values.
        middle = jnp.searchsorted(
            jnp.cumsum(weights.ravel()[order]), 0.5 + jnp.array([-1e-11, 1e-11])
        )
        median = everyone.ravel()[order[middle]].mean()
        reach = width * jnp.sum(weights * jnp.abs(everyone - median))
        return jnp.clip(local, median - reach, median + reach)

    real = clip(values.real, everyone.real, weights)
    if not jnp.iscomplexobj(values):
        return real
    return jax.lax.complex(real, clip(values.imag, everyone.imag, weights))
