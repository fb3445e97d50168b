"""The expectation value of a Hermitian operator."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from vmc.kernels.chunks import map_chunks
from vmc.objectives.base import Objective
from vmc.objectives.clipping import clipped
from vmc.operators.base import Operator
from vmc.operators.rows import Rows
from vmc.operators.terms import Terms
from vmc.parallel.communicator import Communicator
from vmc.wavefunction.autodiff.jacobian import Jacobian, kernels_rows
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.force import Controls, Force
from vmc.wavefunction.psi import Wavefunction


@dataclass(frozen=True)
class Energy:
    """E = <E_loc>, with the gradient 2 Re <O* (E_loc - E)>."""

    hamiltonian: Operator
    clip: float | None = None
    """For the gradient only, clip E_loc to this many mean deviations from its median."""
    member_weights: tuple[float, ...] | None = None
    """The loss is the sum of the members' own, each times its weight."""
    name = "energy"

    def clipped(self, values: Array, batch: Batch, comm: Communicator) -> Array:
        """Return the values for a gradient."""
        return values if self.clip is None else clipped(values, batch, self.clip, comm)

    def weighted(self, values: Array, batch: Batch) -> Array:
        """Multiply each member's values by its weight."""
        if self.member_weights is None:
            return values
        weights = jnp.array(self.member_weights)
        if batch.has_system is not None:
            is_active = jnp.tile(batch.has_system, len(weights) // len(batch.has_system))
            weights = weights[jnp.flatnonzero(is_active, size=len(values))]
        return weights[:, None, None] * values

    def local_values(self, psi: Wavefunction, batch: Batch) -> Array:
        return local_energies(self.hamiltonian, psi, batch)

    def force(
        self, psi: Wavefunction, batch: Batch, values: Array, comm: Communicator, controls: Controls
    ) -> Force:
        """Return the gradient over the walkers of all ranks.

        With the control `temperature`, it is that of E - T S, for the entropy S of |psi|^2.
        """
        if "temperature" in controls:
            log_psi = psi.quick_log_amplitudes(batch.rows).real.reshape(values.shape)
            values += 2 * controls["temperature"] * log_psi
        values = self.clipped(values, batch, comm)
        return covariance_force(psi, batch, self.weighted(values, batch), comm)


def local_energies(hamiltonian: Operator, psi: Wavefunction, batch: Batch) -> Array:
    """Return E_loc. The operator is an argument, so that its weights need no compiling."""
    psi = psi.tabulated(batch.rows)
    values = map_chunks(partial(hamiltonian.local_values, psi), batch.rows, psi.ansatz.chunk_size)
    return values.reshape(batch.weights.shape)


_compiled_energies = jax.jit(local_energies)


@jax.jit
def energies_and_derivatives(
    hamiltonian: Rows, psi: Wavefunction, batch: Batch
) -> tuple[Batch, Array]:
    """Return the batch with its `derivatives`, and E_loc, for a psi that takes both at once."""

    def of_chunk(x: Array) -> tuple[Array, Array]:
        values, derivatives = hamiltonian.local_values_and_derivatives(psi, x)
        return values, kernels_rows(psi, derivatives)

    values, rows = map_chunks(of_chunk, batch.rows, psi.ansatz.gradient_chunk_size)
    derivatives = rows.reshape(len(batch.weights), -1, rows.shape[1])
    return batch.replace(derivatives=derivatives), values.reshape(batch.weights.shape)


@dataclass(frozen=True, eq=False)
class EnergiesOf:
    """`local_energies`, compiled once for all operators that are pytrees of one structure."""

    hamiltonian: Operator

    def __call__(self, psi: Wavefunction, batch: Batch) -> Array:
        return _compiled_energies(self.hamiltonian, psi, batch)

    def lower(self, psi: Wavefunction, batch: Batch) -> jax.stages.Lowered:
        """As for a function under jit."""
        return _compiled_energies.lower(self.hamiltonian, psi, batch)


def compiled_local_values(objective: Objective) -> Callable[[Wavefunction, Batch], Array]:
    """Compile an objective's local values. For `Terms`, other couplings then share the code."""
    if isinstance(objective, Energy) and isinstance(objective.hamiltonian, Terms):
        return EnergiesOf(jax.device_put(objective.hamiltonian.rows))
    return jax.jit(objective.local_values)


def covariance_force(psi: Wavefunction, batch: Batch, values: Array, comm: Communicator) -> Force:
    """Return 2 Re <O* (values - their mean)> over the walkers of all ranks."""
    # Centring on this rank's own mean would make the gradient depend on the rank count.
    residual = batch.centre(values, comm)
    jacobian = Jacobian(psi, batch, comm)
    gradient = comm.sum(jacobian.adjoint(jacobian.rows(2 * residual)))
    return Force(jacobian.coordinates.unravel(gradient), residual)
