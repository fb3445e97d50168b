"""The contract of a preconditioner."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from vmc.parallel.communicator import Communicator, PyTree
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.force import Controls, Force
from vmc.wavefunction.psi import Params, Wavefunction


class Step(NamedTuple):
    """What a step has found before it is preconditioned."""

    psi: Wavefunction
    batch: Batch
    force: Force
    controls: Controls
    comm: Communicator


class Direction(NamedTuple):
    """The step is minus the learning rate times `direction`."""

    direction: Params
    state: PyTree
    metrics: dict[str, Array]
    """With `planned_length` among them, a step that really goes further than that is halved."""


class Preconditioner:
    """Turns a gradient into a direction. This one follows the plain gradient.

    Its state is the same on all ranks: differentiate locally, then reduce with `comm`.
    """

    def init(self, psi: Wavefunction) -> PyTree:
        """Return the state before the first step."""
        return None

    def takes_derivatives(self, psi: Wavefunction, batch: Batch) -> bool:
        """Return whether `prepared` would add all of O to the batch, unless it came with that."""
        return False

    def prepared(
        self, psi: Wavefunction, batch: Batch, values: Array, comm: Communicator
    ) -> tuple[Batch, Array]:
        """Return the batch and its local values as `update` wants them, for the gradient too.

        The samples may move between the ranks, and may come with their derivatives.
        """
        return batch, values

    def update(self, state: PyTree, step: Step) -> Direction:
        """Return the direction, shaped like the parameters, and the next state."""
        return Direction(step.force.gradient, None, {})

    def shortened(self, state: PyTree, fraction: Array) -> PyTree:
        """Return the state after only this fraction of the step was taken."""
        return state


def bounded_step(squared_norm: Array, controls: Controls, max_step: float) -> tuple[Array, Array]:
    """Return the factor that keeps learning_rate |direction| within `max_step`, and that length."""
    length = controls["learning_rate"] * jnp.sqrt(squared_norm)
    return jnp.minimum(1, max_step / length), jnp.minimum(length, max_step)


@dataclass(frozen=True)
class StateByState(Preconditioner):
    """Preconditions each state by itself: they share no parameter, so S has a block for each."""

    of_one: Preconditioner

    def init(self, psi: Wavefunction) -> PyTree:
        return psi.map_states(self.of_one.init)

    def update(self, state: PyTree, step: Step) -> Direction:
        """Return the directions, stacked, and the worst of the states' metrics."""
        psi, batch, force, controls, comm = step
        batches = batch.by_state(psi.ansatz.n_levels)
        residual = None if force.residual is None else force.residual.reshape(batches.weights.shape)

        def of_state(one: Wavefunction, memory: PyTree, rows: Batch, own: Force) -> Direction:
            return self.of_one.update(memory, Step(one, rows, own, controls, comm))

        stacked = psi.map_states(of_state, state, batches, Force(force.gradient, residual))
        return stacked._replace(metrics={k: v.max(axis=0) for k, v in stacked.metrics.items()})

    def shortened(self, state: PyTree, fraction: Array) -> PyTree:
        return self.of_one.shortened(state, fraction)
