"""The Numba and JAX kernels give what the model itself gives."""

import dataclasses

import jax
import numpy as np
import pytest

import vmc
from oracles import assert_close, heisenberg_terms, ising_terms, ring
from references import whole_gram
from tiers import cases, slow
from vmc.kernels.backends import choose_kernels
from vmc.models.cnn import CNN
from vmc.models.projection import unprojected
from vmc.parallel.communicator import single_process
from vmc.samplers.chains import Chains, Stream
from vmc.spaces.grid import Grid
from vmc.wavefunction.autodiff.jacobian import Jacobian, StoredJacobian
from vmc.wavefunction.psi import Ansatz, Wavefunction

N = 12
FAST = sorted({"jax", choose_kernels(None)})
SHIFTS = (np.arange(N) + np.arange(N)[:, None]) % N
MODELS = {
    "real rbm": vmc.RBM(1.75, init_scale=0.2),
    "complex rbm": vmc.RBM(1, complex, use_bias=False, init_scale=0.2),
    "projected rbm": vmc.project(vmc.RBM(init_scale=0.2), SHIFTS),
    "complex projected rbm": vmc.project(
        vmc.RBM(0.75, complex, init_scale=0.2), SHIFTS, np.exp(2j * np.pi * np.arange(N) / N), -1
    ),
    "real jastrow": vmc.Jastrow(init_scale=0.2),
    "complex jastrow": vmc.Jastrow(complex, init_scale=0.2),
}
# More than 64 moves, so that their bits fill more than one word.
ALL_PAIRS = [(i, j) for i in range(N) for j in range(i)]
HAMILTONIAN = vmc.PauliSum(N, ising_terms(N, 0.7) + heisenberg_terms(ring(N, 2)))


def wavefunction(model, kernels):
    variables = jax.jit(model.init)(jax.random.key(1), np.ones((1, N), np.int8))
    if isinstance(unprojected(model), CNN):
        variables["params"] = jax.tree.map(
            lambda p: p + 0.1 * np.cos(np.arange(p.size)).reshape(p.shape), variables["params"]
        )
    return Wavefunction(Ansatz(model, "complex", 64, kernels), variables.pop("params"), variables)


def make_run(rule):
    chains = Chains(vmc.Metropolis(rule, n_samples=60, n_chains=10), 0, single_process())
    local_values = jax.jit(HAMILTONIAN.local_values)

    def run(psi):
        state, batch = chains.sample(psi, chains.scatter(), Stream.TRAINING, 1)
        return batch.rows, state.acceptance, local_values(psi, batch.rows)

    return run


def assert_same_run(found, expected):
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_array_equal(found[1], expected[1])
    assert np.isfinite(expected[2]).all()
    np.testing.assert_allclose(found[2], expected[2], rtol=1e-9, atol=1e-11)


CNNS = {
    "cnn": CNN(Grid((12,), (True,)), complex_output=False),
    "complex cnn on an open grid": CNN(Grid((3, 2), (False, True)), 11, 1, is_invariant=False),
    "complex projected cnn": vmc.project(
        CNN(Grid((12,), (True,)), 3, is_invariant=False),
        SHIFTS[::4],
        np.exp(2j * np.pi * np.arange(3) / 3),
        -1,
    ),
}


@pytest.mark.parametrize("name", cases(MODELS | CNNS, slow_ones=["complex cnn on an open grid"]))
def test_samples_and_local_energies_equal_the_general_path(name):
    rule = vmc.FlipRule(vmc.SpinSpace(N), ALL_PAIRS)
    if "complex" in name:
        rule = vmc.ExchangeRule(vmc.SpinSpace(N, 1), ALL_PAIRS)
    run = make_run(rule)
    model = (MODELS | CNNS)[name]
    expected = run(wavefunction(model, "general"))
    assert 0.05 < expected[1].mean() < 0.95
    for kernels in FAST[-1:] if name in CNNS else FAST:
        assert_same_run(run(wavefunction(model, kernels)), expected)


@pytest.mark.parametrize("dtype", [float, slow(complex)])
def test_thousands_of_units_with_weights_of_any_size(dtype):
    model = vmc.RBM(250, dtype, init_scale=1.0)
    run = make_run(vmc.FlipRule(vmc.SpinSpace(N), ring(N)))
    general, *fast = (wavefunction(model, kernels) for kernels in ["general", *FAST])
    took_fast_path = []
    # Biases saturate tanh, and overflow any plain product, while the ratios stay finite.
    for weights, biases in [(0.01, 0.01), (0.05, 8.0), (0.05, 300.0)]:
        dense = general.params["Dense"]
        scaled = {"kernel": weights * dense["kernel"], "bias": biases * dense["bias"]}
        params = general.params | {"Dense": scaled}
        took_fast_path.append(bool(model.updates({"params": params}).usable))
        expected = run(general.replace(params=params))
        for psi in fast:
            assert_same_run(run(psi.replace(params=params)), expected)
    assert took_fast_path == [True, True, False]


def test_a_saturated_unit_comes_back():
    """tanh(theta) rounds to 1 above 19, and an update of it would never leave 1 again."""
    model = vmc.RBM(1 / N, use_bias=False)
    params = {"Dense": {"kernel": np.array([[12.0], [12.0], *[[0.3]] * (N - 2)])}}
    x = np.ones((1, N), np.int8)
    sites, wanted = np.array([[0, -1], [0, 1]], np.int32), np.ones((1, 2), bool)
    for kernels in FAST:
        psi = wavefunction(model, kernels).replace(params=params)
        ratios = jax.jit(lambda psi: psi.flip_ratios(x, sites, wanted))(psi)
        np.testing.assert_allclose(ratios[0], np.cosh([3.0, 21.0]) / np.cosh(27.0), rtol=1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_structured_gram_equals_the_jacobian(name):
    # More samples than one tile of the kernel holds.
    sampler = vmc.Metropolis(
        vmc.FlipRule(vmc.SpinSpace(N)), n_samples=150, n_chains=50, n_burn_in=0
    )
    state = vmc.VariationalState(sampler, MODELS[name], kernels="general")
    batch = state._current_batch()

    @jax.jit
    def gram(psi):
        return whole_gram(psi, batch)

    jacobian = Jacobian(state._psi, batch, single_process())
    x = np.asarray(StoredJacobian(jacobian).matrix[0])
    for kernels in ["general", *FAST]:
        ansatz = dataclasses.replace(state._psi.ansatz, kernels=kernels)
        assert_close(gram(state._psi.replace(ansatz=ansatz)), x @ x.conj().T, 1e-12)


def test_a_subclass_that_changes_psi_loses_the_fast_path():
    class Squared(vmc.RBM):
        def __call__(self, x):
            return 2 * super().__call__(x)

    x = np.where(np.random.default_rng(0).random((5, N)) < 0.5, 1, -1).astype(np.int8)
    model = Squared(init_scale=0.2)
    values = [HAMILTONIAN.local_values(wavefunction(model, k), x) for k in ("general", "jax")]
    assert_close(*values, 1e-12)
