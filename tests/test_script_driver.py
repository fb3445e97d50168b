"""`vmc.VMC`, `vmc.SR`, `vmc.KFAC` and `vmc.QGT`: training without a config."""

import jax
import netket as nk
import numpy as np
import optax
import pytest

import vmc
from launch import PROGRAMS, metrics_of, succeed
from vmc.cli.main import main

HILBERT = nk.hilbert.Spin(0.5, 6)
ISING = nk.operator.Ising(HILBERT, nk.graph.Chain(6), h=1.0)


def summed(**options):
    return vmc.VariationalState(vmc.ExactSum(HILBERT), vmc.RBM(init_scale=0.1), **options)


def flat(params):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(params)])


@pytest.mark.parametrize("optimizer", [0.05, optax.adam(0.02)], ids=["rate", "optax"])
def test_the_driver_takes_netkets_steps(optimizer):
    state = summed()
    theirs = nk.vqs.FullSumState(HILBERT, nk.models.RBM(), variables={"params": state.parameters})
    sr = nk.optimizer.SR(nk.optimizer.qgt.QGTJacobianDense, nk.optimizer.solver.cholesky)
    transformation = optax.sgd(optimizer) if isinstance(optimizer, float) else optimizer
    peer = nk.driver.VMC(ISING, transformation, variational_state=theirs, preconditioner=sr)
    peer.run(5, show_progress=False)

    driver = vmc.VMC(ISING, optimizer, variational_state=state, preconditioner=vmc.SR())
    driver.run(2)
    driver.run(3)
    assert driver.step_count == 5
    np.testing.assert_allclose(flat(state.parameters), flat(theirs.parameters), atol=1e-7)


def test_a_preconditioner_that_is_called_by_hand_solves_with_the_qgt():
    state = summed()
    _, gradient = state.expect_and_grad(ISING)
    expected = np.linalg.solve(vmc.QGT(state, 0.02).to_dense(), flat(gradient))
    scheduled = vmc.SR(diag_shift=lambda step: 0.01 * step)
    np.testing.assert_allclose(flat(scheduled(state, gradient, 2)), expected, atol=1e-9)
    exact_kfac = vmc.KFAC(diag_shift=0.02, refinements=100)
    np.testing.assert_allclose(flat(exact_kfac(state, gradient)), expected, atol=1e-6)


@pytest.mark.mpi
@pytest.mark.one_mpi
def test_a_script_resumes_on_three_ranks_to_the_same_steps(tmp_path):
    program = PROGRAMS / "script_driver.py"
    succeed(program, tmp_path / "whole", 40)
    succeed(program, tmp_path / "parts", 15)
    assert "Resuming from step 15" in succeed(program, tmp_path / "parts", 40, ranks=3).stdout
    whole, parts = (metrics_of(tmp_path / name)["energy"] for name in ("whole", "parts"))
    np.testing.assert_allclose(parts, whole, rtol=1e-8)
    assert whole[-5:].mean() == pytest.approx(-14.6044, rel=5e-3)
    assert main(["report", str(tmp_path / "parts")]) == 0


def test_a_folder_is_never_taken_over_and_a_stop_stands(tmp_path):
    class Enough(vmc.Callback):
        def after_step(self, run, metrics):
            return run.step == 2

    def run(hamiltonian=ISING, **options):
        driver = vmc.VMC(hamiltonian, 0.05, variational_state=summed(**options))
        driver.run(4, out=tmp_path, callbacks=[Enough()])
        return driver

    first, again = run(), run()
    assert again.step_count == first.step_count == 2
    np.testing.assert_array_equal(again.state.to_array(), first.state.to_array())
    with pytest.raises(vmc.InputError, match="another Hamiltonian"):
        run(nk.operator.Ising(HILBERT, nk.graph.Chain(6), h=1.1))
    with pytest.raises(vmc.InputError, match="another seed"):
        run(seed=1)
    system = {"kind": "ising", "lattice": {"kind": "chain", "size": 6}, "h": 1}
    with pytest.raises(vmc.InputError, match="belongs to a script"):
        vmc.solve({"system": system, "output": tmp_path})
    assert metrics_of(tmp_path)["step"].tolist() == [1, 2]


def test_a_second_driver_cannot_take_the_first_ones_run_for_its_own(tmp_path):
    state = summed()
    vmc.VMC(ISING, 0.05, variational_state=state).run(2, out=tmp_path)
    with pytest.raises(vmc.InputError, match="Another driver"):
        vmc.VMC(ISING, 0.01, variational_state=state).run(2, out=tmp_path)


def test_a_batch_by_hand_and_the_next_step_take_different_noise():
    class Draws(vmc.FlipRule):
        """Each proposal is a new configuration, which the noise alone decides."""

        n_flips = None

        def noise(self, key, n_proposals):
            return jax.random.uniform(key, (n_proposals, 7))

        def propose(self, memo, x, noise):
            return vmc.Proposal((2 * (noise[:, :6] < 0.5) - 1).astype(x.dtype)), np.inf, memo

    state = vmc.VariationalState(vmc.Metropolis(Draws(HILBERT), n_samples=256), vmc.RBM())
    before = state.sample()[:, -1]
    vmc.VMC(ISING, 0.0, variational_state=state).run(1)
    assert np.mean(np.asarray(state._walkers.walkers) == before) < 0.6


def test_a_solve_that_falls_back_says_so():
    state = vmc.VariationalState(vmc.ExactSum(HILBERT), vmc.RBM(alpha=3))
    with pytest.warns(UserWarning, match="singular"):
        vmc.QGT(state, solver="cholesky").solve(state.expect_and_grad(ISING)[1])
    with pytest.warns(UserWarning, match="singular"):
        vmc.VMC(ISING, 0.0, variational_state=state, preconditioner=vmc.SR(diag_shift=0)).run(1)


@pytest.mark.mpi
@pytest.mark.one_mpi
def test_ranks_of_a_script_never_part_in_silence():
    assert succeed(PROGRAMS / "unlike_ranks.py", ranks=3).stdout.count("checked") == 3
