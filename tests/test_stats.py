import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import vmc
from oracles import ising_terms
from tiers import slow
from vmc.objectives.energy import Energy
from vmc.parallel.communicator import single_process
from vmc.samplers.chains import Chains, Stream
from vmc.stats import chain_statistics


def summarise(values):
    return chain_statistics(values, np.ones(values.shape))


def autoregressive(rng, shape, memory):
    noise = rng.normal(size=(shape[0], shape[1] + 500)) * np.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], noise)[:, 500:]


@pytest.mark.parametrize("shape", [(1, 8000), (4, 2000), (16, 64), (16, 4), (256, 4), (512, 1)])
@pytest.mark.parametrize("memory", [0.0, 0.95])
def test_two_sigma_covers_a_known_mean(shape, memory):
    rng = np.random.default_rng(0)
    results = [summarise(autoregressive(rng, shape, memory)) for _ in range(500)]
    assert 0.91 <= np.mean([abs(stats.mean) < 2 * stats.error for stats in results]) <= 0.985


@pytest.mark.parametrize("shape", [(4, 50_000), (400, 2000)])
def test_tau_of_an_autoregressive_process(shape):
    stats = summarise(autoregressive(np.random.default_rng(1), shape, 0.8))
    assert stats.tau == pytest.approx(0.8 / (1 - 0.8), rel=0.15)
    assert stats.r_hat < 1.01


def test_r_hat_sees_chains_that_disagree_or_drift():
    noise = np.random.default_rng(2).normal(size=(4, 500))
    assert summarise(noise + np.array([[0], [0], [0], [2]])).r_hat > 1.2
    assert summarise(noise + np.linspace(0, 4, 500)).r_hat > 1.2


@given(st.integers(1, 40), st.integers(1, 12), st.integers(0, 3))
def test_padding_changes_nothing(n_chains, length, n_padded):
    values = np.random.default_rng(length).normal(size=(n_chains, length))
    padded = np.vstack([values, np.full((n_padded, length), np.nan)])
    stats = chain_statistics(padded, np.isfinite(padded) / values.size)
    assert stats.mean == pytest.approx(values.mean())
    assert stats.variance == pytest.approx(values.var())
    assert stats.error == pytest.approx(summarise(values).error)


@pytest.mark.parametrize(
    ("n_chains", "length", "sweep_size", "least_tau"),
    [slow(256, 4, 9, 0), (128, 16, 1, 2), (16, 256, 1, 3), (2, 4096, 1, 3)],
)
def test_two_sigma_holds_the_exact_energy_over_200_seeds(n_chains, length, sweep_size, least_tau):
    space, model = vmc.SpinSpace(8), vmc.RBM(1, init_scale=0.25)
    hamiltonian = vmc.PauliSum(8, ising_terms(8, 1.0))
    exact = vmc.VariationalState(vmc.ExactSum(space), model)
    energy, psi = exact.expect(hamiltonian).mean, exact._psi
    sampler = vmc.Metropolis(
        vmc.FlipRule(space), n_samples=n_chains * length, n_chains=n_chains, sweep_size=sweep_size
    )
    chains, local_values = (
        Chains(sampler, 0, single_process()),
        jax.jit(Energy(hamiltonian).local_values),
    )
    results = []
    for chains.seed in range(200):
        _, batch = chains.sample(psi, chains.burn_in(psi, chains.scatter()), Stream.TRAINING, 1)
        results += chains.statistics(local_values(psi, batch), batch.weights)
    assert np.mean([stats.tau for stats in results]) >= least_tau
    assert 0.90 <= np.mean([abs(s.mean - energy) < 2 * s.error for s in results]) <= 0.99
