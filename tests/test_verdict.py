"""The verdict's distance against exact diagonalisation, and how it reads a history."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import vmc
from oracles import dense_pauli, heisenberg_terms, ising_terms, ring
from vmc.job import entry
from vmc.measure import verdict
from vmc.measure.accumulators import Blocks
from vmc.measure.convergence import ErrorModel, Residual, trend_of
from vmc.measure.final import Measured
from vmc.measure.lanczos import ResidualMoments
from vmc.measure.passes import SampleRows
from vmc.spaces.sites import SPINS
from vmc.stats import Stats
from vmc.wavefunction.psi import Ansatz, Wavefunction

RING = {"kind": "chain", "size": 6}
ISING = {"kind": "ising", "lattice": RING, "h": 1}
EXACT = np.linalg.eigvalsh(dense_pauli(6, ising_terms(6, 1.0)))[0]


@pytest.mark.parametrize(("unit", "zero"), [(1, 0), (1e-3, 0), (1e3, 0), (1, 1e4), (1, 30)])
@pytest.mark.parametrize(
    ("shape", "variance", "message"),
    [
        (lambda t: np.exp(-40 * t), 0.01, None),
        (lambda t: 1 - t, 0.01, "still falling"),
        (lambda t: np.exp(-40 * t) + (t > 0.6), 0.01, "collapsed"),
        (lambda t: 0 * t, 1.0, "V-score"),
    ],
)
def test_the_verdict_reads_a_history_in_any_unit_and_from_any_zero(
    shape, variance, message, unit, zero
):
    measure = ErrorModel(zero, n_particles=20, factor=0.3, least_span=0.0)
    energies = zero + unit * (shape(np.linspace(0, 1, 400)) - 30)
    final = Stats(energies[-1], 0.002 * unit, variance * unit**2, 0.0, 1.0)
    for seed in range(50):
        noise = np.random.default_rng(seed).normal(0, 0.02 * unit, 400)
        trend = trend_of(energies + noise, np.full(400, 0.02 * unit), np.full(400, final.variance))
        found = measure.convergence(final, Residual(), trend)
        measured = Measured(final, 0.5, 10_000, {}, [], Residual())
        lines = verdict.energy_warnings(measured, found, trend)
        assert [message in line for line in lines] == [True] * bool(message)


def test_a_state_that_is_no_better_than_a_random_one_is_far_off():
    assert 0.3 < ErrorModel(0.0, 6, 0.3, 1e-6).distance(2.0, 12.0) / (2.0 - EXACT) < 3


@pytest.mark.parametrize(("falls", "share_left"), [(False, 1), (True, 0)])
def test_a_fall_that_the_variance_does_not_follow_shows_close_levels(falls, share_left):
    t, errors = np.linspace(0, 1, 400), np.full(400, 1e-3)
    energies = -0.02 * t + np.random.default_rng(0).normal(0, 1e-3, 400)
    trend = trend_of(energies, errors, 1e-3 * np.exp(-12 * t * falls))
    assert trend.left == pytest.approx(0.02 * share_left, abs=3e-3)


@pytest.mark.parametrize("weight", [1e-2, 1e-8])
@pytest.mark.parametrize(("main", "stray"), [(0, 1), (1, 0)])
def test_the_residual_shows_a_lower_level_whatever_its_weight(main, stray, weight):
    """With the two levels of an ordered magnet in psi, a Lanczos step ends in the lower."""
    terms = ising_terms(6, 0.3)
    levels, vectors = np.linalg.eigh(dense_pauli(6, terms))
    weights, x = np.array([1 - weight, weight]), vmc.SpinSpace(6).all_states()
    logs = jnp.log(vectors[:, [main, stray]] @ np.sqrt(weights) + 0j)

    class Table(nn.Module):
        @nn.compact
        def __call__(self, x):
            indices = ((1 - x) // 2).astype(int) @ 2 ** np.arange(5, -1, -1)
            return self.param("logs", lambda key: logs)[indices]

    psi = Wavefunction(Ansatz(Table(), "complex", 64, "general", levels=SPINS), {"logs": logs}, {})
    energy = weights @ levels[[main, stray]]
    deviation = np.sqrt(weights @ (levels[[main, stray]] - energy) ** 2)
    estimator = ResidualMoments(vmc.PauliSum(6, terms), energy, deviation)
    channels = jax.jit(estimator.channels)(psi, SampleRows(jnp.asarray(x), None, None, None))
    density = np.abs(np.exp(psi.log_amplitudes(x))) ** 2
    blocks = Blocks((density @ channels)[None], density.sum(keepdims=True), 10**6, True)
    gain = estimator.results(blocks)["residual"].lanczos_gain
    assert gain == pytest.approx(energy - levels[0], rel=0.05)


@pytest.mark.parametrize(
    ("system", "mean"),
    [
        # Each bond has <zz> = (M^2 - N) / (N (N - 1)) in a sector.
        ({"kind": "heisenberg", "lattice": RING, "total_sz": 2}, 6 * (16 - 6) / 30),
        ({"kind": "hubbard", "lattice": RING, "u": 4, "n_up": 3, "n_down": 2}, 4 * 3 * 2 / 6),
    ],
)
def test_the_mean_of_the_spectrum_is_that_of_the_sector(tmp_path, system, mean):
    model = {"kind": "jastrow"}
    plan = entry.prepare(
        {"output": tmp_path, "system": system, "model": model, "run": {"steps": 1}}
    )
    assert plan.system.error_model.mean_energy == pytest.approx(mean, rel=0.05)


def test_a_short_run_says_how_far_off_it_is_and_its_advice_works(tmp_path, capsys):
    model = {"kind": "rbm", "alpha": 2, "symmetry": "none"}
    config = {"output": tmp_path, "system": ISING, "model": model}
    short = vmc.solve(config | {"run": {"steps": 12}})
    (warning,) = short.warnings
    assert "Raise run.steps" in warning
    assert not short.convergence["converged"]
    assert short.energy.mean - EXACT > short.convergence["tolerance"]
    assert short.convergence["distance"] > (short.energy.mean - EXACT) / 3

    longer = vmc.solve(config | {"run": {"steps": 200}})
    assert (longer.warnings, longer.convergence["converged"]) == ([], True)
    assert abs(longer.energy.mean - EXACT) < longer.convergence["tolerance"] < 1.1e-3 * -EXACT
    assert "Verdict: converged" in capsys.readouterr().out


def test_a_model_at_its_limit_is_not_called_converged(tmp_path):
    """A Jastrow state has a flat history, and only its variance tells."""
    system = {"kind": "heisenberg", "lattice": {"kind": "chain", "size": 8}, "j": [1, 0.3]}
    tables = {"model": {"kind": "jastrow"}, "sampler": {"kind": "exact"}, "run": {"steps": 200}}
    result = vmc.solve({"output": tmp_path, "system": system} | tables)
    terms = heisenberg_terms(ring(8)) + heisenberg_terms(ring(8, 2), 0.3)
    exact = np.linalg.eigvalsh(dense_pauli(8, terms))[0]
    (warning,) = result.warnings
    assert "larger model" in warning
    assert 0.2 < result.convergence["distance"] / (result.energy.mean - exact) < 5


@pytest.mark.parametrize(("name", "n_warnings"), [("loss", 1), ("cost", 0)])
def test_a_fall_that_goes_on_is_no_fault_of_a_steady_state(name, n_warnings):
    losses = np.geomspace(1e3, 1e-3, 160)
    trend = trend_of(losses, 1e-3 * losses, losses)
    assert len([*verdict.training_warnings(name, trend, 1.0)]) == n_warnings
