"""Bosons on a ring, with NetKet's own VMC_SR. Run: mpirun -n 2 python bose_hubbard.py"""

import vmc.netket

# isort: split
import jax
import netket as nk
import numpy as np
import optax
from flax import linen as nn


class Translated(nn.Module):
    """An RBM would not do: its log psi is convex, so it cannot make crowded sites rare."""

    @nn.compact
    def __call__(self, n: jax.Array) -> jax.Array:
        """Return log psi."""
        h = n[..., np.asarray(graph.translation_group())] - 1.0
        for _ in range(2):
            h = nn.gelu(nn.Dense(12, param_dtype=float)(h))
        return nn.Dense(1, param_dtype=float)(h).sum(axis=(-2, -1)) / 2


graph = nk.graph.Chain(8)
hilbert = nk.hilbert.Fock(n_max=3, N=graph.n_nodes, n_particles=8)
hamiltonian = nk.operator.BoseHubbard(hilbert, graph, U=4.0)

sampler = nk.sampler.MetropolisHamiltonian(hilbert, hamiltonian, n_chains=256)
model = Translated()
state = vmc.netket.MCState(sampler, model, n_samples=1024, n_discard_per_chain=0, seed=0)
# VMC_SR has no bound on its step, so the first ones must be short.
optimizer = nk.optimizer.Sgd(optax.linear_schedule(0.001, 0.02, 60))
driver = nk.driver.VMC_SR(
    hamiltonian, optimizer, variational_state=state, diag_shift=1e-3, mode="real"
)
vmc.netket.run(driver, 250, out="runs/bose_hubbard")

state.n_samples = 2**15
energy = state.expect(hamiltonian)
if vmc.start().rank == 0:
    print(f"Energy {energy.mean.real:.6f} +- {energy.error_of_mean:.6f}", end=", ")
    print(f"exact {nk.exact.lanczos_ed(hamiltonian)[0]:.6f}")
