"""Bosons on springs in a harmonic trap. Run: mpirun -n 2 python trap.py"""

import vmc.netket

# isort: split
import jax
import jax.numpy as jnp
import netket as nk
import netket.experimental as nkx
from flax import linen as nn

N, DIMENSIONS, SPRING = 5, 2, 0.3
hilbert = nkx.hilbert.Particle(N=N, geometry=nkx.geometry.FreeSpace(d=DIMENSIONS))


def potential(x: jax.Array) -> jax.Array:
    """Return the trap's energy, and SPRING / 2 times the squared distance of each pair."""
    r = x.reshape(N, DIMENSIONS)
    return jnp.sum(r**2) / 2 + SPRING * jnp.sum((r[:, None] - r) ** 2) / 4


class Gaussian(nn.Module):
    """log psi is a quadratic form of all coordinates."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """Return log psi."""
        matrix = self.param("matrix", lambda _: jnp.eye(hilbert.size))
        return -jnp.sum((x @ matrix) ** 2, axis=-1) / 2


hamiltonian = nk.operator.KineticEnergy(hilbert, mass=1.0)
hamiltonian += nk.operator.PotentialEnergy(hilbert, potential)
sampler = nk.sampler.MetropolisGaussian(hilbert, sigma=0.35, n_chains=256, sweep_size=32)
state = vmc.netket.MCState(sampler, Gaussian(), n_samples=1024, seed=0)
driver = nk.driver.VMC(
    hamiltonian,
    nk.optimizer.Sgd(0.05),
    variational_state=state,
    preconditioner=vmc.netket.SR(diag_shift=1e-3),
)
vmc.netket.run(driver, 100, out="runs/trap")

energy = state.expect(hamiltonian)
if vmc.start().rank == 0:
    print(f"Energy {energy.mean.real:.6f} +- {energy.error_of_mean:.6f}", end=", ")
    # The centre of mass feels the trap alone, and the other modes feel the springs too.
    print(f"exact {DIMENSIONS * (1 + (N - 1) * (1 + N * SPRING) ** 0.5) / 2:.6f}")
