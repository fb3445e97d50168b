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

    def with_threshold(threshold: int) -> tuple[Array, Array]:
        found = folx.forward_laplacian(function, sparsity_threshold=threshold)(point)
        return found.jacobian.dense_array, found.laplacian

    try:
        # A value that reads only one or two electrons then keeps only those derivatives.
        return with_threshold(6 * (len(point) > 6))
    except jax.errors.ConcretizationTypeError:  # Some operations hide which they read.
        return with_threshold(0)


def gradient_and_laplacian(function: Scalar, point: Array, kind: Laplacian) -> tuple[Array, Array]:
    """Return the gradient, and the trace of the Hessian, at a flat point."""
    return {"loop": _by_loop, "forward": _forward}[kind](function, point)
