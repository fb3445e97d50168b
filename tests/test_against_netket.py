"""On the same samples, local energies, the gradient and the SR step equal NetKet's."""

import built
import netket as nk
import pytest

import vmc
from oracles import assert_close, netket_state
from tiers import slow
from vmc.systems.lattices import Lattice

PAIRS = {
    "real rbm": (vmc.RBM(2, init_scale=0.2), nk.models.RBM(alpha=2)),
    "complex rbm": (vmc.RBM(1, complex, init_scale=0.2), nk.models.RBM(param_dtype=complex)),
    "jastrow": (vmc.Jastrow(complex, init_scale=0.2), nk.models.Jastrow()),
}


def heisenberg():
    system = built.heisenberg(Lattice("square", [4, 3], [True, False]), [1.0])
    hilbert, graph = nk.hilbert.Spin(0.5, 12, total_sz=0), nk.graph.Grid([4, 3], pbc=[True, False])
    rule = vmc.ExchangeRule(system.space, system.exchange_bonds)
    return system, rule, nk.operator.Heisenberg(hilbert, graph, sign_rule=True)


def ising():
    system = built.on(Lattice("triangular", [3, 3], [True, True]), "ising", j=0.8, h=1.3)
    theirs = nk.operator.Ising(nk.hilbert.Spin(0.5, 9), nk.graph.Triangular([3, 3]), h=1.3, J=0.8)
    return system, vmc.FlipRule(system.space), theirs


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("real rbm", heisenberg),
        slow("real rbm", ising),
        slow("complex rbm", heisenberg),
        slow("jastrow", ising),
    ],
)
def test_one_step(name, build):
    (model, their_model), (system, rule, operator) = PAIRS[name], build()
    sampler = vmc.Metropolis(rule, n_samples=96, n_chains=16)
    state = vmc.VariationalState(sampler, model, sign_rule=system.sign_rule, chunk_size=40)
    theirs = netket_state(operator.hilbert, their_model, state.parameters, state.sample())

    assert_close(state.local_values(system.hamiltonian), theirs.local_estimators(operator).data)
    energy, gradient = state.expect_and_grad(system.hamiltonian)
    their_energy, their_gradient = theirs.expect_and_grad(operator)
    assert_close([energy.mean, energy.variance], [their_energy.mean, their_energy.variance])
    assert_close(gradient, their_gradient)

    sr = nk.optimizer.SR(
        nk.optimizer.qgt.QGTJacobianDense,
        solver=nk.optimizer.solver.cholesky,
        diag_shift=1e-3,
        holomorphic=name != "real rbm",
    )
    for form in ("dense", "sample_space"):
        step = state.quantum_geometric_tensor(1e-3, qgt=form).solve(gradient)
        assert_close(step, sr(theirs, their_gradient))
