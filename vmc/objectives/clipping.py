"""Tames outliers among local values."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.parallel.communicator import Communicator
from vmc.wavefunction.batch import Batch

# With an even count, rounding must not decide between the two middle values.
_MIDDLE = 0.5 + np.array([-1e-11, 1e-11])
_SIGN = np.uint64(2**63)


def clipped(values: Array, batch: Batch, width: float, comm: Communicator) -> Array:
    """Clip each member's values to its median over all ranks +- `width` mean deviations.

    Real and imaginary parts are clipped apart.
    """
    parts = jnp.stack([values.real, values.imag] if jnp.iscomplexobj(values) else [values])
    rows = jnp.where(batch.weights > 0, parts, 0).reshape(-1, batch.weights[0].size)
    weights = jnp.broadcast_to(batch.weights, parts.shape).reshape(rows.shape)
    median = medians(rows, weights, comm)[:, None]
    reach = width * comm.sum(jnp.sum(weights * jnp.abs(rows - median), axis=1, keepdims=True))
    parts = jnp.clip(parts.reshape(rows.shape), median - reach, median + reach).reshape(parts.shape)
    return jax.lax.complex(*parts) if jnp.iscomplexobj(values) else parts[0]


def medians(values: Array, weights: Array, comm: Communicator) -> Array:
    """Return the exact weighted median of each row [rows, n] over all ranks.

    It is found byte by byte, from sums of the weights, so no rank sees the values of another.
    """
    bits = jax.lax.bitcast_convert_type(values.astype(float), jnp.uint64)
    # These whole numbers are in the order of the floats.
    keys = jnp.where(bits >= _SIGN, ~bits, bits | _SIGN)

    def next_byte(carry: tuple[Array, Array], shift: Array) -> tuple[tuple[Array, Array], None]:
        known, weight_below = carry
        digits = (keys[:, None] >> shift) - (known[..., None] << 8)
        histogram = jax.vmap(jax.vmap(lambda d, w: jnp.zeros(257).at[d].add(w), (0, None)))
        counts = comm.sum(histogram(jnp.minimum(digits, 256), weights)[..., :256])
        is_below = weight_below[..., None] + counts.cumsum(axis=-1) < _MIDDLE[:, None]
        digit = jnp.minimum(is_below.sum(axis=-1), 255).astype(jnp.uint64)
        return ((known << 8) + digit, weight_below + (is_below * counts).sum(axis=-1)), None

    start = jnp.zeros((len(values), 2), jnp.uint64), jnp.zeros((len(values), 2))
    found = jax.lax.scan(next_byte, start, jnp.arange(56, -1, -8).astype(jnp.uint64))[0][0]
    bits = jnp.where(found >= _SIGN, found ^ _SIGN, ~found)
    return jax.lax.bitcast_convert_type(bits, jnp.float64).mean(axis=1)
