"""The quantum geometric tensor S = X^H X, in forms that give the same numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.errors import InputError, suggest
from vmc.preconditioners.gram import add_outer, builds_whole_jacobian, fold_columns, sample_gram
from vmc.preconditioners.solvers import SOLVERS, Equations, LinearMap, Solution, SolverName
from vmc.wavefunction.autodiff.jacobian import Jacobian, StoredJacobian
from vmc.wavefunction.psi import Params

Form = Literal["on_the_fly", "dense", "pytree", "sample_space"]


@dataclass(frozen=True)
class Method:
    """How S is held and inverted."""

    form: Form
    solver: SolverName
    tolerance: float = 1e-10
    max_iterations: int = 1000

    def __post_init__(self) -> None:
        for value, choices in ((self.form, get_args(Form)), (self.solver, SOLVERS)):
            if value not in choices:
                raise InputError(f"'{value}' is not known. {suggest(value, choices)}")
        if self.form == "on_the_fly" and not self.is_iterative:
            raise InputError(
                f"The on_the_fly form has no matrix for the solver '{self.solver}'. "
                "Use 'cg', or another form."
            )

    @property
    def is_iterative(self) -> bool:
        """Whether the solver needs only products with the matrix."""
        return self.solver == "cg"

    def stores(self, jacobian: Jacobian) -> bool:
        """Return whether it holds all of a rank's rows at once."""
        if self.form == "sample_space":
            return builds_whole_jacobian(jacobian)
        return self.form != "on_the_fly"


class GeometricTensor:
    """S + diag_shift + diag_scale diag(S), over the samples of all ranks.

    Vectors are pytrees shaped like the parameters, or flat arrays in the order of `to_dense`.
    """

    def __init__(
        self,
        jacobian: Jacobian,
        method: Method,
        diag_shift: Array | float = 0.0,
        diag_scale: Array | float | None = None,
    ) -> None:
        self.method = method
        self._jacobian, self._comm = jacobian, jacobian.comm
        self._coordinates = jacobian.coordinates
        is_stored = method.form in ("dense", "pytree")
        is_stored |= method.stores(jacobian) and jacobian.batch.derivatives is None
        self._x = StoredJacobian(jacobian) if is_stored else jacobian
        self._is_scaled = diag_scale is not None
        self._shift = diag_shift
        if diag_scale is not None:
            diagonal = self._diagonal()
            shift = diag_shift + diag_scale * diagonal
            # A parameter that psi does not depend on has no scale, and no gradient either.
            is_idle = (diagonal <= 1e-24 * diagonal.max()) & (diag_shift == 0)
            self._shift = jnp.where(is_idle, 1, shift)

    def __matmul__(self, vector: Params) -> Params:
        return self._like(vector, self.times(self._flat(vector)))

    def solve(self, vector: Params, start: Params | None = None) -> Params:
        """Return the inverse times `vector`. Conjugate gradients begin at `start`."""
        flat_start = None if start is None else self._flat(start)
        return self._like(vector, self.solution(self._flat(vector), start=flat_start).x)

    def to_dense(self) -> Array:
        """Return the matrix. Outside holomorphic mode, each complex leaf is split: Re, then Im."""
        stored = self._x
        if not isinstance(stored, StoredJacobian):
            stored = StoredJacobian(self._jacobian)
        size = self._coordinates.size
        x = stored.matrix.reshape(-1, size)
        zeros = jnp.zeros((size, size), x.dtype)
        local = add_outer(zeros, x.conj().T, self._jacobian.psi.ansatz.backend)
        return self._comm.sum_hermitian(local) + jnp.eye(size) * self._shift

    def times(self, vector: Array) -> Array:
        """Return the product with a flat vector."""
        return self._x.adjoint(self._x.times(vector)) + self._shift * vector

    def squared_norm(self, vector: Array) -> Array:
        """Return v^H (S + shift) v."""
        local = jnp.sum(jnp.abs(self._x.times(vector)) ** 2)
        return self._comm.sum(local) + jnp.sum(self._shift * jnp.abs(vector) ** 2)

    def solution(
        self,
        b: Array,
        rows: Array | None = None,
        anchor: Array | None = None,
        start: Array | None = None,
    ) -> Solution:
        """Solve (S + shift) v = b + shift anchor. Give `rows` if b = X^H rows."""
        if self.method.form != "sample_space":
            b = b if anchor is None else b + self._shift * anchor
            return self._solved(self.times, self.to_dense, b, start)
        offset = jnp.zeros_like(b) if anchor is None else anchor
        if rows is None:
            # Woodbury's identity. It subtracts large numbers when the shift is small.
            offset = offset + b / self._shift
            rows = -self._x.times(offset)
        elif anchor is not None:
            rows = rows - self._x.times(anchor)
        solution = self._in_sample_space(rows)
        return solution._replace(x=solution.x + offset)

    def _in_sample_space(self, rows: Array) -> Solution:
        """Return (S + shift)^-1 X^H rows = X^H (X X^H + shift)^-1 rows."""
        joined, weights = self._comm.concatenate((rows, self._jacobian.weights), axis=1)
        gram = self._shifted_gram
        solution = self._solved(lambda y: gram @ y, lambda: gram, joined.ravel(), None)
        # The solve has magnified the rounding along sqrt(w), which X X^H maps to zero.
        y = solution.x.reshape(joined.shape)
        roots = jnp.sqrt(weights)
        y -= roots * (roots * y).sum(axis=1, keepdims=True)
        x = self._x.adjoint(y.reshape(len(y), self._comm.size, -1)[:, self._comm.rank])
        return solution._replace(x=x / self._shift if self._is_scaled else x)

    @cached_property
    def _shifted_gram(self) -> Array:
        # With a shift D that differs by column: (X^H X + D)^-1 X^H = D^-1 X^H (X D^-1 X^H + 1)^-1.
        gram = sample_gram(
            self._jacobian, jnp.asarray(self._shift) ** -0.5 if self._is_scaled else None
        )
        return gram + jnp.eye(len(gram)) * (1 if self._is_scaled else self._shift)

    def _solved(
        self, times: LinearMap, matrix: Callable[[], Array], b: Array, start: Array | None
    ) -> Solution:
        method, backend = self.method, self._jacobian.psi.ansatz.backend
        limits = method.tolerance, method.max_iterations
        return SOLVERS[method.solver](
            Equations(times, b, self._comm, *limits, start, matrix, backend)
        )

    def _diagonal(self) -> Array:
        def add(total: Array, block: Array, indices: Array) -> Array:
            return total.at[indices].add((jnp.abs(self._jacobian.centred(block)) ** 2).sum((0, 1)))

        if isinstance(self._x, StoredJacobian):
            local = (jnp.abs(self._x.matrix) ** 2).sum((0, 1))
        else:
            size = self._coordinates.size
            local = fold_columns(self._jacobian, np.arange(size), add, jnp.zeros(size))
        return self._comm.sum(local)

    def _flat(self, vector: Params) -> Array:
        if not isinstance(vector, Array | np.ndarray):
            self._coordinates.require_representable(vector)
            return self._coordinates.ravel(vector)
        dtype, size = self._coordinates.dtype, self._coordinates.size
        if vector.shape != (size,) or not np.can_cast(vector.dtype, dtype):
            raise InputError(f"A flat vector for this QGT has {size} entries of type {dtype}.")
        return jnp.asarray(vector, dtype)

    def _like(self, vector: Params, flat: Array) -> Params:
        return flat if isinstance(vector, Array | np.ndarray) else self._coordinates.unravel(flat)
