"""Stochastic reconfiguration, with the momentum of SPRING."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from vmc.parallel.communicator import Communicator
from vmc.preconditioners.base import Direction, Preconditioner, Step, bounded_step
from vmc.preconditioners.qgt import GeometricTensor, Method
from vmc.wavefunction.autodiff.coordinates import Coordinates
from vmc.wavefunction.autodiff.jacobian import Jacobian
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction


@dataclass(frozen=True)
class NaturalGradient(Preconditioner):
    """delta = (S + shift)^-1 (F + shift momentum delta_before).

    It reads the controls `learning_rate`, `diag_shift` and, if present, `diag_scale`.
    """

    method: Method
    momentum: float = 0.0
    max_step: float | None = None
    """A bound on the length of a step, measured by S + shift."""

    def shortened(self, state: Array, fraction: Array) -> Array:
        """Keep no momentum from the part of a step that was not taken."""
        return fraction * state

    def init(self, psi: Wavefunction) -> Array:
        """Return the previous direction, which also starts conjugate gradients."""
        coordinates = Coordinates(psi.params, psi.ansatz.mode)
        return jnp.zeros(coordinates.size, coordinates.dtype)

    def prepared(self, psi: Wavefunction, batch: Batch, comm: Communicator) -> Batch:
        """Return the batch with the Jacobian that the solve will store, for the gradient to use."""
        jacobian = Jacobian(psi, batch, comm)
        if not self.method.stores(jacobian):
            return batch
        rows = jacobian.narrow_matrix() if self.method.is_narrow else jacobian.raw_matrix
        return batch.replace(derivatives=rows)

    def update(self, state: Array, step: Step) -> Direction:
        psi, batch, force, controls, comm = step
        jacobian = Jacobian(psi, batch, comm)
        qgt = GeometricTensor(
            jacobian, self.method, controls["diag_shift"], controls.get("diag_scale")
        )
        delta, metrics = qgt.solution(
            jacobian.coordinates.ravel(force.gradient),
            rows=None if force.residual is None else jacobian.rows(2 * force.residual),
            anchor=self.momentum * state if self.momentum else None,
            start=state,
        )
        if self.max_step is not None:
            scale, length = bounded_step(qgt.squared_norm(delta), controls, self.max_step)
            delta, metrics = scale * delta, metrics | {"planned_length": length}
        return Direction(jacobian.coordinates.unravel(delta), delta, metrics)
