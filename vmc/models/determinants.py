"""Sums of determinants, as complex logarithms. For real ones, the phase is exactly 0 or pi."""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# Up to here, a polynomial is faster than one call of LAPACK for each matrix.
_LARGEST_BY_MINORS = 5


def signed_log(values: Array) -> Array:
    """Return the complex logarithm, also of real numbers."""
    if jnp.iscomplexobj(values):
        return jnp.log(values)
    return jax.lax.complex(jnp.log(jnp.abs(values)), jnp.where(values < 0, math.pi, 0.0))


def _by_minors(matrices: Array) -> Array:
    """Expand along one row after the other, keeping a minor for each set of columns."""
    size = matrices.shape[-1]
    rows = jnp.moveaxis(matrices, (-2, -1), (0, 1))
    sets: list[tuple[int, ...]] = [(column,) for column in range(size)]
    minors = rows[0]
    for row in range(1, size):
        wider = list(itertools.combinations(range(size), row + 1))
        rests = np.array([[sets.index(s[:k] + s[k + 1 :]) for k in range(row + 1)] for s in wider])
        terms = rows[row][np.array(wider).T] * minors[rests.T]
        signs = (-1.0) ** (row + np.arange(row + 1))
        first, *rest = (sign * term for sign, term in zip(signs, terms, strict=True))
        minors, sets = sum(rest, first), wider
    return minors[0]


def log_determinant_sum(blocks: Sequence[Array]) -> Array:
    """Return log sum_d prod_b det blocks[b][:, d], for blocks [n, determinants, size, size]."""
    factors, logs = jnp.ones(blocks[0].shape[:2]), jnp.zeros(blocks[0].shape[:2])
    for block in blocks:
        if block.shape[-1] > _LARGEST_BY_MINORS:
            sign, log = jnp.linalg.slogdet(block.astype(jnp.result_type(block, jnp.float64)))
            factors, logs = factors * sign, logs + log
        elif block.size:
            factors *= _by_minors(block.astype(jnp.result_type(block, jnp.float64)))
    peak = jax.lax.stop_gradient(jnp.maximum(logs.max(axis=1), -1e300))
    return peak + signed_log((factors * jnp.exp(logs - peak[:, None])).sum(axis=1))
