"""The quantum geometric tensor, as a script holds it."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.config.sealed import Sealed
from vmc.errors import InputError
from vmc.preconditioners.cost import form_for
from vmc.preconditioners.qgt import Form, GeometricTensor, compiled
from vmc.preconditioners.solvers import SolverName, warn_of_troubles
from vmc.wavefunction.autodiff.coordinates import Coordinates
from vmc.wavefunction.psi import Params


class QGT(Sealed):
    """S + diag_shift + diag_scale diag(S), with S = <O^H O> - <O>^H <O> on a state's batch.

    O are the derivatives of log psi by the parameters. Vectors are pytrees shaped like those,
    or flat arrays in the order of `to_dense`.

    Args:
        state: A `VariationalState`.
        qgt: "dense", "pytree", "on_the_fly" or "sample_space"; by default the cheapest that fits.
        solver: "cholesky", "distributed", "pinv" or "cg"; by default the cheapest.
    """

    def __init__(
        self,
        state: Any,
        diag_shift: float = 0.0,
        *,
        diag_scale: float | None = None,
        qgt: Form | None = None,
        solver: SolverName | None = None,
    ) -> None:
        view = state._sampled()
        self.method = view.method(form_for(qgt, bool(diag_shift or diag_scale)), solver)
        self._coordinates = Coordinates(view.psi.params, view.psi.ansatz.mode)
        self._tensor = self.method, state._comm, (view.psi, view.batch, diag_shift, diag_scale)
        self._seal()

    def __matmul__(self, vector: Params) -> Params:
        product = compiled(GeometricTensor.times, *self._tensor, self._flat(vector))
        return self._like(vector, product)

    def solve(self, vector: Params, start: Params | None = None) -> Params:
        """Return the inverse times `vector`. Conjugate gradients begin at `start`."""
        arguments = self._flat(vector), None, None, None if start is None else self._flat(start)
        x, metrics, _ = compiled(GeometricTensor.solution, *self._tensor, *arguments)
        warn_of_troubles(metrics, self._tensor[1])
        return self._like(vector, x)

    def to_dense(self) -> Array:
        """Return the matrix. Outside holomorphic mode, each complex leaf is split: Re, then Im."""
        return compiled(GeometricTensor.to_dense, *self._tensor)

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
