import dataclasses

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from plain_cnn import PlainCNN, plain_parameters

import vmc
from oracles import Perceptron, assert_close, natural_gradient
from references import HAMILTONIAN, N, sampled_state
from tiers import cases
from vmc.algorithms.schedules import Progress
from vmc.job import entry
from vmc.models import common
from vmc.models.cnn import CNN
from vmc.models.nnx_bridge import as_linen
from vmc.models.vit import ViT
from vmc.spaces.grid import Grid

SUM_LOG_COSH, TANH = jax.jit(common.sum_log_cosh), jax.jit(common.tanh)


@given(st.floats(-30, 30), st.floats(-100, 100))
def test_complex_functions_equal_numpy(real, imag):
    theta = complex(real, imag) * np.linspace(-0.3, 1, 11) + 0.01
    np.testing.assert_allclose(TANH(theta), np.tanh(theta), rtol=1e-10, atol=1e-14)
    for values in (theta, theta.real):
        np.testing.assert_allclose(np.exp(SUM_LOG_COSH(values)), np.cosh(values).prod(), rtol=1e-10)


@pytest.mark.parametrize(("size", "periodic", "width"), [((4, 3), True, 8), ((5,), False, 3)])
def test_the_cnn_equals_plain_flax_layers(size, periodic, width):
    x = np.random.default_rng(0).choice([-1, 1], (5, 2 * np.prod(size))).astype(np.int8)
    model = CNN(Grid(size, (periodic,) * len(size)), width)
    params = jax.tree.map(lambda p: p + 0.05, jax.jit(model.init)(jax.random.key(0), x)["params"])
    plain = PlainCNN(size, width, padding="CIRCULAR" if periodic else "SAME")
    functions = [
        lambda p: model.apply({"params": p}, x),
        lambda p: plain.apply({"params": plain_parameters(p, len(size))}, x),
    ]
    assert_close(*(jax.jit(f)(params) for f in functions), 1e-12)
    assert_close(
        *(jax.jit(jax.grad(lambda p, f=f: f(p).imag.sum()))(params) for f in functions), 1e-12
    )
    single = jax.jit(functions[0])(jax.tree.map(jnp.float32, params))
    assert single.dtype == jnp.complex64
    assert_close(single, jax.jit(functions[1])(params), 1e-5)


class NNXModel(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.convolution = nnx.Conv(1, 2, (3,), padding="CIRCULAR", rngs=rngs)
        self.layers = nnx.List([nnx.Linear(2 * N, 4, rngs=rngs), nnx.Linear(4, 1, rngs=rngs)])
        self.calls = nnx.Variable(jnp.zeros(()))

    def __call__(self, x):
        self.calls[...] += 1
        h = nnx.tanh(self.convolution(x[..., None])).reshape(len(x), -1)
        return self.layers[1](nnx.tanh(self.layers[0](h)))[:, 0]


class Frozen(nn.Module):
    """Lets an oracle call a model that has other collections."""

    model: nn.Module
    state: dict

    def apply(self, variables, x):
        return self.model.apply(variables | self.state, x, mutable=list(self.state))[0]


MODELS = {
    "cnn": (lambda: CNN(Grid((N,), (True,)), 3, 1, is_invariant=False), 4),
    "vit": (lambda: ViT(Grid((N,), (True,)), (2,), 4, 1, 2), 6),
    "nnx": (NNXModel, 3),
    "netket gcnn": (
        lambda: nk.models.GCNN(
            symmetries=nk.graph.Chain(N), layers=2, features=2, param_dtype=complex
        ),
        0,
    ),
    "netket rbm": (lambda: nk.models.RBMModPhase(), 2),
    "projected": (lambda: vmc.project(Perceptron(True), nk.graph.Chain(N).translation_group()), 2),
    "projected rbm": (
        lambda: vmc.project(vmc.RBM(2, complex, init_scale=0.2), nk.graph.Chain(N).space_group()),
        0,
    ),
}


@pytest.mark.parametrize("name", cases(MODELS, slow_ones=["vit", "netket gcnn", "netket rbm"]))
def test_any_model_takes_the_right_natural_gradient(name):
    build, n_layers = MODELS[name]
    model = as_linen(build())
    state, x, e_loc = sampled_state(model, kernels=None)
    assert len(state._psi.ansatz.layers) == n_layers
    frozen, weights = Frozen(model, state._psi.model_state), np.full(len(x), 1 / len(x))
    gradient, step = natural_gradient(frozen, state.parameters, x, weights, e_loc, 0.01)
    found = state.expect_and_grad(HAMILTONIAN)[1]
    assert_close(found, gradient)
    solve = jax.jit(lambda f: state.quantum_geometric_tensor(0.01, qgt="sample_space").solve(f))
    assert_close(solve(found), step)


def plan_of(folder, source, **tables):
    (folder / "m.py").write_text(source)
    system = {"kind": "ising", "lattice": {"kind": "chain", "size": [N]}, "h": 1.0}
    model = {"factory": f"{folder}/m.py:Model"}
    sampler = {"n_samples": 48, "n_chains": 24, "n_burn_in": 0}
    return entry.prepare(
        {"output": folder / "out", "system": system, "model": model, "sampler": sampler} | tables
    )


COUNTING = """
import jax
from flax import linen as nn
SIZES = []
class Model(nn.Module):
    @nn.compact
    def __call__(self, x):
        steps = self.variable("counters", "steps", lambda: 0)
        if not self.is_initializing():
            steps.value += 1
        h = nn.Dense(3)(x)
        SIZES.append((len(x), h.dtype.name))
        return nn.tanh(h).sum(axis=1) + x @ self.param("raw", nn.initializers.zeros, (x.shape[1],))
"""


@pytest.mark.parametrize(
    "optimizer",
    [{"kind": "kfac"}, {"kind": "adam"}, {"qgt": "on_the_fly"}, {"qgt": "sample_space"}],
)
def test_a_mixed_step_keeps_to_the_chunk_size_and_advances_the_state(tmp_path, optimizer):
    plan = plan_of(
        tmp_path, COUNTING, optimizer=optimizer, run={"chunk_size": 10, "precision": "mixed"}
    )
    sizes = type(plan.psi.ansatz.model).__call__.__wrapped__.__globals__["SIZES"]
    sizes.clear()
    state, controls = plan.algorithm.init(plan.psi), plan.algorithm.controls(Progress(0, 0))
    for _ in range(2):
        state = plan.algorithm.advance(state, controls).state
    assert max(size for size, _ in sizes) <= 10
    assert {dtype for _, dtype in sizes} == {"float32"}
    assert state.psi.model_state == {"counters": {"steps": 2}}
    kept = jax.tree.leaves((state.psi.params, state.memory))
    assert not any(leaf.dtype == np.float32 for leaf in kept)


def test_mixed_precision_stays_close_to_double():
    state, x, e_loc = sampled_state(MODELS["vit"][0]())
    mixed = state._psi.replace(ansatz=dataclasses.replace(state._psi.ansatz, precision="mixed"))
    found = jax.jit(HAMILTONIAN.local_values)(mixed, x)
    assert found.dtype == complex
    assert 1e-10 < np.abs(found - e_loc).max() < 1e-4


def test_batch_statistics_are_refused():
    class Normalised(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.BatchNorm(use_running_average=True)(nn.Dense(2)(x)).sum(axis=1)

    class Remembering(nn.Module):
        @nn.compact
        def __call__(self, x):
            self.variable("memory", "mean", lambda: 0.0).value = x.mean()
            return Perceptron()(x)

    for model in (Normalised(), Remembering()):
        with pytest.raises(vmc.InputError, match="others in its batch"):
            sampled_state(model)
