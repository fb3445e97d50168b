"""The engine's QGT as a linear operator of NetKet, for its `SR`, `TDVP` and solvers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
from flax import struct
from jax import Array
from netket.optimizer.linear_operator import DenseOperator, LinearOperator

from vmc.errors import InputError
from vmc.netket.curvature import mode_of, sampled
from vmc.netket.lockstep import Call, together
from vmc.netket.states import plain
from vmc.parallel.communicator import PyTree, communicator
from vmc.preconditioners.cost import Sampled, form_for
from vmc.preconditioners.qgt import Form, GeometricTensor, Method, compiled
from vmc.wavefunction.autodiff.coordinates import Coordinates
from vmc.wavefunction.psi import Params

Solver = str | Callable[..., PyTree] | None
"""One of the engine's by its name, one of NetKet's, or None for the cheapest."""
QGTMaker = Callable[..., LinearOperator]


def _is_a_number(shift: PyTree) -> bool:
    return np.isscalar(shift) or getattr(shift, "ndim", None) == 0


@struct.dataclass
class _Matrix(DenseOperator):
    """What a foreign solver gets. It may treat it as an operator, or as an array."""

    def __jax_array__(self) -> Array:
        return self.matrix

    def __array__(self, *arguments: Any, **options: Any) -> np.ndarray:
        return np.array(self.matrix, *arguments, **options)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape


@struct.dataclass
class SharedQGT(LinearOperator):
    """S + diag_shift, with each rank's rows of the Jacobian left where they are.

    As in NetKet, one that is built with a `diag_scale` is S + diag_shift (diag(S) + offset): that
    scale is then its `diag_shift`. Flat vectors have all real parts before all imaginary ones.
    A `diag_shift` in the shape of the parameters shifts each by its own entry.
    """

    view: Sampled = None  # type: ignore[assignment]
    offset: float | None = None
    form: Form | None = struct.field(pytree_node=False, default=None)
    netkets_own: Callable[..., PyTree] = struct.field(pytree_node=False, default=None)
    """Builds NetKet's QGT on the samples of all ranks, for what is not shared among them."""

    @property
    def mode(self) -> str:
        """How the parameters are differentiated: "real", "complex" or "holomorphic"."""
        return self.view.psi.ansatz.mode

    @property
    def _coordinates(self) -> Coordinates:
        return Coordinates(self.view.psi.params, self.view.psi.ansatz.mode)

    @property
    def shifts(self) -> tuple[float, float | None]:
        """The multiples of the identity and of diag(S) that are added to S."""
        if self.offset is None:
            return self.diag_shift, None
        return self.diag_shift * self.offset, self.diag_shift

    @property
    def O(self) -> PyTree:  # noqa: E743
        """The centred and weighted Jacobian, whole on every rank, in NetKet's layout."""
        return self._unshared().O

    @property
    def scale(self) -> PyTree:
        """With a `diag_scale`, what the columns of `O` were divided by."""
        return None if self.offset is None else self._unshared().scale

    def to_real_part(self) -> "SharedQGT":
        """Return this operator, unless it is holomorphic."""
        if self.mode == "holomorphic":
            raise InputError("A holomorphic QGT has no parts. Build it with holomorphic=False.")
        return self

    def to_imag_part(self) -> LinearOperator:
        """Return NetKet's own operator for the imaginary part, which each rank computes whole."""
        return self._unshared().to_imag_part()

    def __matmul__(self, vector: Params) -> Params:
        flat, restore = self._flattened(vector)
        return restore(self._shifted(GeometricTensor.times, Method("on_the_fly", "cg"), flat))

    def to_dense(self) -> Array:
        """Return the matrix."""
        order = self._netkets_order()
        matrix = self._shifted(GeometricTensor.to_dense, Method("dense", "cholesky"))
        return matrix[np.ix_(order, order)]

    def _shifted(self, action: Callable[..., Array], method: Method, *arguments: object) -> Array:
        """Return a product or the matrix. Their rows are linear in their shifts."""
        if _is_a_number(self.diag_shift):
            return self._run(action, method, *arguments)
        at_0, at_1 = (
            self.replace(diag_shift=k)._run(action, method, *arguments) for k in (0.0, 1.0)
        )
        return at_0 + self._shift_by_row() * (at_1 - at_0)

    def _shift_by_row(self) -> Array:
        """Return an uneven shift in the engine's coordinates."""
        params, shift = self.view.psi.params, self.diag_shift
        if hasattr(shift, "ndim"):
            return self._flattened(shift)[0].real
        # The real and the imaginary part of a parameter have the same shift.
        both = jax.tree.map(
            lambda p, s: jnp.real(s) * jnp.full_like(p, 1 + 1j if jnp.iscomplexobj(p) else 1),
            params,
            shift,
        )
        return self._flattened(both)[0].real

    def __array__(self, *arguments: Any, **options: Any) -> np.ndarray:
        return np.array(self.to_dense(), *arguments, **options)

    def solve(
        self, solve_fun: Solver, y: Params, *, x0: Params | None = None, **options: object
    ) -> Any:
        """Return the inverse times y, and what the solver reports.

        `solve_fun` is None for the cheapest, "cholesky", "pinv", "cg", or any of NetKet's solvers,
        which gets the `options`.
        """
        solver = solve_fun
        if options:
            if not callable(solve_fun):
                raise InputError(f"The solver {solve_fun!r} takes no {min(options)}.")
            solver = functools.partial(solve_fun, **options)
        (b, restore), start = self._flattened(y), None if x0 is None else self._flattened(x0)[0]
        if (method := self.method_for(solver)) is not None:
            x, info, _ = self._run(GeometricTensor.solution, method, b, None, None, start)
            return restore(x), info
        if not callable(solver):
            solver = nk.optimizer.solver.pinv if solver == "pinv" else nk.optimizer.solver.solve
        order = self._netkets_order()
        start = None if start is None else start[order]
        x, info = solver(_Matrix(matrix=self.to_dense()), b[order], x0=start)
        return restore(x[np.argsort(order)]), info

    def method_for(self, solver: Solver) -> Method | None:
        """Return the engine's method for a solver, or None if that one must get the matrix."""
        if not _is_a_number(self.diag_shift):
            return None
        form = form_for(self.form, isinstance(self.diag_shift, jax.core.Tracer) or any(self.shifts))
        if solver is None or isinstance(solver, str):
            return self.view.method(form, solver)  # type: ignore[arg-type]
        function, options = getattr(solver, "func", solver), getattr(solver, "keywords", {})
        if function is jax.scipy.sparse.linalg.cg and options.keys() <= {"tol", "maxiter"}:
            limits = {"tolerance": options.get("tol", 1e-5)}
            limits["max_iterations"] = options.get("maxiter") or 10 * self.view.sizes.columns
            return dataclasses.replace(self.view.method(form, "cg"), **limits)
        if function is nk.optimizer.solver.cholesky and form in (None, "sample_space"):
            return self.view.method(form, "cholesky")
        return None

    def __repr__(self) -> str:
        return f"SharedQGT(form={self.form}, diag_shift={self.diag_shift}, mode={self.mode})"

    def _unshared(self) -> LinearOperator:
        diag_shift, diag_scale = self.shifts
        return self.netkets_own(mode=self.mode, diag_shift=diag_shift, diag_scale=diag_scale)

    def _netkets_order(self) -> np.ndarray:
        """Return the engine's coordinate at each place. It splits complex numbers leaf by leaf."""
        columns = self._coordinates.columns
        leaves = enumerate(jax.tree.leaves(self.view.psi.params))
        real, imaginary = zip(*(np.split(columns([k]), [a.size]) for k, a in leaves), strict=True)
        return np.concatenate([*real, *imaginary])

    def _flattened(self, vector: Params) -> tuple[Array, Callable[[Array], Params]]:
        """Return the engine's coordinates, and the way back to the vector's own form."""
        coordinates = self._coordinates
        if not hasattr(vector, "ndim"):
            coordinates.require_representable(vector)
            return coordinates.ravel(vector), coordinates.unravel
        if vector.shape == (coordinates.size,) and np.can_cast(vector.dtype, coordinates.dtype):
            order = self._netkets_order()
            return jnp.asarray(vector, coordinates.dtype)[np.argsort(order)], lambda x: x[order]
        whole, unravel = nk.jax.tree_ravel(self.view.psi.params)
        if vector.shape != whole.shape:
            raise InputError(f"A flat vector for this QGT has {coordinates.size} entries.")
        if not all(map(jnp.iscomplexobj, jax.tree.leaves(self.view.psi.params))):
            raise InputError("This QGT is real. Take the real and imaginary parts apart.")
        flat = coordinates.ravel(unravel(jnp.asarray(vector, complex)))
        return flat, lambda x: nk.jax.tree_ravel(coordinates.unravel(x))[0]

    def _run(self, action: Callable[..., PyTree], method: Method, *arguments: object) -> Any:
        together(Call.USE_THE_QGT)
        parts = self.view.psi, self.view.batch, *self.shifts
        return compiled(action, method, communicator(), parts, *arguments)


def _shared_qgt(
    form: Form | None,
    vstate: nk.vqs.MCState,
    *,
    diag_shift: float | None = 0.0,
    diag_scale: float | None = None,
    holomorphic: bool | None = None,
    mode: str | None = None,
    chunk_size: int | None = None,
) -> Any:
    is_imaginary = mode == "imag"
    wanted = mode_of(holomorphic, "complex" if is_imaginary else mode)
    view = sampled(vstate, wanted, chunk_size=chunk_size)
    diag_shift = 0.0 if diag_shift is None else diag_shift
    if _is_a_number(diag_shift):
        form_for(form, bool(diag_shift or diag_scale))
    elif diag_scale:
        raise InputError("With a diag_scale, diag_shift must be one number.")
    forms = nk.optimizer.qgt
    constructor = forms.QGTJacobianPyTree if form == "pytree" else forms.QGTJacobianDense
    twin = functools.partial(constructor, plain(vstate), chunk_size=chunk_size)
    factor, offset = (diag_scale, diag_shift / diag_scale) if diag_scale else (diag_shift, None)
    qgt = SharedQGT(factor, view, offset, form, twin)
    return qgt.to_imag_part() if is_imaginary else qgt


def _constructor(name: str, form: Form | None, summary: str) -> Callable[..., PyTree]:
    def construct(vstate: nk.vqs.MCState = None, **options: Any) -> Any:
        if form is None:
            # NetKet's takes the solver in order to choose a form. Here `solve` does so.
            options.pop("solver", None)
            vstate = None if callable(vstate) else vstate
        if vstate is None:
            return functools.partial(construct, **options)
        return _shared_qgt(form, vstate, **options)

    construct.__name__ = construct.__qualname__ = name
    construct.__doc__ = f"""{summary}

    It returns a `SharedQGT`. Without a state, it returns a constructor with the other arguments.

    Args:
        vstate: A state of vmc.netket or, in one process, of NetKet.
        diag_shift, diag_scale: S + diag_shift + diag_scale diag(S) is what it stands for.
        holomorphic, mode: As in NetKet. The mode is detected, and a claimed one is checked.
        chunk_size: The most configurations in one call of the model; by default the state's.
    """
    return construct


QGTAuto = _constructor("QGTAuto", None, "The QGT in the form that is cheapest for each solve.")
QGTOnTheFly = _constructor("QGTOnTheFly", "on_the_fly", "The QGT with no stored Jacobian.")
QGTJacobianDense = _constructor("QGTJacobianDense", "dense", "The QGT from one matrix of rows.")
QGTJacobianPyTree = _constructor("QGTJacobianPyTree", "pytree", "The QGT from rows for each leaf.")
QGTSampleSpace = _constructor("QGTSampleSpace", "sample_space", "The QGT as in minSR.")
