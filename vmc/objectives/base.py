"""The contract of an objective."""

from typing import Protocol

from jax import Array

from vmc.parallel.communicator import Communicator
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.force import Controls, Force
from vmc.wavefunction.psi import Wavefunction


class Objective(Protocol):
    """A loss that is the mean of local values."""

    @property
    def name(self) -> str:
        """What the metrics call that mean."""

    def local_values(self, psi: Wavefunction, batch: Batch) -> Array:
        """Return one value for each sample, shaped like the weights."""

    def force(
        self, psi: Wavefunction, batch: Batch, values: Array, comm: Communicator, controls: Controls
    ) -> Force:
        """Return the gradient of the loss, summed over the members, for these schedules' values."""
