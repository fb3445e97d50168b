import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest
from flax import linen as nn
from scipy.stats import chisquare

import vmc
from oracles import Perceptron, assert_close, dense_pauli, ising_state, ising_terms, ring
from vmc.samplers.rules import SiteRule
from vmc.spaces.foreign import NetKetSpace

STAR = [(0, site) for site in range(1, 7)]
CASES = {
    "flip": (vmc.FlipRule(vmc.SpinSpace(5)), vmc.RBM(2, init_scale=0.2)),
    "flip and exchange": (vmc.FlipRule(vmc.SpinSpace(5), ring(5)), vmc.Jastrow(init_scale=0.2)),
    # The number of open moves varies most on a star, so a wrong Hastings factor shows.
    "exchange": (
        vmc.ExchangeRule(vmc.SpinSpace(7, 1.5), STAR),
        vmc.RBM(1, complex, init_scale=0.2),
    ),
    "disconnected": (vmc.ExchangeRule(vmc.SpinSpace(6, 0), [(0, 1), (2, 3)]), Perceptron()),
    "bosons": (SiteRule(NetKetSpace(nk.hilbert.Fock(3, 4, n_particles=3))), Perceptron()),
    "fermions": (
        SiteRule(NetKetSpace(nk.hilbert.SpinOrbitalFermions(4, s=0.5, n_fermions_per_spin=(2, 1)))),
        Perceptron(),
    ),
    "product": (SiteRule(NetKetSpace(nk.hilbert.Spin(1, 2) * nk.hilbert.Fock(1, 1))), Perceptron()),
}


@pytest.mark.parametrize("name", CASES)
def test_frequencies_match_the_squared_amplitudes(name):
    rule, model = CASES[name]
    sampler = vmc.Metropolis(rule, n_samples=12_000, n_chains=600, sweep_size=101, n_burn_in=20)
    state = vmc.VariationalState(sampler, model, seed=3)
    samples = state.sample().reshape(-1, 1, rule.space.size)
    counts = (samples == rule.space.all_states()).all(axis=2).sum(axis=0)
    expected = np.abs(state.to_array()) ** 2 * len(samples)
    assert counts.sum() == len(samples)
    assert chisquare(counts, expected).pvalue > 1e-3
    assert chisquare(counts).pvalue < 1e-10
    assert 0 < state.acceptance() < 1


def test_a_uniform_state_reaches_both_parities_with_the_default_sweep():
    samples = ising_state(vmc.RBM(init_scale=1e-9), sampler={"n_chains": 1}).sample()
    assert set(samples.prod(axis=2).ravel()) == {1, -1}


def test_counts_are_rounded_up_and_discards_are_dropped():
    def samples(**options):
        return ising_state(vmc.RBM(), sampler={"n_burn_in": 0} | options).sample()

    assert samples(n_samples=1000).shape == (16, 63, 6)
    np.testing.assert_array_equal(
        samples(n_samples=48, n_discard=60), samples(n_samples=1000)[:, 60:]
    )


@pytest.mark.parametrize(("n_sites", "total_sz"), [(5, None), (6, 0), (7, -1.5), (3, 1.5)])
def test_basis_order_is_that_of_netket(n_sites, total_sz):
    expected = nk.hilbert.Spin(0.5, n_sites, total_sz=total_sz).all_states()
    np.testing.assert_array_equal(vmc.SpinSpace(n_sites, total_sz).all_states(), expected)


def test_a_rule_that_does_not_fit_the_sector_is_refused():
    with pytest.raises(vmc.InputError, match="leave the sector"):
        vmc.FlipRule(vmc.SpinSpace(4, 0))
    with pytest.raises(vmc.InputError, match="no fixed sector"):
        vmc.ExchangeRule(vmc.SpinSpace(4), ring(4))


def test_exact_sums_refuse_large_spaces():
    with pytest.raises(vmc.InputError, match="limit"):
        vmc.ExactSum(vmc.SpinSpace(400))


def test_exact_gradient_equals_finite_differences_even_with_nodes():
    class Nodal(nn.Module):
        @nn.compact
        def __call__(self, x):
            slope = self.param("slope", nn.initializers.ones, ())
            return jnp.log(jnp.abs(x.sum(axis=-1)) * slope**2) + slope * x[..., 0] * x[..., 1] / 3

    terms = ising_terms(4, 0.9)
    state = vmc.VariationalState(vmc.ExactSum(vmc.SpinSpace(4)), Nodal())
    energy, gradient = state.expect_and_grad(vmc.PauliSum(4, terms))

    def dense_energy(slope):
        state.parameters = {"slope": slope}
        psi = state.to_array()
        assert (psi == 0).any()
        return (psi @ dense_pauli(4, terms) @ psi).real

    assert energy.error == 0
    assert_close(energy.mean, dense_energy(1.0), 1e-12)
    assert_close(gradient, (dense_energy(1 + 1e-5) - dense_energy(1 - 1e-5)) / 2e-5, 1e-8)


@pytest.mark.parametrize("kernels", [None, "general"])
def test_a_lower_power_flattens_the_samples_and_weights_restore_the_mean(kernels):
    space, model = vmc.SpinSpace(5), vmc.RBM(2, init_scale=0.3)
    sampler = vmc.Metropolis(
        vmc.FlipRule(space), n_samples=8000, n_chains=400, sweep_size=51, power=1
    )
    state, terms = vmc.VariationalState(sampler, model, kernels=kernels), ising_terms(5, 1.0)
    counts = (state.sample().reshape(-1, 1, 5) == space.all_states()).all(axis=2).sum(axis=0)
    psi, energy = state.to_array(), state.expect(vmc.PauliSum(5, terms))
    assert chisquare(counts, psi / psi.sum() * 8000).pvalue > 1e-3
    assert abs(energy.mean - psi @ dense_pauli(5, terms) @ psi) < 3 * energy.error < 0.15
    assert sampler.for_measuring().power == 2
