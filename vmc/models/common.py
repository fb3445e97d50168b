"""Pieces that several models share."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_jvp
def log_cosh(theta: Array) -> Array:
    """Return log cosh(theta) without overflow, for real and complex theta."""
    theta = jnp.where(theta.real < 0, -theta, theta)
    return theta + jnp.log1p(jnp.exp(-2 * theta)) - math.log(2)


@log_cosh.defjvp
def _log_cosh_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return log_cosh(primals[0]), jnp.tanh(primals[0]) * tangents[0]
