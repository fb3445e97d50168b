"""A script whose ranks draw different couplings and parameters, or fail alone."""

import jax
import numpy as np
import pytest

import vmc

rank = vmc.start().rank


def field(strength):
    return vmc.PauliSum(4, [(strength, "x", (site,)) for site in range(4)])


class FailsAlone(vmc.Callback):
    def after_step(self, run, metrics):
        if run.rank == 1:
            vmc.PauliSum(4, [(1.0, "q", (0,))])


state = vmc.VariationalState(vmc.ExactSum(vmc.SpinSpace(4)), vmc.RBM())
state.parameters = jax.tree.map(lambda leaf: np.full(leaf.shape, rank), state.parameters)
assert state.expect(field(1.0)).mean == pytest.approx(4)
with pytest.raises(vmc.InputError, match="different operators"):
    state.expect(field(1.0 + rank))
with pytest.raises(vmc.InputError, match="different operators"):
    vmc.VMC(field(1.0 + rank), 0.1, variational_state=state)
with pytest.raises(vmc.InputError, match="Pauli string"):
    vmc.VMC(field(1.0), 0.1, variational_state=state).run(2, callbacks=[FailsAlone()])
print("checked")
