"""The CUDA sources, run on the CPU, give what the JAX form gives, and they build for real cards."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vmc
from assembler import assert_assembles
from emulator import emulating
from oracles import ring
from vmc.kernels.cuda import compiler, launch
from vmc.kernels.cuda.sizes import JastrowSize, RBMSize
from vmc.kernels.updates import Moves, Walkers
from vmc.models.verification.comparison import size_of_kernels
from vmc.samplers.rules import SpinMoves
from vmc.wavefunction.psi import Ansatz, Wavefunction

pytestmark = pytest.mark.usefixtures("emulated")


@pytest.fixture
def emulated():
    with emulating():
        yield


def shifts(n_sites, stride=1):
    return (np.arange(n_sites) + np.arange(0, n_sites, stride)[:, None]) % n_sites


def flips_and_exchanges(n_sites):
    return vmc.FlipRule(vmc.SpinSpace(n_sites), ring(n_sites), pairs=ring(n_sites, 2))


def all_exchanges(n_sites):
    pairs = [(i, j) for i in range(n_sites) for j in range(i)]
    return vmc.ExchangeRule(vmc.SpinSpace(n_sites, n_sites % 2 / 2), pairs)


# No size is a multiple of 32. The bits of 2,415 exchanges fill more words than a warp has lanes.
CASES = {
    "real rbm": (vmc.RBM(2.1, init_scale=0.1), all_exchanges(70)),
    "complex rbm, in memory": (vmc.RBM(83, complex, init_scale=0.03), flips_and_exchanges(11)),
    "real projected rbm": (
        vmc.project(vmc.RBM(0.6, init_scale=0.3), shifts(15, 3)),
        flips_and_exchanges(15),
    ),
    "complex projected rbm, in memory": (
        vmc.project(
            vmc.RBM(1.1, complex, init_scale=0.15),
            shifts(35),
            np.exp(2j * np.pi * np.arange(35) / 35),
            spin_flip=-1,
        ),
        all_exchanges(35),
    ),
    "real jastrow": (vmc.Jastrow(init_scale=0.1), flips_and_exchanges(67)),
    "complex jastrow": (vmc.Jastrow(complex, init_scale=0.1), all_exchanges(13)),
}


def wavefunction(model, n_sites, kernels="cuda"):
    variables = jax.jit(model.init)(jax.random.key(1), np.ones((1, n_sites), np.int8))
    return Wavefunction(Ansatz(model, "complex", 64, kernels), variables.pop("params"), variables)


def walk_and_ratios(rule, n_walkers=7, n_proposals=30):
    """Return a function of psi: the walkers after two sweeps, and ratios at the first ones."""
    rng = np.random.default_rng(0)
    x = jax.vmap(rule.space.random_state)(jax.random.split(jax.random.key(0), n_walkers))
    noise = rng.random((2, n_walkers, n_proposals, 2))
    moves = Moves(rule, jnp.resize(jnp.array([2.0, 0.7, 0.0]), n_walkers))
    flips = rule.sites[rng.permutation(len(rule.sites))[:45]]
    wanted = rng.random((n_walkers, len(flips))) < 0.8

    def use(updates):
        start = updates.start(x), Walkers(x, rule.start(x), jnp.zeros(n_walkers, int))
        (_, chains), _ = jax.lax.scan(
            lambda carry, noise: (updates.sweep(*carry, moves, noise), None), start, noise
        )
        return chains, updates.ratios(start[0], x, jnp.asarray(flips[None]), jnp.asarray(wanted))

    return jax.jit(lambda psi: psi.with_updates(use, 2))


def assert_same(found, expected, tolerance=1e-12):
    for part, reference in zip(found[0], expected[0], strict=True):
        np.testing.assert_array_equal(part, reference)
    assert np.isfinite(expected[1]).all()
    # A sum over images can cancel, and then has the error of its largest term.
    np.testing.assert_allclose(found[1], expected[1], rtol=tolerance, atol=tolerance / 10)


def with_changed(params, name, change):
    return jax.tree.map_with_path(lambda path, p: change(p) if path[-1].key == name else p, params)


@pytest.mark.parametrize("name", CASES)
def test_walkers_acceptances_and_ratios_equal_the_jax_form(name):
    model, rule = CASES[name]
    psi, run = wavefunction(model, rule.space.size), walk_and_ratios(rule)
    reference, size = psi.with_kernels("jax"), size_of_kernels(psi)
    assert getattr(size, "fits_in_registers", True) == ("in memory" not in name)
    expected = run(reference)
    assert 0 < expected[0].accepted[0] < 60
    assert_same(run(psi), expected)

    def with_large_weights(kernel):
        return kernel.at[:3, :2].set(jnp.array([9.0, -11.0])) if kernel.ndim == 2 else 30 * kernel

    # With the first, u spans 50 orders of magnitude. The second is beyond the tables.
    large = with_changed(psi.params, "kernel", with_large_weights)
    larger = with_changed(large, "bias", lambda bias: bias.at[2:4].set(jnp.array([90, -90])))
    for params in (large, larger):
        assert_same(run(psi.replace(params=params)), run(reference.replace(params=params)))


def test_ratios_beyond_the_tables_equal_the_formula():
    psi = wavefunction(vmc.RBM(1 / 3, use_bias=False), 3)
    psi = psi.replace(params={"Dense": {"kernel": jnp.array([[500.0], [-499.0], [0.25]])}})
    sites, x = np.array([[2, -1], [0, 1]], np.int32), np.ones((1, 3), np.int8)
    ratios = jax.jit(lambda psi: psi.flip_ratios(x, sites, jnp.ones((1, 2), bool)))(psi)
    np.testing.assert_allclose(ratios[0], np.cosh([0.75, -0.75]) / np.cosh(1.25), rtol=1e-12)


@pytest.mark.parametrize("kernels", ["cuda", "numba"])
def test_walkers_leave_a_node_and_stay_where_no_move_is_open(kernels):
    # Without weights, all images are equal, and this character cancels them exactly.
    model = vmc.project(vmc.RBM(init_scale=0.0), shifts(4, 2), [1, -1])
    run = walk_and_ratios(vmc.FlipRule(vmc.SpinSpace(4)), 3, 5)
    assert run(wavefunction(model, 4, kernels))[0].accepted.tolist() == [10] * 3
    run = walk_and_ratios(SpinMoves(vmc.SpinSpace(4, 2), [], ring(4)), 3, 5)
    chains, _ = run(wavefunction(model, 4, kernels))
    assert (chains.accepted.tolist(), np.unique(chains.x).tolist()) == ([0] * 3, [1])


@pytest.mark.slow
@pytest.mark.parametrize("model", [vmc.RBM(0.002, init_scale=0.002), vmc.Jastrow(init_scale=0.002)])
def test_the_largest_lattices(model):
    n_sites = 20_000 if isinstance(model, vmc.RBM) else 3001
    rule = vmc.FlipRule(vmc.SpinSpace(n_sites), ring(n_sites))
    psi, run = wavefunction(model, n_sites), walk_and_ratios(rule, 3)
    assert_same(run(psi), run(psi.with_kernels("jax")), 1e-11)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("has_steps", [False, True])
def test_each_source_assembles(name, has_steps, tmp_path):
    model, rule = CASES[name]
    assert_assembles(size_of_kernels(wavefunction(model, rule.space.size)), has_steps, tmp_path)


# The fixture replaces the launch, so this keeps the real one.
REAL_LAUNCH = launch.launch


def test_a_call_that_does_not_match_its_kernel_is_refused():
    program, one = JastrowSize(False, 5).program(), jnp.zeros(1)
    result = jax.ShapeDtypeStruct((1,), float)
    with pytest.raises(compiler.BuildError, match="takes 7 buffers, but the call has 3"):
        REAL_LAUNCH(program, "jastrow_ratios", launch.LaunchWork(1), [one, one], [result])
    # The emulator also compares their types, in every other test here.
    with pytest.raises(AssertionError, match="takes other parameters"):
        launch.launch(program, "jastrow_ratios", launch.LaunchWork(1), [one] * 6, [result])


@given(st.integers(1, 100_000), st.integers(1, 8192))
def test_teams_divide_the_warp_and_have_a_slot_for_each_unit(n_units, n_images):
    size = RBMSize(False, 10, n_units, n_images)
    assert 32 % size.team == 0
    assert 32 * size.n_slots >= n_images * (n_units + 1)


def test_a_rule_with_moves_of_its_own_takes_the_jax_form():
    class FirstSiteOnly(vmc.FlipRule):
        def propose(self, memo, x, noise):
            return super().propose(memo, x, noise.at[:, 0].set(0))

    sampler = vmc.Metropolis(FirstSiteOnly(vmc.SpinSpace(5)), n_samples=40, n_chains=2)
    samples = vmc.VariationalState(sampler, vmc.RBM(), kernels="numba").sample()
    assert (samples[:, :, 1:] == samples[:, :1, 1:]).all()
    assert len(np.unique(samples[0, :, 0])) == 2
