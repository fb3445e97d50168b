import jax
import netket as nk
import numpy as np
import pytest
from flax import linen as nn

import references
import vmc
from launch import PROGRAMS, succeed
from oracles import Mixed, Perceptron, assert_close, flat, log_derivatives, netket_state
from references import HAMILTONIAN, METHODS, MODES, N, check_natural_gradient, sampled_state
from tiers import cases
from vmc.kernels.backends import BACKENDS
from vmc.objectives.clipping import clipped
from vmc.objectives.energy import Energy
from vmc.parallel import devices
from vmc.parallel.communicator import single_process
from vmc.preconditioners import cost
from vmc.preconditioners.base import Step
from vmc.preconditioners.qgt import Method
from vmc.preconditioners.solvers import Equations, Product, conjugate_gradients
from vmc.preconditioners.sr import NaturalGradient
from vmc.wavefunction.autodiff.jacobian import Jacobian
from vmc.wavefunction.batch import Batch


def netket_step(mode, x, params, **shifts):
    hilbert = nk.hilbert.Spin(0.5, N)
    operator = nk.operator.Ising(hilbert, nk.graph.Chain(N), h=0.8).to_local_operator()
    state = netket_state(hilbert, MODES[mode], params, x.reshape(10, -1, N))
    _, gradient = state.expect_and_grad(operator + 0.3 * nk.operator.spin.sigmay(hilbert, 1))
    qgt = nk.optimizer.qgt.QGTJacobianDense(state, mode=mode, diag_shift=0.01, **shifts)
    return qgt.solve(nk.optimizer.solver.cholesky, gradient)[0]


@pytest.mark.parametrize("mode", cases(MODES, slow_ones=["real"]))
def test_every_form_equals_numpy_and_netket(mode):
    x, params, step = check_natural_gradient(mode)
    assert_close(netket_step(mode, x, params), step)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["complex", "holomorphic"])
def test_the_scale_invariant_shift_in_blocks_of_columns(mode):
    with devices.planning_for(devices.Device(block_bytes=15_000)):
        x, params, step = check_natural_gradient(mode, METHODS[::2], scale=0.05)
    assert_close(netket_step(mode, x, params, diag_scale=0.05), step)


@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.slow
def test_the_same_on_several_ranks(ranks):
    assert succeed(PROGRAMS / "preconditioners.py", ranks=ranks).stdout.count("checked") == ranks


@pytest.mark.slow
def test_idle_parameters_do_not_break_a_purely_scaled_shift():
    class Idle(nn.Module):
        @nn.compact
        def __call__(self, x):
            return Perceptron()(x) + self.param("offset", nn.initializers.ones, ())

    state, _, _ = sampled_state(Idle())
    _, gradient = state.expect_and_grad(HAMILTONIAN)
    step = state.quantum_geometric_tensor(diag_scale=0.1, qgt="dense").solve(gradient)
    assert np.isfinite(flat(step)).all()
    assert abs(step["offset"]) < 1e-12


@pytest.mark.parametrize("method", [METHODS[2], METHODS[4]])
def test_spring_with_two_members_and_a_bound_on_the_step(method):
    model, comm = Perceptron(), single_process()
    state, x, e_loc = sampled_state(model)
    weights = np.random.default_rng(0).random((2, 20))
    weights /= weights.sum(axis=1, keepdims=True)
    batch = Batch(jax.numpy.reshape(x, (2, 5, 4, N)), weights.reshape(2, 5, 4))
    before = np.random.default_rng(1).normal(size=state.n_parameters)

    @jax.jit
    def direction(max_step):
        force = Energy(HAMILTONIAN).force(state._psi, batch, e_loc.reshape(2, 5, 4), comm, {})
        controls = {"diag_shift": 0.01, "learning_rate": 0.5}
        return NaturalGradient(method, 0.9, max_step).update(
            before, Step(state._psi, batch, force, controls, comm)
        )[0]

    def rows(values):
        values = values.reshape(2, 20, -1)
        centred = values - np.einsum("mn,mnk->mk", weights, values)[:, None]
        return (np.sqrt(weights)[..., None] * centred).reshape(40, -1)

    big_x, e = rows(next(log_derivatives(model, state.parameters, x))), 2 * rows(e_loc.real)[:, 0]
    solved = np.linalg.solve(big_x @ big_x.T + 0.01 * np.eye(40), e - 0.9 * big_x @ before)
    expected = big_x.T @ solved + 0.9 * before
    assert_close(direction(1e9), expected)
    length = 0.5 * np.sqrt(np.sum((big_x @ expected) ** 2) + 0.01 * expected @ expected)
    assert_close(direction(length / 4), expected / 4)


def test_a_warm_start_saves_iterations_and_a_failure_is_reported():
    matrix, b = np.diag(np.geomspace(1, 100, 60)), np.ones(60)

    def solve(start, limit=500):
        return conjugate_gradients(
            Equations(
                b,
                0.0,
                lambda: Product(single_process(), lambda v: matrix @ v),
                None,
                1e-10,
                limit,
                start,
            )
        )

    cold = solve(np.zeros(60))
    warm = solve(cold.x * (1 + 1e-7 * np.arange(60)))
    assert warm.metrics["solver_iterations"] < 0.8 * cold.metrics["solver_iterations"]
    assert_close(warm.x, b / np.diag(matrix))
    assert not cold.metrics["solver_unconverged"]
    assert solve(np.zeros(60), limit=5).metrics["solver_unconverged"]


def test_dense_layers_enter_the_gram_matrix_without_a_jacobian(monkeypatch):
    state, x, _ = sampled_state(Perceptron(phase=True))
    monkeypatch.delattr(Jacobian, "raw_columns")
    found = references.whole_gram(state._psi, state._current_batch())
    o = next(log_derivatives(Perceptron(phase=True), state.parameters, x))
    o = (o - o.mean(axis=0)) / np.sqrt(len(x))
    stacked = np.vstack([o.real, o.imag])
    assert_close(found, stacked @ stacked.T, 1e-12)


def test_auto_picks_by_cost_and_then_by_memory():
    def form(rows, columns, gib):
        sizes = cost.Sizes(rows, columns, 8, 0, columns, 2.0 * columns, BACKENDS["jax"])
        return cost.choose_method(sizes, 2, gib * 2**30).form

    assert form(8192, 500, 8) == "dense"
    assert form(2048, 250_000, 8) == "sample_space"
    assert form(4096, 250_000, 0.5) == "on_the_fly"
    assert form(200_000, 100_000, 10_000) == "on_the_fly"
    assert (
        cost.memory(
            Method("sample_space", "cholesky"),
            cost.Sizes(4096, 10**7, 8, 0, 10**7, 1, BACKENDS["jax"]),
            2,
        )
        < 2**31
    )


def test_a_false_claim_to_be_holomorphic_is_refused():
    class Conjugating(nn.Module):
        @nn.compact
        def __call__(self, x):
            h = nn.Dense(3, param_dtype=complex, kernel_init=nn.initializers.zeros)(x)
            return (h + h.conj() ** 3).sum(axis=-1)

    for model in (Conjugating(), Mixed(), Perceptron(phase=True)):
        with pytest.raises(vmc.InputError, match=f"{type(model).__name__}: it is not holomorphic"):
            references.sampled_state(model, mode="holomorphic")


def test_clipping_is_about_each_members_median_with_the_parts_apart():
    rng = np.random.default_rng(0)
    values = (
        rng.standard_cauchy((2, 11, 4)) + 1j * rng.standard_cauchy((2, 11, 4)) + [[[0]], [[50]]]
    )
    weights = np.full(values.shape, 1 / 40)
    values[:, -1], weights[:, -1] = np.nan, 0
    found = np.asarray(clipped(values, Batch(values, weights), 2.0, single_process()))[:, :-1]
    for part in (np.real, np.imag):
        own = part(values[:, :-1])
        median = np.median(own, axis=(1, 2), keepdims=True)
        reach = 2 * np.abs(own - median).mean(axis=(1, 2), keepdims=True)
        assert (np.abs(own - median) > reach).any()
        assert_close(part(found), np.clip(own, median - reach, median + reach), 1e-12)
