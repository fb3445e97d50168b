"""Checks of the preconditioners that hold on any number of ranks."""

import jax
import numpy as np
from flax import linen as nn

import vmc
from oracles import (
    Mixed,
    Perceptron,
    assert_close,
    flat,
    ising_terms,
    log_derivatives,
    natural_gradient,
)
from vmc.objectives.energy import Energy
from vmc.parallel.communicator import single_process
from vmc.preconditioners import kfac
from vmc.preconditioners.gram import sample_gram
from vmc.preconditioners.layout import Layout
from vmc.preconditioners.qgt import GeometricTensor, Method
from vmc.wavefunction.autodiff.jacobian import Jacobian

N = 6
HAMILTONIAN = vmc.PauliSum(N, [*ising_terms(N, 0.8), (0.3, "y", (1,))])
MODES = {
    "real": Perceptron(),
    "complex": Mixed(),
    "holomorphic": vmc.RBM(1, complex, init_scale=0.2),
}
METHODS = [
    Method("on_the_fly", "cg", 1e-13),
    Method("pytree", "cg", 1e-13),
    Method("dense", "cholesky"),
    Method("dense", "pinv"),
    Method("sample_space", "cholesky"),
    Method("sample_space", "cg", 1e-13),
]


def sampled_state(model, **options):
    """Ten chains, which 3 ranks cannot share evenly, in chunks that do not divide them."""
    sampler = vmc.Metropolis(vmc.FlipRule(vmc.SpinSpace(N)), n_samples=40, n_chains=10, n_burn_in=4)
    state = vmc.VariationalState(sampler, model, **{"chunk_size": 7, "kernels": "jax"} | options)
    return state, state.sample().reshape(-1, N), state.local_values(HAMILTONIAN).ravel()


def check_natural_gradient(mode, methods=METHODS, scale=None):
    """Compare each method with dense NumPy. Return the samples, parameters and step."""
    model, shift = MODES[mode], 0.01
    state, x, e_loc = sampled_state(model)
    assert state._psi.ansatz.mode == mode
    weights, comm = np.full(len(x), 1 / len(x)), state._comm
    gradient, step = natural_gradient(model, state.parameters, x, weights, e_loc, shift, scale or 0)

    @jax.jit
    def solve(psi, batch):
        energy = Energy(HAMILTONIAN)
        force = energy.force(psi, batch, energy.local_values(psi, batch), comm, {})
        jacobian, found = Jacobian(psi, batch, comm), []
        unravel = jacobian.coordinates.unravel
        for method in methods:
            qgt = GeometricTensor(jacobian, method, shift, scale)
            b, rows = jacobian.coordinates.ravel(force.gradient), jacobian.rows(2 * force.residual)
            delta = qgt.solution(b, rows).x
            found.append((unravel(delta), unravel(qgt.times(delta))))
        return force.gradient, found, unravel(qgt.solution(b).x), qgt.to_dense() @ delta - b

    force, found, general, residual = solve(state._psi, state._current_batch())
    assert_close(force, gradient)
    assert_close(general, step)
    assert np.abs(residual).max() < 1e-9 * np.abs(gradient).max()
    for delta, product in found:
        assert_close(delta, step)
        assert_close(product, gradient)
    return x, state.parameters, step


class Layered(nn.Module):
    """A convolution, a repeated dense layer, a layer on a shared input, and a raw parameter."""

    @nn.compact
    def __call__(self, x, offsets=(0.0, 0.0, 0.0)):
        windows = nn.Conv(2, (3,), padding="CIRCULAR", name="conv")(x[..., None]) + offsets[0]
        sites = nn.Dense(3, name="repeated")(nn.tanh(windows)) + offsets[1]
        shared = nn.Dense(3, use_bias=False, name="shared")(np.array([0.5, -1.0])) + offsets[2]
        scales = self.param("scales", nn.initializers.normal(0.3), (N, 3))
        h = (nn.tanh(sites + shared) * scales).sum(axis=1)
        return h[:, 0] * h[:, 2] + 1j * h[:, 1], nn.tanh(windows)


class LayeredOutput(Layered):
    def __call__(self, x):
        return super().__call__(x)[0]


def check_kfac_factors():
    """Compare the factors with sums over samples and uses, written out."""
    state, x, _ = sampled_state(LayeredOutput())
    psi, variables = state._psi, {"params": state.parameters}
    found = jax.jit(lambda b: kfac.curvature(psi, b, state._comm))(state._current_batch())
    zeros = np.zeros((N, 2)), np.zeros((N, 3)), np.zeros(3)
    slopes = jax.jit(jax.jacfwd(lambda offsets: Layered().apply(variables, x, offsets)[0]))(zeros)
    windows = np.stack([np.roll(x, shift, axis=1) for shift in (1, 0, -1)], axis=2)
    ones = np.ones((len(x), N, 1))
    inputs = [
        np.dstack([windows, ones]),
        np.dstack([Layered().apply(variables, x)[1], ones]),
        np.tile([0.5, -1.0], (len(x), 1, 1)),
    ]
    assert [layer.kernel[0] for layer in psi.ansatz.layers] == ["conv", "repeated", "shared"]
    for (a_found, g_found), a, g in zip(found.layers, inputs, slopes, strict=True):
        a, g = a.reshape(-1, a.shape[-1]), np.asarray(g).reshape(-1, g.shape[-1])
        assert_close(a_found, sum(np.outer(row, row) for row in a) / len(a))
        assert_close(g_found, sum(np.outer(row.conj(), row).real for row in g) / len(x))
    o, _ = log_derivatives(LayeredOutput(), state.parameters, x)
    o = o[
        :,
        flat(
            {
                key: jax.tree.map(lambda p, k=key: np.full(p.shape, k == "scales"), v)
                for key, v in state.parameters.items()
            }
        ),
    ]
    assert_close(found.others, np.cov(o.T, bias=True).real)


@jax.jit
def whole_gram(psi, batch):
    jacobian = Jacobian(psi, batch, single_process())
    layout = Layout(jacobian.weights.size, jacobian.comm, psi.ansatz.backend)
    return layout.whole(sample_gram(jacobian, layout, jacobian.weights))
