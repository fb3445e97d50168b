"""The energies of a family of Hamiltonians, for a model that builds a state for each."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.chunks import sum_chunks
from vmc.objectives.energy import Energy
from vmc.parallel.communicator import Communicator
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.force import Controls, Force
from vmc.wavefunction.psi import Params, Wavefunction


@dataclass(frozen=True, eq=False)
class FamilyEnergy:
    """The mean over the systems of E / scale, so that neither size nor units let one dominate."""

    energy: Energy
    scales: np.ndarray
    is_held_out: np.ndarray
    """Such a system is sampled and evaluated like any, but adds nothing to the gradient."""
    name = "energy"

    def local_values(self, psi: Wavefunction, batch: Batch) -> Array:
        """Return the local energies, in each system's own units."""
        members = jax.tree.map(lambda a: a[:, None], Batch(batch.walkers, batch.weights))
        return jax.lax.map(lambda one: self.energy.local_values(psi, one)[0], members)

    def force(
        self, psi: Wavefunction, batch: Batch, values: Array, comm: Communicator, controls: Controls
    ) -> Force:
        """Return the gradient. It passes through the network once for each system."""
        systems = self.energy.hamiltonian.space.system(batch.walkers[:, 0, 0])  # type: ignore[attr-defined]
        values /= jnp.asarray(self.scales)[systems, None, None]
        means = batch.mean(values.real, comm)
        is_held_out = jnp.asarray(self.is_held_out)[systems, None, None]
        metrics = {"scaled_energy": means.mean(where=~is_held_out | is_held_out.all())}
        if self.is_held_out.any():
            metrics["held_out_energy"] = means.mean(where=is_held_out)
        values = self.energy.clipped(values, batch, comm)
        residual = ~is_held_out * batch.centre(self.energy.weighted(values, batch), comm)

        def add(total: Params, member: tuple[Array, Array]) -> tuple[Params, None]:
            x, factors = (jax.lax.collapse(each, 0, 2) for each in member)
            local, transpose = jax.vjp(
                lambda p: psi.replace(params=p).tabulated(x).params, psi.params
            )
            state = psi.tabulated(x)

            def part(x: Array, factors: Array) -> Params:
                slope = jax.grad(lambda p: (factors @ state.replace(params=p).log_model(x)).real)
                return slope(local)

            (gradient,) = transpose(sum_chunks(part, x, factors, psi.ansatz.gradient_chunk_size))
            return jax.tree.map(jnp.add, total, gradient), None

        members = batch.walkers, 2 * batch.weights * residual.conj()
        local = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, psi.params), members)[0]
        return Force(jax.tree.map(jnp.conj, comm.sum(local)), residual, metrics)
