"""The lowest states, kept apart by a penalty on their overlaps.

The loss is sum_i E_i + sum_{i<j} alpha_ij |S_ij|^2, in which the squared overlap is
<psi_j/psi_i>_i <psi_i/psi_j>_j. The penalty moves only the higher state j, whose step is then that
of the ground state of H + sum_i alpha_ij |psi_i><psi_i|.
"""

import functools
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from vmc.objectives.energy import Energy, covariance_force
from vmc.parallel.communicator import Communicator
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.force import Controls, Force
from vmc.wavefunction.psi import Wavefunction


@dataclass(frozen=True)
class LowestStates:
    """The objective for a wave function with several states."""

    energy: Energy
    least_penalty: float
    mean_energy: float
    """The spectrum's mean. The way up to it bounds the gap of a state that has fallen onto a
    lower one, and so shows none."""
    name = "energy"

    def local_values(self, psi: Wavefunction, batch: Batch) -> Array:
        """Return each state's local energies, without the penalty."""
        values = psi.map_states(self.energy.local_values, batch.by_state(psi.ansatz.n_levels))
        return values.reshape(batch.weights.shape)

    def force(
        self, psi: Wavefunction, batch: Batch, values: Array, comm: Communicator, controls: Controls
    ) -> Force:
        """Return the gradient, with the gaps and the squared overlaps as metrics."""
        n_levels = psi.ansatz.n_levels
        batches = batch.by_state(n_levels)
        shape = batches.weights.shape
        energies = batch.mean(values.real, comm).reshape(shape[:2])
        variances = batch.mean(jnp.abs(batch.centre(values, comm)) ** 2, comm).reshape(shape[:2])
        values = self.energy.clipped(values, batch, comm)

        # Below, [i, j, system, ...] is about psi_i on the samples of psi_j.
        ratios, means = _ratios(psi, batches, comm)
        gaps = energies[None] - energies[:, None]
        alpha = self.least_penalty + 2 * jnp.maximum(jnp.abs(gaps), jnp.sqrt(variances))
        overlaps = (means * means.swapaxes(0, 1)).real
        has_fallen = jnp.clip(2 * overlaps - 1, 0, 1)
        alpha += has_fallen * jnp.maximum(self.mean_energy - energies, 0)
        is_lower = jnp.triu(jnp.ones((n_levels, n_levels)), 1)[..., None]
        factors = is_lower * alpha * means.swapaxes(0, 1)
        penalised = values.reshape(shape) + (factors[..., None, None] * ratios).sum(axis=0)
        penalised = self.energy.weighted(penalised.reshape(values.shape), batch).reshape(shape)

        force = psi.map_states(functools.partial(covariance_force, comm=comm), batches, penalised)
        overlaps = batch.over_all_systems(overlaps).T
        metrics = {
            "gap": batch.over_all_systems(gaps[0]).ravel(),
            "overlap": overlaps if len(overlaps) > 1 else overlaps[0],
        }
        return Force(force.gradient, force.residual.reshape(values.shape), metrics)  # type: ignore[union-attr]


def _ratios(psi: Wavefunction, batches: Batch, comm: Communicator) -> tuple[Array, Array]:
    """Return psi_i / psi_j on the samples of j, and its mean, with the states scaled alike."""
    rows = batches.walkers.reshape(-1, batches.walkers.shape[-1])
    logs = psi.map_states(lambda one: one.log_amplitudes(rows)).reshape(-1, *batches.weights.shape)
    sampled = jnp.einsum("jj...->j...", logs)

    def mean(values: Array) -> Array:
        terms = jnp.where(batches.weights > 0, batches.weights * values, 0)
        return comm.sum(terms.sum(axis=(-2, -1)))

    # The norms cancel in an overlap, but could overflow before that.
    scales = mean(sampled.real)[..., None, None]
    ratios = jnp.exp((logs - scales[:, None]) - (sampled - scales))
    return ratios, mean(ratios)
