"""The J1-J2 chain at the Majumdar-Ghosh point with a GCNN. Run: mpirun -n 2 python j1j2_gcnn.py"""

import vmc.netket

# isort: split
import netket as nk

graph = nk.graph.Chain(12, max_neighbor_order=2)
hilbert = nk.hilbert.Spin(1 / 2, graph.n_nodes, total_sz=0)
hamiltonian = nk.operator.Heisenberg(hilbert, graph, J=[1.0, 0.5], sign_rule=[True, False])

model = nk.models.GCNN(symmetries=graph, parity=1, layers=2, features=4, param_dtype=complex)
sampler = nk.sampler.MetropolisExchange(hilbert, graph=graph, n_chains=256)
state = vmc.netket.MCState(sampler, model, n_samples=512, n_discard_per_chain=0, seed=0)
driver = nk.driver.VMC(
    hamiltonian,
    nk.optimizer.Sgd(0.015),
    variational_state=state,
    preconditioner=vmc.netket.SR(diag_shift=1e-3, max_step=0.2, learning_rate=0.015),
)
vmc.netket.run(driver, 250, out="runs/j1j2_gcnn")

state.n_samples = 2**13
energy = state.expect(hamiltonian)
if vmc.start().rank == 0:
    print(f"Energy {energy.mean.real:.6f} +- {energy.error_of_mean:.6f}", end=", ")
    print(f"exact {-1.5 * graph.n_nodes:.6f}")
