"""Holds the solve by blocks against dense algebra. Valid on any rank count."""

import vmc

comm = vmc.start()

import jax
import numpy as np

from oracles import ring
from vmc.objectives.energy import covariance_force
from vmc.preconditioners import sample_blocks
from vmc.preconditioners.base import Step
from vmc.preconditioners.dealing import Dealing
from vmc.preconditioners.qgt import Method
from vmc.preconditioners.sr import NaturalGradient
from vmc.wavefunction.autodiff.jacobian import Jacobian

N_CHAINS, N_BLOCKS, MOMENTUM = 13, 3, 0.7


def expected(o, weights, values, shift, anchor, n_passes):
    """Return the least loss within the Krylov space of the preconditioned Gram matrix."""
    numbers = np.arange(len(weights)) // 2 // -(-N_CHAINS // N_BLOCKS)
    is_one_block = numbers[:, None] == numbers
    means = is_one_block * weights / (is_one_block @ weights)[:, None]
    centred = np.sqrt(weights)[:, None] * (np.eye(len(weights)) - means)
    x, r = np.vstack([centred @ part for part in o]), 2 * centred @ values
    r = r if np.iscomplexobj(x) else np.concatenate([r.real, r.imag][: len(o)])
    gram, left = x / shift @ x.conj().T + np.eye(len(x)), r - x @ anchor
    blocks = np.tile(is_one_block, (len(o), len(o))) * gram
    basis = np.linalg.solve(blocks, left)[:, None]
    for _ in range(n_passes - 1):
        following = np.linalg.solve(blocks, gram @ basis[:, -1])
        basis = np.linalg.qr(np.column_stack([basis, following]))[0]
    vectors = (x / shift).conj().T @ basis
    system = np.vstack([x @ vectors, np.sqrt(shift)[:, None] * vectors])
    found = anchor + vectors @ np.linalg.lstsq(system, np.pad(left, (0, len(shift))))[0]
    return found, np.sqrt(np.linalg.norm(x @ found) ** 2 + shift @ np.abs(found) ** 2)


def check(model, mode, is_scaled, keeps_rows, group_size):
    rule = vmc.FlipRule(vmc.SpinSpace(6), ring(6))
    sampler = vmc.Metropolis(rule, n_samples=2 * N_CHAINS, n_chains=N_CHAINS, power=1.5)
    state = vmc.VariationalState(sampler, model, mode=mode)
    psi, batch = state._psi, state._current_batch()
    values = np.cos(batch.walkers @ np.arange(6.0)) * np.exp(0.3j * (mode != "real"))
    values = values.real if mode == "real" else values
    dealing = Dealing(N_CHAINS, N_BLOCKS, group_size, comm.size)
    method = Method("sample_space", "cholesky", dealing=dealing, keeps_rows=keeps_rows)
    spring = NaturalGradient(method, MOMENTUM, max_step=1e9)
    jacobian, rng = Jacobian(psi, batch, comm), np.random.default_rng(0)
    last = rng.normal(size=jacobian.coordinates.size).astype(jacobian.coordinates.dtype)
    shift = 0.02 * (rng.uniform(0.5, 2, len(last)) if is_scaled else 1)

    @jax.jit
    def solve(comm, psi, batch, values):
        dealt, values = spring.prepared(psi, batch, values, comm)
        force = covariance_force(psi, dealt, values, comm)
        controls = {"diag_shift": shift, "learning_rate": 1.0}
        found = spring.update(last, Step(psi, dealt, force, controls, comm))
        return found.state, found.metrics["planned_length"]

    o, weights, all_values = (
        np.asarray(comm.concatenate(each, axis=1))[:, : 2 * N_CHAINS]
        for each in (jacobian.raw_matrix, batch.weights.reshape(1, -1), values.reshape(1, -1))
    )
    arguments = o, weights[0], all_values[0], shift + 0 * last.real, MOMENTUM * last
    right = expected(*arguments, sample_blocks.N_PASSES)
    for found, reference in zip(solve(comm, psi, batch, values), right, strict=True):
        np.testing.assert_allclose(found, reference, atol=1e-6 * np.abs(reference).max())


check(vmc.RBM(2, complex, init_scale=0.3), "holomorphic", False, False, 1)
check(vmc.RBM(2, complex, init_scale=0.3), "complex", True, True, comm.size)
check(vmc.Jastrow(init_scale=0.2), "real", True, False, 2 if comm.size == 4 else 1)
print("checked")
