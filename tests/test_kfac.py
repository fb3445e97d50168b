import jax
import numpy as np
import pytest
from flax import linen as nn

import vmc
from launch import metrics_of, succeed, write_config
from oracles import assert_close, flat
from references import HAMILTONIAN, N, check_kfac_factors, sampled_state
from vmc.parallel.communicator import single_process
from vmc.preconditioners import kfac
from vmc.preconditioners.base import Step
from vmc.wavefunction.force import Force


def test_factors_equal_explicit_sums():
    check_kfac_factors()


class OneLayer(nn.Module):
    dtype: type

    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(3, param_dtype=self.dtype)(x / 4)).sum(axis=-1)


@pytest.mark.parametrize("dtype", [float, complex])
def test_two_steps_follow_the_formulas(dtype):
    state, _, _ = sampled_state(OneLayer(dtype))
    method = kfac.KroneckerFactored(decay=0.8, momentum=0.5, max_step=0.01, refinements=0)
    controls = {"learning_rate": 0.1, "diag_shift": 0.02}
    update = jax.jit(
        lambda m, b, f: method.update(m, Step(state._psi, b, f, controls, single_process()))
    )
    memory, averages, velocity = method.init(state._psi), [0, 0], 0
    for step in (1, 2):
        x = state.sample().reshape(-1, N)
        _, gradient = state.expect_and_grad(HAMILTONIAN)
        found, memory, _ = update(memory, state._current_batch(), Force(gradient))

        def matrix(tree):
            return np.vstack([tree["Dense_0"]["kernel"], tree["Dense_0"]["bias"]])

        a = np.hstack([x / 4, np.ones((len(x), 1))])
        g = 1 - np.tanh(a @ matrix(state.parameters)) ** 2
        averages = [
            0.8 * old + 0.2 * v.conj().T @ v / len(x)
            for old, v in zip(averages, (a, g), strict=True)
        ]
        big_a, big_g = (average / (1 - 0.8**step) for average in averages)
        split = np.sqrt(np.mean(np.diag(big_a)) / np.mean(np.diag(big_g))).real
        damped = np.kron(
            big_a + 0.02**0.5 * split * np.eye(N + 1), big_g + 0.02**0.5 / split * np.eye(3)
        )
        delta = np.linalg.solve(damped, matrix(gradient).ravel())
        scale = 0.01 / (0.1 * np.sqrt(np.vdot(matrix(gradient), delta).real))
        assert scale < 1
        velocity = 0.5 * velocity + scale * delta
        assert_close(matrix(found), velocity, 1e-6)


def test_layers_that_cannot_be_captured_are_named_and_still_train():
    class Awkward(nn.Module):
        @nn.compact
        def __call__(self, x):
            tied = nn.Dense(N, name="tied")
            h = nn.tanh(tied(x)) @ tied.variables["params"]["kernel"].T
            h = nn.tanh(nn.remat(nn.Dense)(50, name="rematerialised")(h))
            twice = nn.Dense(50, name="twice")
            return nn.Dense(1, name="plain")(twice(nn.tanh(twice(h))))[:, 0]

    state, x, _ = sampled_state(Awkward())
    lines = "\n".join(kfac.describe_blocks(state._psi, x[0]))
    assert "tied/kernel: full fallback" in lines
    assert "rematerialised/kernel: diagonal fallback" in lines
    assert "twice/kernel: repeated dense block" in lines
    assert "plain/bias: dense block" in lines

    _, gradient = state.expect_and_grad(HAMILTONIAN)
    method, controls = (
        kfac.KroneckerFactored(0.95, max_step=1e-3**0.5, refinements=0),
        {"learning_rate": 0.1, "diag_shift": 0.01},
    )
    arguments = method.init(state._psi), state._psi, state._current_batch(), Force(gradient)
    direction = jax.jit(lambda m, *a: method.update(m, Step(*a, controls, single_process()))[0])(
        *arguments
    )
    for name in ("tied", "rematerialised", "twice", "plain"):
        assert flat(direction[name]) @ flat(gradient[name]) > 0


@pytest.mark.mpi
@pytest.mark.slow
def test_a_run_does_not_depend_on_the_rank_count(tmp_path):
    config = {
        "system": {"kind": "heisenberg", "lattice": {"kind": "chain", "size": [8]}, "j": [1, 0.3]},
        "model": {"kind": "cnn", "width": 4, "depth": 1},
        "sampler": {"n_samples": 128, "n_chains": 16},
        "optimizer": {"kind": "kfac", "inversion_interval": 3, "momentum": 0.3, "clip": 3},
        "run": {"steps": 20},
    }
    vmc.solve(config | {"output": tmp_path / "1"})
    path = write_config(tmp_path / "c.toml", config | {"output": "3"})
    done = succeed("-m", "vmc.run", path, "--set", "run.chunk_size=13", ranks=3)
    assert "LatticeConv_0/kernel: convolution block" in done.stdout
    alone, shared = (metrics_of(tmp_path / name)["energy"] for name in "13")
    assert alone[-1] < alone[0] - 0.5
    np.testing.assert_allclose(shared, alone, rtol=0, atol=1e-8)
