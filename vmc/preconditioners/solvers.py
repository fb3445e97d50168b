"""Solvers for A x = b, where A is Hermitian and positive semi-definite. All have one shape."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.backends import JaxBackend
from vmc.parallel.communicator import Communicator

LinearMap = Callable[[Array], Array]
SolverName = Literal["cholesky", "pinv", "cg"]


class Equations(NamedTuple):
    """A x = b, with the same vectors on all ranks. A solver takes A in the form that it needs."""

    times: LinearMap
    b: Array
    comm: Communicator
    tolerance: float | None
    """Iterations end once the residual is below this times |b|; with None, at their limit."""
    max_iterations: int
    start: Array | None = None
    matrix: Callable[[], Array] | None = None
    backend: JaxBackend = JaxBackend()


class Solution(NamedTuple):
    """A solution, with what the log should know about how it was found."""

    x: Array
    metrics: dict[str, Array]


def _resolution(matrix: Array) -> float:
    """Return the ratio of eigenvalues below which rounding decides."""
    return float(len(matrix) * np.finfo(matrix.dtype).eps)


def _within_resolved(matrix: Array, b: Array) -> Array:
    values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
    is_resolved = values > 10 * _resolution(matrix) * values[-1]
    return jnp.dot(vectors, jnp.where(is_resolved, 1 / values, 0) * (b.conj() @ vectors).conj())


def pseudo_inverse(equations: Equations) -> Solution:
    """Solve within the eigenvectors whose eigenvalues stand above rounding."""
    assert equations.matrix is not None
    return Solution(_within_resolved(equations.matrix(), equations.b), {})


def cholesky(equations: Equations) -> Solution:
    """Solve by Cholesky, or as `pseudo_inverse` does if the matrix is singular to rounding."""
    assert equations.matrix is not None
    matrix = equations.matrix()
    diagonal, b = jnp.diagonal(matrix), equations.b.astype(matrix.dtype)
    x, pivots, matrix = equations.backend.cholesky_solve(matrix, b.conj())

    def fall_back() -> Array:
        lower = jnp.tril(matrix, -1)  # A kernel may have overwritten the rest.
        return _within_resolved(lower + lower.conj().T + jnp.diag(diagonal), b)

    succeeded = pivots.min() > _resolution(matrix) * pivots.max()
    return Solution(jax.lax.cond(succeeded, x.conj, fall_back), {"solver_fallback": ~succeeded})


def _dot(u: Array, v: Array) -> Array:
    return jnp.vdot(u, v).real


def _ratio(top: Array, bottom: Array) -> Array:
    return jnp.where(bottom > 0, top / bottom, 0)


def conjugate_gradients(equations: Equations, precondition: LinearMap = lambda v: v) -> Solution:
    """JAX's own version allows no collective in the product, and does not say if it converged."""
    times, b, comm, tolerance, max_iterations, start, *_ = equations

    def unfinished(residual: Array) -> Array:
        if tolerance is None:
            return jnp.asarray(True)
        # MPI does not promise equal sums on all ranks, and all must leave the loop together.
        return comm.any(_dot(residual, residual) > tolerance**2 * _dot(b, b))

    def iterate(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        count, _, x, residual, search, last_size = carry
        guess = precondition(residual)
        size = _dot(residual, guess)
        search = guess + _ratio(size, last_size) * search
        image = times(search)
        step = _ratio(size, _dot(search, image))
        residual -= step * image
        return count + 1, unfinished(residual), x + step * search, residual, search, size

    x, residual = 0 * b, b
    if start is not None:
        # The best multiple of the start is never worse than zero, however far b has moved.
        image = times(start)
        scale = _ratio(_dot(start, b), _dot(start, image))
        x, residual = scale * start, b - scale * image
    first: tuple[Array, ...] = (
        jnp.asarray(0),
        unfinished(residual),
        x,
        residual,
        0 * b,
        jnp.zeros(()),
    )
    count, failed, x, *_ = jax.lax.while_loop(
        lambda carry: carry[1] & (carry[0] < max_iterations), iterate, first
    )
    return Solution(x, {"solver_iterations": count, "solver_unconverged": failed})


SOLVERS: dict[SolverName, Callable[[Equations], Solution]] = {
    "cholesky": cholesky,
    "pinv": pseudo_inverse,
    "cg": conjugate_gradients,
}
