"""The quantum geometric tensor S = X^H X, in forms that give the same numbers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.errors import InputError, suggest
from vmc.parallel.communicator import Communicator, PyTree
from vmc.preconditioners.dealing import Dealing
from vmc.preconditioners.gram import builds_whole_jacobian, fold_columns, narrow_gram, sample_gram
from vmc.preconditioners.layout import Layout
from vmc.preconditioners.solvers import SOLVERS, Equations, Matrix, Product, Solution, SolverName
from vmc.wavefunction.autodiff.jacobian import Jacobian, StoredJacobian
from vmc.wavefunction.autodiff.narrow import NarrowJacobian
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction

Form = Literal["on_the_fly", "dense", "pytree", "sample_space"]


@dataclass(frozen=True)
class Method:
    """How S is held and inverted."""

    form: Form
    solver: SolverName
    tolerance: float = 1e-10
    max_iterations: int = 1000
    group_size: int | None = None
    """How many ranks share the matrix; by default as many as can. It changes only the rounding."""
    is_narrow: bool = False
    """Whether a real X is held in float16. The batch must then come with it."""
    dealing: Dealing | None = None
    """If set, the solve goes by blocks of samples: see `vmc.preconditioners.sample_blocks`."""
    keeps_rows: bool = False
    """Whether X is held for all passes over those blocks, rather than computed in each."""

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

    def stores(self, psi: Wavefunction, batch: Batch) -> bool:
        """Return whether the method holds all of a rank's rows at once."""
        if self.dealing is not None:
            return self.keeps_rows
        if self.form == "sample_space" and not self.is_narrow:
            return builds_whole_jacobian(psi, batch)
        return self.form != "on_the_fly"


class GeometricTensor:
    """S + diag_shift + diag_scale diag(S), over the samples of all ranks.

    Vectors are flat arrays, in the order of `to_dense`.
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
        self._x: Jacobian | StoredJacobian | NarrowJacobian = jacobian
        is_stored = method.form in ("dense", "pytree")
        is_stored |= (
            method.stores(jacobian.psi, jacobian.batch) and jacobian.batch.derivatives is None
        )
        if method.is_narrow:
            self._x = jacobian.batch.derivatives
        elif is_stored:
            self._x = StoredJacobian(jacobian)
        self._is_scaled = diag_scale is not None or jnp.ndim(diag_shift) > 0
        self._shift = diag_shift
        if diag_scale is not None:
            diagonal = self._diagonal()
            shift = diag_shift + diag_scale * diagonal
            # A parameter that psi does not depend on has no scale, and no gradient either.
            is_idle = (diagonal <= 1e-24 * diagonal.max()) & (diag_shift == 0)
            self._shift = jnp.where(is_idle, 1, shift)
        if isinstance(self._x, NarrowJacobian):
            self._shift = self._x.resolved(self._shift, self._comm)
            if self._column_scale is not None:
                self._x = self._x.with_columns_times(self._column_scale)

    @property
    def _column_scale(self) -> Array | None:
        """For a shift D by column: (X^H X + D)^-1 X^H = D^-1 X^H (X D^-1 X^H + 1)^-1."""
        is_needed = self._is_scaled and self.method.form == "sample_space"
        return jnp.asarray(self._shift) ** -0.5 if is_needed else None

    def to_dense(self) -> Array:
        """Return the matrix. Outside holomorphic mode, each complex leaf is split: Re, then Im."""
        layout, rows = self._s()
        return layout.whole(rows()) + jnp.eye(layout.size) * self._shift

    def part_of_product(self, vector: Array) -> Array:
        """Return this rank's part of S v, without the shift."""
        return self._x.adjoint(self._x.times(vector))

    def times(self, vector: Array) -> Array:
        """Return the product with a flat vector."""
        return self._comm.sum(self.part_of_product(vector)) + self._shift * vector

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
            if self.method.is_narrow and rows is not None:
                b = self._comm.sum(self._x.adjoint(rows))
            b = b if anchor is None else b + self._shift * anchor
            matrix = None if self.method.is_iterative else self._s()
            return self._solved(Equations(b, self._shift, self._product, matrix, start=start))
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
        layout = self._layout(weights.size)

        def products() -> Array:
            if isinstance(self._x, NarrowJacobian):
                return narrow_gram(self._x.matrix, self._x.units[0], layout)
            return sample_gram(self._jacobian, layout, weights, self._column_scale)

        gram = Matrix(layout, products)
        b = joined.ravel().astype(self._coordinates.dtype)
        solution = self._solved(Equations(b, 1.0 if self._is_scaled else self._shift, matrix=gram))
        # The solve has magnified the rounding along sqrt(w), which X X^H maps to zero.
        y, roots = solution.x.reshape(joined.shape), jnp.sqrt(weights)
        y -= roots * (roots * y).sum(axis=1, keepdims=True)
        mine = y.reshape(len(y), self._comm.size, -1)[:, self._comm.index]
        x = self._comm.sum(self._x.adjoint(mine))
        return solution._replace(x=x / self._shift if self._is_scaled else x)

    def _layout(self, size: int) -> Layout:
        return Layout(size, self._comm, self._jacobian.psi.ansatz.backend, self.method.group_size)

    def _s(self) -> Matrix:
        layout = self._layout(self._coordinates.size)

        def rows() -> Array:
            x = StoredJacobian(self._x) if isinstance(self._x, Jacobian) else self._x
            adjoint = jax.lax.collapse(x.matrix, 0, 2)[:, : layout.size].conj().T
            zeros = layout.zeros(self._coordinates.dtype)
            products = layout.over_all_groups(layout.add_own_outer(zeros, adjoint))
            return x.units[0] ** 2 * products if isinstance(x, NarrowJacobian) else products

        return Matrix(layout, rows)

    def _product(self) -> Product:
        if not isinstance(self._x, Jacobian) or self._comm.size == 1:
            return Product(self._comm, self.part_of_product)
        x, means = self._x, self._x.means()
        return Product(self._comm, lambda vector: x.adjoint(x.times(vector, means)))

    def _solved(self, equations: Equations) -> Solution:
        method = self.method
        limited = equations._replace(
            tolerance=method.tolerance, max_iterations=method.max_iterations
        )
        return SOLVERS[method.solver](limited)

    def _diagonal(self) -> Array:
        def add(total: Array, block: Array, indices: Array) -> Array:
            return total.at[indices].add((jnp.abs(self._jacobian.centred(block)) ** 2).sum((0, 1)))

        if isinstance(self._x, NarrowJacobian):
            local = self._x.variances
        elif isinstance(self._x, StoredJacobian):
            local = (jnp.abs(self._x.matrix) ** 2).sum((0, 1))
        else:
            size = self._coordinates.size
            local = fold_columns(self._jacobian, np.arange(size), add, jnp.zeros(size))
        return self._comm.sum(local)


@functools.partial(jax.jit, static_argnums=(0, 1))
def compiled(
    action: Callable[..., PyTree],
    method: Method,
    comm: Communicator,
    parts: PyTree,
    *arguments: PyTree,
) -> PyTree:
    """Call a method of the tensor with the `parts` psi, batch, diag_shift and diag_scale."""
    psi, batch, diag_shift, diag_scale = parts
    tensor = GeometricTensor(Jacobian(psi, batch, comm), method, diag_shift, diag_scale)
    return action(tensor, *arguments)
