"""The squared norm of an operator's image, C = <|L_loc|^2>, which a steady state makes zero."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from vmc.kernels.chunks import sum_chunks, sum_wanted
from vmc.objectives.energy import local_energies
from vmc.operators.base import DiscreteOperator, Operator
from vmc.operators.connected import Connections
from vmc.parallel.communicator import Communicator
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.force import Controls, Force
from vmc.wavefunction.psi import Params, Wavefunction


def squared_gradient(
    psi: Wavefunction, rows: Connections, l_loc: Array, weights: Array, cost: Array
) -> Params:
    """Return these rows' part of 2 Re [<L_loc* (L d psi) / psi> - C <O>]."""
    log_psi = psi.log_model(rows.x)
    # Both terms have the form (A d psi) / psi: for the second, A is the identity.
    others = jnp.concatenate([rows.others, rows.x[:, None]], axis=1)
    factors = jnp.column_stack([l_loc.conj()[:, None] * rows.elements, jnp.full(len(l_loc), -cost)])
    factors = jnp.where(weights[:, None] > 0, 2 * weights[:, None] * factors, 0)

    def gradient(walkers: Array, slots: Array, is_real: Array) -> Params:
        def total(params: Params) -> Array:
            log_other = psi.replace(params=params).log_model(others[walkers, slots])
            terms = factors[walkers, slots] * jnp.exp(log_other - log_psi[walkers])
            return jnp.sum(is_real * terms.real)

        return jax.tree.map(jnp.conj, jax.grad(total)(psi.params))

    return sum_wanted(gradient, factors != 0, psi.ansatz.gradient_chunk_size)


@dataclass(frozen=True)
class SteadyState:
    """C = <L^H L> for a density matrix, which is held as a wave function of twice the sites."""

    lindbladian: DiscreteOperator
    hamiltonian: Operator
    """H acts on the row index. Tr rho H is logged, and has no part in the gradient."""
    is_sampled: bool = True
    name = "cost"

    def local_values(self, psi: Wavefunction, batch: Batch) -> Array:
        """Return |L_loc|^2."""
        return jnp.abs(local_energies(self.lindbladian, psi, batch)) ** 2

    def force(
        self, psi: Wavefunction, batch: Batch, values: Array, comm: Communicator, controls: Controls
    ) -> Force:
        cost, operator = batch.mean(values, comm).reshape(()), self.lindbladian

        def part(x: Array, weights: Array) -> Params:
            l_loc = operator.local_values(psi, x)
            return squared_gradient(psi, operator.connections(x), l_loc, weights, cost)

        local = sum_chunks(part, batch.rows, batch.weights.ravel(), psi.ansatz.gradient_chunk_size)
        assert batch.diagonal is not None
        return Force(comm.sum(local), metrics=self._energy(psi, batch.diagonal, comm))

    def _energy(self, psi: Wavefunction, batch: Batch, comm: Communicator) -> dict[str, Array]:
        values = local_energies(self.hamiltonian, psi, batch).real
        deviations = batch.centre(values, comm)
        # Chains are independent, however slowly they mix.
        scatter = comm.sum(jnp.sum((batch.weights * deviations).sum(axis=2) ** 2))
        return {
            "energy": batch.mean(values, comm).reshape(()),
            "energy_error": jnp.sqrt(scatter) * self.is_sampled,
            "energy_variance": batch.mean(deviations**2, comm).reshape(()),
        }
