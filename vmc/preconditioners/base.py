"""The contract of a preconditioner."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from jax import Array

from vmc.batch import Batch
from vmc.force import Force
from vmc.parallel.communicator import Communicator
from vmc.wavefunction import Params, Wavefunction

Controls = Mapping[str, Any]
"""This step's value of each schedule, by its name in the config."""


class Direction(NamedTuple):
    """The step is minus the learning rate times `direction`."""

    direction: Params
    state: Any
    metrics: dict[str, Array]


class Preconditioner(Protocol):
    """Turns a gradient into a direction. Its state is the same on all ranks."""

    def init(self, psi: Wavefunction) -> Any:
        """Return the state before the first step."""

    def update(
        self,
        state: Any,
        psi: Wavefunction,
        batch: Batch,
        force: Force,
        controls: Controls,
        comm: Communicator,
    ) -> Direction:
        """Return the direction and the next state."""


class Identity:
    """Follows the plain gradient."""

    def init(self, psi: Wavefunction) -> None:
        """Return no state."""

    def update(
        self, state: None, psi: Wavefunction, batch: Batch, force: Force, *_: Any
    ) -> Direction:
        """Return the gradient."""
        return Direction(force.gradient, None, {})
