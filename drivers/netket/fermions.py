"""Spinless fermions with a Slater-Jastrow state in nnx. Run: mpirun -n 2 python fermions.py"""

import vmc.netket

# isort: split
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
from flax import nnx
from netket.operator.fermion import create, destroy, number

N_FERMIONS, V = 5, 1.0
graph = nk.graph.Square(4)
hilbert = nk.hilbert.SpinOrbitalFermions(graph.n_nodes, n_fermions=N_FERMIONS)
hamiltonian = sum(
    V * number(hilbert, i) @ number(hilbert, j)
    - create(hilbert, i) @ destroy(hilbert, j)
    - create(hilbert, j) @ destroy(hilbert, i)
    for i, j in graph.edges()
)


class SlaterJastrow(nnx.Module):
    """A determinant of the free orbitals, times a network of the occupations."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.orbitals = nnx.Param(jnp.linalg.eigh(-graph_matrix())[1][:, :N_FERMIONS])
        self.hidden = nnx.Linear(graph.n_nodes, 32, param_dtype=float, rngs=rngs)

    def __call__(self, n: jax.Array) -> jax.Array:
        """Return log psi."""
        occupied = jnp.argsort(-n, axis=-1)[..., :N_FERMIONS]
        jastrow = jnp.log(jnp.cosh(0.3 * self.hidden(n))).sum(axis=-1)
        return nk.jax.logdet_cmplx(self.orbitals[occupied]) + jastrow


def graph_matrix() -> np.ndarray:
    """Return the adjacency matrix, with a little noise so that no determinant is exactly 0."""
    noise = np.random.default_rng(0).normal(0, 1e-2, (graph.n_nodes,) * 2)
    return (np.array(graph.distances()) == 1) + noise + noise.T


sampler = nk.sampler.MetropolisFermionHop(hilbert, graph=graph, n_chains=256)
model = SlaterJastrow(nnx.Rngs(0))
state = vmc.netket.MCState(sampler, model, n_samples=1024, n_discard_per_chain=0, seed=0)
driver = nk.driver.VMC(
    hamiltonian,
    nk.optimizer.Sgd(0.04),
    variational_state=state,
    preconditioner=vmc.netket.SR(diag_shift=1e-3, max_step=0.2, learning_rate=0.04),
)
vmc.netket.run(driver, 150, out="runs/fermions")

state.n_samples = 2**15
energy = state.expect(hamiltonian)
if vmc.start().rank == 0:
    print(f"Energy {energy.mean.real:.6f} +- {energy.error_of_mean:.6f}", end=", ")
    print(f"exact {nk.exact.lanczos_ed(hamiltonian)[0]:.6f}")
