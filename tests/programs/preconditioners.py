"""The checks of `references` on the ranks of a job, and CG on large buffers."""

import vmc

comm = vmc.start()

import references
from oracles import assert_close

for mode in references.MODES:
    references.check_natural_gradient(
        mode, references.METHODS[::2] if comm.size == 3 else references.METHODS
    )
references.check_kfac_factors()

if comm.size == 2:
    state, _, _ = references.sampled_state(vmc.RBM(500, init_scale=0.003), chunk_size=None)
    _, gradient = state.expect_and_grad(references.HAMILTONIAN)
    assert state.n_parameters > 20_000
    steps = [
        state.quantum_geometric_tensor(0.1, qgt=f).solve(gradient)
        for f in ("on_the_fly", "sample_space")
    ]
    assert_close(*steps, 1e-7)
print("checked")
