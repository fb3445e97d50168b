"""States that NetKet derives or that a script adopts train alike on all ranks; others warn."""

import vmc.netket

# isort: split
import netket as nk
import numpy as np
import pytest

from vmc.algorithms.drift import digest

ring, space = nk.graph.Chain(4), nk.hilbert.Spin(0.5, 4, total_sz=0)
sampler = nk.sampler.MetropolisExchange(space, graph=ring, n_chains=8)
hamiltonian = nk.operator.Heisenberg(space, ring)


def trained(state):
    driver = nk.driver.VMC(hamiltonian, nk.optimizer.Sgd(0.02), variational_state=state)
    driver.run(2, show_progress=False)
    return set(vmc.start().world.gather(digest(state.parameters)))


shifts = nk.symmetry.canonical_representation(space, ring.translation_group(strides=2))
ours = vmc.netket.MCState(sampler, nk.models.RBM(), n_samples=32)
assert len(trained(nk.vqs.apply_operator(shifts.projector(k=np.zeros(1)), ours))) == 1
plain = nk.vqs.MCState(sampler, nk.models.RBM(), n_samples=32, seed=vmc.start().rank)
assert len(trained(vmc.netket.adopt(plain))) == 1
with pytest.warns(UserWarning, match="each rank trains a copy"):
    assert len(trained(plain)) == 2
print("checked")
