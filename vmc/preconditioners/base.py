"""The contract of a preconditioner."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

from jax import Array

from vmc.parallel.communicator import Communicator
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.force import Force
from vmc.wavefunction.psi import Params, Wavefunction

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


@runtime_checkable
class Bounded(Protocol):
    """A preconditioner that, if it bounds its steps, gives the metric `planned_length`.

    That is how far the step takes psi to first order.
    """

    def shortened(self, state: Any, fraction: Array) -> Any:
        """Return the state after only this fraction of the step was taken."""


class Identity:
    """Follows the plain gradient."""

    def init(self, psi: Wavefunction) -> None:
        """Return no state."""

    def update(
        self, state: None, psi: Wavefunction, batch: Batch, force: Force, *_: Any
    ) -> Direction:
        """Return the gradient."""
        return Direction(force.gradient, None, {})


class StateByState(NamedTuple):
    """Preconditions each state by itself: they share no parameter, so S has a block for each."""

    of_one: Preconditioner

    def shortened(self, state: Any, fraction: Array) -> Any:
        """Shorten the stacked memories alike."""
        return self.of_one.shortened(state, fraction) if isinstance(self.of_one, Bounded) else state

    def init(self, psi: Wavefunction) -> Any:
        """Return the states' memories, stacked."""
        return psi.map_states(self.of_one.init)

    def update(
        self,
        state: Any,
        psi: Wavefunction,
        batch: Batch,
        force: Force,
        controls: Controls,
        comm: Communicator,
    ) -> Direction:
        """Return the directions, stacked, and the worst of the states' metrics."""
        batches = batch.by_state(psi.ansatz.n_states)
        residual = None if force.residual is None else force.residual.reshape(batches.weights.shape)
        stacked = psi.map_states(
            lambda one, memory, own, f: self.of_one.update(memory, one, own, f, controls, comm),
            state,
            batches,
            Force(force.gradient, residual),
        )
        return stacked._replace(metrics={k: v.max(axis=0) for k, v in stacked.metrics.items()})
