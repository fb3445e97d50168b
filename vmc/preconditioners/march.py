"""MARCH (Gu and others, 2025): SPRING, with a shift that holds restless parameters back."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from vmc.parallel.communicator import Communicator
from vmc.preconditioners.base import Direction, Preconditioner, Step
from vmc.preconditioners.sr import NaturalGradient
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction

# Of the mean. A parameter that has not moved yet must still have a shift.
_LEAST_RESTLESSNESS = 1e-4


class Memory(NamedTuple):
    """What MARCH remembers: two vectors, with an entry for each parameter."""

    direction: Array
    restlessness: Array
    """v: the moving average of |delta - delta_before|^2."""


@dataclass(frozen=True)
class March(Preconditioner):
    """delta = (S + D)^-1 (F + D momentum delta_before), with D = shift sqrt(v / mean v).

    Dividing by the mean frees D of the energy's unit, so `diag_shift` means what it does in SR.
    """

    spring: NaturalGradient
    decay: float

    def init(self, psi: Wavefunction) -> Memory:
        direction = self.spring.init(psi)
        return Memory(direction, jnp.zeros(direction.shape))

    def takes_derivatives(self, psi: Wavefunction, batch: Batch) -> bool:
        return self.spring.takes_derivatives(psi, batch)

    def prepared(
        self, psi: Wavefunction, batch: Batch, values: Array, comm: Communicator
    ) -> tuple[Batch, Array]:
        return self.spring.prepared(psi, batch, values, comm)

    def update(self, state: Memory, step: Step) -> Direction:
        mean = state.restlessness.mean()
        relative = jnp.where(mean > 0, state.restlessness / mean, 1)
        shift = step.controls["diag_shift"] * jnp.sqrt(jnp.maximum(relative, _LEAST_RESTLESSNESS))
        step = step._replace(controls={**step.controls, "diag_shift": shift})
        found = self.spring.update(state.direction, step)
        change = jnp.abs(found.state - state.direction) ** 2
        restlessness = self.decay * state.restlessness + (1 - self.decay) * change
        return found._replace(state=Memory(found.state, restlessness))

    def shortened(self, state: Memory, fraction: Array) -> Memory:
        return state._replace(direction=self.spring.shortened(state.direction, fraction))
