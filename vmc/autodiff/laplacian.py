"""Derivatives of a real function by the coordinates of one walker."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

Scalar = Callable[[Array], Array]
Laplacian = Literal["loop", "forward"]


def _by_loop(function: Scalar, point: Array) -> tuple[Array, Array]:
    """Differentiate the gradient along one axis after the other, which needs little memory."""
    gradient, hessian_times = jax.linearize(jax.grad(function), point)

    def add(axis: Array, total: Array) -> Array:
        return total + hessian_times(jax.nn.one_hot(axis, len(point), dtype=point.dtype))[axis]

    return gradient, jax.lax.fori_loop(0, len(point), add, jnp.zeros((), point.dtype))


def _forward(function: Scalar, point: Array) -> tuple[Array, Array]:
    """Carry gradient and Laplacian through the function in one pass (Li et al. 2024)."""
    import folx

    # Below the threshold, a value keeps its derivatives only by the coordinates that it reads.
    found = folx.forward_laplacian(function, sparsity_threshold=6)(point)
    return found.jacobian.dense_array, found.laplacian


def gradient_and_laplacian(function: Scalar, point: Array, kind: Laplacian) -> tuple[Array, Array]:
    """Return the gradient, and the trace of the Hessian, at a flat point."""
    return {"loop": _by_loop, "forward": _forward}[kind](function, point)
