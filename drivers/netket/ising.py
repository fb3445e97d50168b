"""The critical Ising chain with an RBM. Run: mpirun -n 2 python ising.py"""

import vmc.netket  # The first of three changes from a plain NetKet script.

# isort: split
import netket as nk
import numpy as np

graph = nk.graph.Chain(20)
hilbert = nk.hilbert.Spin(1 / 2, graph.n_nodes)
hamiltonian = nk.operator.Ising(hilbert, graph, h=1.0)

sampler = nk.sampler.MetropolisLocal(hilbert, n_chains=256, sweep_size=21)
state = vmc.netket.MCState(
    sampler, nk.models.RBM(alpha=2), n_samples=1024, n_discard_per_chain=0, seed=0
)
driver = nk.driver.VMC(
    hamiltonian,
    nk.optimizer.Sgd(0.02),
    variational_state=state,
    preconditioner=vmc.netket.SR(diag_shift=1e-3),
)
vmc.netket.run(driver, 300, out="runs/ising", callback=vmc.netket.Checkpoint("runs/ising"))

state.n_samples = 2**15
energy = state.expect(hamiltonian)
if vmc.start().rank == 0:
    print(f"Energy {energy.mean.real:.6f} +- {energy.error_of_mean:.6f}", end=", ")
    print(f"exact {-2 / np.sin(np.pi / (2 * graph.n_nodes)):.6f}")
