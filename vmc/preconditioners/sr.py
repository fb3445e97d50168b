"""Stochastic reconfiguration, with the momentum of SPRING."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from vmc.parallel.communicator import Communicator
from vmc.preconditioners.base import Direction, Preconditioner, Step, bounded_step
from vmc.preconditioners.qgt import GeometricTensor, Method
from vmc.preconditioners.sample_blocks import BlockTensor
from vmc.wavefunction.autodiff.coordinates import Coordinates
from vmc.wavefunction.autodiff.jacobian import Jacobian
from vmc.wavefunction.autodiff.narrow import NarrowJacobian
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

    def takes_derivatives(self, psi: Wavefunction, batch: Batch) -> bool:
        is_plain = not (self.method.dealing or self.method.is_narrow)
        return is_plain and self.method.stores(psi, batch)

    def prepared(
        self, psi: Wavefunction, batch: Batch, values: Array, comm: Communicator
    ) -> tuple[Batch, Array]:
        """Deal out any blocks, and add the Jacobian that the solve stores, for the gradient."""
        if (dealing := self.method.dealing) is not None:
            batch, values = dealing.dealt(batch, values, comm)
        if not self.method.stores(psi, batch):
            return batch, values
        jacobian = Jacobian(psi, batch, comm)
        if not self.method.is_narrow:
            return batch.replace(derivatives=jacobian.raw_matrix), values
        if dealing is None:
            return batch.replace(derivatives=jacobian.narrow()), values
        group, _ = comm.groups(dealing.group_size)
        blocks = dealing.map(lambda k: Jacobian(psi, dealing.of_block(batch, k), group).narrow())
        return batch.replace(derivatives=NarrowJacobian.joined(blocks)), values

    def update(self, state: Array, step: Step) -> Direction:
        psi, batch, force, controls, comm = step
        jacobian = Jacobian(psi, batch, comm)
        qgt = (BlockTensor if self.method.dealing else GeometricTensor)(
            jacobian, self.method, controls["diag_shift"], controls.get("diag_scale")
        )
        delta, metrics, square = qgt.solution(
            jacobian.coordinates.ravel(force.gradient),
            rows=None if force.residual is None else jacobian.rows(2 * force.residual),
            anchor=self.momentum * state if self.momentum else None,
            start=state,
        )
        if self.max_step is not None:
            square = qgt.squared_norm(delta) if square is None else square
            scale, length = bounded_step(square, controls, self.max_step)
            delta, metrics = scale * delta, metrics | {"planned_length": length}
        return Direction(jacobian.coordinates.unravel(delta), delta, metrics)
