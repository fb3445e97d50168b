"""Solvers for Hermitian, positive semi-definite systems."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from vmc.kernels.backends import JaxBackend
from vmc.parallel.communicator import Communicator


class Solution(NamedTuple):
    """A solution, with what the log should know about how it was found."""

    x: Array
    metrics: dict[str, Any]


def _resolution(matrix: Array) -> float:
    """Return the ratio of eigenvalues below which rounding decides."""
    return float(len(matrix) * jnp.finfo(matrix.dtype).eps)


def pseudo_inverse(matrix: Array, b: Array) -> Solution:
    """Solve within the eigenvectors whose eigenvalues stand above rounding."""
    values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
    is_resolved = values > 10 * _resolution(matrix) * values[-1]
    inverse = jnp.where(is_resolved, 1 / values, 0)
    return Solution(vectors @ (inverse * (b.conj() @ vectors).conj()), {})


def cholesky(matrix: Array, b: Array, backend: JaxBackend) -> Solution:
    """Solve by Cholesky, or by `pseudo_inverse` if the matrix is singular to rounding."""
    diagonal, b = jnp.diagonal(matrix), b.astype(matrix.dtype)
    x, pivots, matrix = backend.cholesky_solve(matrix, b.conj())

    def fall_back() -> Array:
        lower = jnp.tril(matrix, -1)  # A kernel may have overwritten the rest.
        return pseudo_inverse(lower + lower.conj().T + jnp.diag(diagonal), b).x

    succeeded = pivots.min() > _resolution(matrix) * pivots.max()
    return Solution(jax.lax.cond(succeeded, x.conj, fall_back), {"solver_fallback": ~succeeded})


def conjugate_gradients(
    times: Callable[[Array], Array],
    b: Array,
    start: Array,
    tolerance: float,
    max_iterations: int,
    comm: Communicator,
) -> Solution:
    """Iterate until the residual is below `tolerance` times |b|.

    JAX's own version allows no collective in the product, and does not say if it converged.
    """

    def dot(u: Array, v: Array) -> Array:
        return jnp.vdot(u, v).real

    def unfinished(residual: Array) -> Array:
        # MPI does not promise equal sums on all ranks, and all must leave the loop together.
        return comm.any(dot(residual, residual) > tolerance**2 * dot(b, b))

    def iterate(carry: Any) -> Any:
        count, _, x, residual, search = carry
        image = times(search)
        step = dot(residual, residual) / dot(search, image)
        new = residual - step * image
        search = new + dot(new, new) / dot(residual, residual) * search
        return count + 1, unfinished(new), x + step * carry[4], new, search

    # The best multiple of the start is never worse than zero, however far b has moved.
    image = times(start)
    scale = jnp.where(dot(start, image) > 0, dot(start, b) / dot(start, image), 0)
    residual = b - scale * image
    count, failed, x, _, _ = jax.lax.while_loop(
        lambda carry: carry[1] & (carry[0] < max_iterations),
        iterate,
        (0, unfinished(residual), scale * start, residual, residual),
    )
    return Solution(x, {"solver_iterations": count, "solver_unconverged": failed})


def preconditioned_iterations(
    times: Callable[[Array], Array], approximate_inverse: Callable[[Array], Array], b: Array, n: int
) -> Array:
    """Return the result of exactly n iterations of preconditioned conjugate gradients from zero."""

    def ratio(top: Array, bottom: Array) -> Array:
        return jnp.where(bottom > 0, top / bottom, 0)

    def iterate(_: Array, carry: Any) -> Any:
        x, residual, search, last_size = carry
        guess = approximate_inverse(residual)
        size = jnp.vdot(residual, guess).real
        search = guess + ratio(size, last_size) * search
        image = times(search)
        step = ratio(size, jnp.vdot(search, image).real)
        return x + step * search, residual - step * image, search, size

    return jax.lax.fori_loop(0, n, iterate, (0 * b, b, 0 * b, jnp.zeros(())))[0]
