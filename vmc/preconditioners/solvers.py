"""Solvers for (A + shift) x = b, where A is Hermitian and positive semi-definite."""

import warnings
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.parallel.communicator import Communicator
from vmc.preconditioners.cholesky import factored, substituted
from vmc.preconditioners.layout import Layout

LinearMap = Callable[[Array], Array]
SolverName = Literal["cholesky", "distributed", "pinv", "cg"]
_Carry = tuple[Array, ...]

# Of the largest entry. A smaller one would let rounding, and so the rank count, into the result.
_RAISED_SHIFT = 1e-6
# With M = (A + e)^-1, the pseudo-inverse is M times a series in e M. These terms give it to the
# fifth order, and sum to 0 on the null space, where e M = 1.
_SERIES = np.array([1.0, 1, 1, 1, 1, -5])


class Matrix(NamedTuple):
    """A by its rows. They are built on demand, and a solver may overwrite them."""

    layout: Layout
    rows: Callable[[], Array]


class Product(NamedTuple):
    """A by its action: A v is the sum of `part(v)` over the ranks."""

    comm: Communicator
    part: LinearMap


class Equations(NamedTuple):
    """What every solver takes. Each asks for A in the form that it needs."""

    b: Array
    """The same on all ranks, as is the solution."""
    shift: Array | float
    """A number, or the diagonal of a matrix."""
    product: Callable[[], Product] | None = None
    matrix: Matrix | None = None
    """If there is no `product`, it gives that too."""
    tolerance: float | None = None
    """Iterations end once the residual is below this times |b|; with None, at their limit."""
    max_iterations: int = 0
    start: Array | None = None


class Solution(NamedTuple):
    """A solution, with what the log should know about how it was found."""

    x: Array
    metrics: dict[str, Array]
    squared_norm: Array | None = None
    """x^H (A + shift) x, if it came for free."""


def warn_of_troubles(metrics: Mapping[str, object], comm: Communicator) -> None:
    """Tell a script, which has no log, if a solution is not that of its equations."""
    troubles = {
        "solver_fallback": "S is singular to rounding, so its weakest directions were left out.",
        "solver_unconverged": "Conjugate gradients stopped before their tolerance.",
    }
    for name, text in troubles.items():
        # Inside a user's own jit, it is not known yet.
        if comm.rank == 0 and not isinstance(flag := metrics.get(name), jax.core.Tracer) and flag:
            warnings.warn(f"{text} A larger diag_shift avoids that.", stacklevel=3)


def _resolution(b: Array) -> float:
    """Return the ratio of eigenvalues below which rounding decides."""
    return float(len(b) * np.finfo(b.dtype).eps)


def pseudo_inverse(equations: Equations) -> Solution:
    """Solve within the eigenvectors that stand above rounding. Each rank takes the whole matrix."""
    assert equations.matrix is not None
    (layout, rows), b = equations.matrix, equations.b
    matrix = layout.whole(rows()) + jnp.eye(len(b)) * equations.shift
    values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
    inverse = jnp.where(values > 10 * _resolution(b) * values[-1], 1 / values, 0)
    return Solution(vectors @ (inverse * (b.conj() @ vectors).conj()), {})


def cholesky(equations: Equations) -> Solution:
    """Solve by Cholesky, shared among a group of ranks.

    If the matrix is singular to rounding, all ranks build it again with a raised shift e. That
    gives its pseudo-inverse, within the eigenvectors that stand well above e.
    """
    assert equations.matrix is not None
    (layout, build), comm = equations.matrix, equations.matrix.layout.comm
    b, shift = equations.b, jnp.broadcast_to(equations.shift, equations.b.shape)

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, rows = carry[0], build()
        diagonal = layout.diagonal(rows).real + layout.padded(shift)[layout.indices]
        largest = comm.max(diagonal.max())
        largest = jnp.where(largest > 0, largest, 1)
        raised = count * _RAISED_SHIFT * largest
        factor = factored(layout, layout.shifted(rows, layout.padded(shift + raised, largest)))
        is_sound = jnp.all(layout.diagonal(factor).real ** 2 > _resolution(b) * largest)

        def add_term(k: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            term = substituted(layout, factor, sums[1])
            return sums[0] + jnp.asarray(_SERIES)[k] * term, raised * term

        padded = layout.padded(b).astype(rows.dtype)
        n_terms = jnp.where(count > 0, len(_SERIES), 1)
        x, _ = jax.lax.fori_loop(0, n_terms, add_term, (jnp.zeros_like(padded), padded))
        return count + 1, (count == 0) & comm.any(~is_sound), x[: len(b)]

    start = jnp.asarray(0), jnp.asarray(True), jnp.zeros_like(b)
    count, _, x = jax.lax.while_loop(lambda carry: carry[1], attempt, start)
    return Solution(x, {"solver_fallback": count > 1})


def _dot(u: Array, v: Array) -> Array:
    return jnp.vdot(u, v).real


def ratio(top: Array, bottom: Array) -> Array:
    """Return top / bottom, or 0 unless the bottom is positive."""
    return jnp.where(bottom > 0, top / bottom, 0)


def _product(equations: Equations) -> Product:
    if equations.product is not None:
        return equations.product()
    assert equations.matrix is not None
    layout, rows = equations.matrix.layout, equations.matrix.rows()
    return Product(layout.group, lambda vector: layout.part_of_product(rows, vector))


def conjugate_gradients(equations: Equations, precondition: LinearMap = lambda v: v) -> Solution:
    """Iterate, with one collective each time. JAX's own version allows none in the product."""
    b, shift, _, _, tolerance, max_iterations, start = equations
    comm, part = _product(equations)

    def is_large(residual: Array) -> Array:
        limit = -1 if tolerance is None else tolerance**2 * _dot(b, b)
        return _dot(residual, residual) > limit

    def iterate(carry: _Carry) -> _Carry:
        count, _, x, residual, search, last_size = carry
        guess = precondition(residual)
        size = _dot(residual, guess)
        search = guess + ratio(size, last_size) * search
        # MPI does not promise equal sums on all ranks, and all must leave the loop together. So
        # their votes ride with the product, which is one too many if none is for going on.
        image, votes = comm.sum((part(search), is_large(residual).astype(b.dtype)))
        image, goes_on = image + shift * search, votes.real > 0
        step = jnp.where(goes_on, ratio(size, _dot(search, image)), 0)
        return count + goes_on, goes_on, x + step * search, residual - step * image, search, size

    x, residual = 0 * b, b
    if start is not None:
        # The best multiple of the start is never worse than zero, however far b has moved.
        image = comm.sum(part(start)) + shift * start
        scale = ratio(_dot(start, b), _dot(start, image))
        x, residual = scale * start, b - scale * image
    first: _Carry = jnp.asarray(0), jnp.asarray(True), x, residual, 0 * b, jnp.zeros(())
    count, went_on, x, residual, *_ = jax.lax.while_loop(
        lambda carry: carry[1] & (carry[0] < max_iterations), iterate, first
    )
    unconverged = went_on & is_large(residual)
    return Solution(x, {"solver_iterations": count, "solver_unconverged": unconverged})


SOLVERS: dict[SolverName, Callable[[Equations], Solution]] = {
    "cholesky": cholesky,
    "distributed": cholesky,
    "pinv": pseudo_inverse,
    "cg": conjugate_gradients,
}
