"""Every estimator against dense algebra on the same small state."""

import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vmc
from oracles import dense_pauli, heisenberg_terms, ring
from tiers import slow
from vmc.job import entry
from vmc.measure import verdict
from vmc.measure.accumulators import Series
from vmc.measure.convergence import Residual
from vmc.measure.final import Measured
from vmc.stats import Stats, chain_statistics

N, REGION = 6, [0, 1, 3]
CHAIN = {"kind": "chain", "size": N}
SYSTEMS = {
    "heisenberg": (
        {"kind": "heisenberg", "lattice": CHAIN, "j": [1, 0.3]},
        heisenberg_terms(ring(N)) + heisenberg_terms(ring(N, 2), 0.3),
    ),
    "ising": (
        {"kind": "ising", "lattice": CHAIN, "h": -0.8},
        [(1, "zz", bond) for bond in ring(N)] + [(0.8, "x", (i,)) for i in range(N)],
    ),
}
OPERATORS = """
import netket as nk, vmc
def chiral(n_sites): return vmc.PauliSum(n_sites, [(1, "xy", (0, 1)), (2, "x", (3,))])
def hop(n_sites):
    spins = nk.hilbert.Spin(0.5, n_sites)
    return nk.operator.spin.sigmap(spins, 0) @ nk.operator.spin.sigmam(spins, 2)
"""
EVERYTHING = ["magnetization", "correlations", "structure_factor", "v_score", "lanczos"]


def config(folder, name, seed=0, **tables):
    return {
        "seed": seed,
        "output": folder / f"run{seed}",
        "system": SYSTEMS[name][0],
        "model": {"alpha": 1, "dtype": "complex", "init_scale": 0.12},
        "optimizer": {"kind": "sgd", "learning_rate": 0},
        "run": {"steps": 1},
        "measure": {"n_samples": 1},
    } | tables


def vector(folder):
    state = vmc.load(folder)
    psi = np.zeros(2**N, complex)
    psi[(state._chains.sampler.space.all_states() < 0) @ 2 ** np.arange(N)[::-1]] = state.to_array()
    return psi


def exact_values(psi, other, terms):
    def mean(terms):
        return np.vdot(psi, dense_pauli(N, terms) @ psi)

    pairs = 3 * np.eye(N)
    for i, j in zip(*np.triu_indices(N, 1), strict=True):
        pairs[i, j] = pairs[j, i] = mean(heisenberg_terms([(i, j)])).real
    waves = np.exp(2j * np.pi * np.outer(range(N), range(N)) / N)
    halves = np.moveaxis(psi.reshape([2] * N), REGION, range(3)).reshape(8, 8)
    h = dense_pauli(N, terms)
    energy, basis = mean(terms).real, np.linalg.qr(np.column_stack([psi, h @ psi]))[0]
    variance = np.linalg.norm(h @ psi) ** 2 - energy**2
    levels, vectors = np.linalg.eigh(basis.conj().T @ h @ basis)
    after = np.linalg.norm(h @ basis @ vectors[:, 0]) ** 2 - levels[0] ** 2
    hop = mean(
        [(0.25, "xx", (0, 2)), (0.25, "yy", (0, 2)), (0.25j, "yx", (0, 2)), (-0.25j, "xy", (0, 2))]
    )
    return {
        f"magnetization_{a}": mean([(1 / N, a, (i,)) for i in range(N)]).real for a in "xyz"
    } | {
        "correlations": pairs,
        "structure_factor": np.diag(waves @ pairs @ waves.conj().T).real / N,
        "renyi2": -np.log(np.sum(np.linalg.svd(halves, compute_uv=False) ** 4)),
        "fidelity": abs(np.vdot(other, psi)) ** 2,
        "v_score": N * variance / energy**2,
        "lanczos": levels[0],
        "lanczos/variance": after,
        "lanczos/zero_variance": np.polyfit([variance, after], [energy, levels[0]], 1)[1],
        "chiral": mean([(1, "xy", (0, 1)), (2, "x", (3,))]).real,
        "hop": hop.real,
        "hop/imaginary": hop.imag,
    }


@pytest.mark.parametrize(
    ("name", "sampler"),
    [
        ("heisenberg", {"n_chains": 5, "power": 1.0}),
        slow("ising", {"n_chains": 128}),
        slow("heisenberg", {"kind": "exact"}),
    ],
)
def test_every_estimator_agrees_with_dense_algebra(tmp_path, name, sampler):
    (tmp_path / "o.py").write_text(OPERATORS)
    is_exact = "kind" in sampler
    vmc.solve(config(tmp_path, name, 1, sampler=sampler))
    measure = {
        "n_samples": 40_000,
        "observables": EVERYTHING,
        "region": None if is_exact else REGION,
        "fidelity_with": tmp_path / "run1",
        "operators": {key: f"{tmp_path}/o.py:{key}" for key in ("chiral", "hop")},
    }
    result = vmc.solve(config(tmp_path, name, sampler=sampler, measure=measure))
    expected = exact_values(vector(tmp_path / "run0"), vector(tmp_path / "run1"), SYSTEMS[name][1])
    if is_exact:
        del expected["renyi2"]
    for key, value in expected.items():
        entry = result.observables
        for part in key.split("/"):
            entry = entry[part]
        errors = np.array(entry["error"])
        assert np.shape(entry["mean"]) == errors.shape == np.shape(value), key
        assert (np.abs(entry["mean"] - value) <= 4.5 * errors + 1e-9).all(), (key, entry, value)
        assert errors.max() <= (0 if is_exact else 0.3 if "variance" in key else 0.05), key
    np.testing.assert_allclose(
        result.observables["structure_factor"]["q"], 2 * np.pi * np.arange(N)[:, None] / N
    )
    stored = json.loads((tmp_path / "run0" / "result.json").read_text())
    assert stored["observables"]["correlations"] == result.observables["correlations"]


@pytest.mark.slow
def test_a_target_error_ends_the_measurement_or_gives_a_warning(tmp_path):
    settings = config(
        tmp_path, "ising", measure={"target_error": 0.01, "observables": "magnetization"}
    )
    result = vmc.solve(settings)
    assert 0.007 < result.energy.error <= 0.01
    overrides = ["measure.target_error={magnetization_z=1e-5}", "measure.n_samples=20000"]
    result = vmc.solve(settings, overrides=overrides, evaluate=True)
    assert "target error of magnetization_z was not reached in 20,480" in result.warnings[0]


def test_the_entropy_of_weighted_samples_counts_both_weights_of_a_pair(tmp_path):
    lattice = {"kind": "chain", "size": 8, "periodic": False}
    system = {"kind": "rydberg", "lattice": lattice, "omega": 1, "detuning": 0.2445, "radius": 1.47}
    tables = {"sampler": {"power": 1.0}, "measure": {"region": [4, 5, 6, 7]}, "run": {"steps": 200}}
    purity = vmc.solve({"system": system, "output": tmp_path, **tables}).observables["renyi2"][
        "purity"
    ]
    assert purity["mean"] == pytest.approx(0.934305, abs=4 * purity["error"] + 0.005)
    assert purity["error"] < 0.006


def test_an_unresolved_entropy_is_withheld(tmp_path):
    system = {"kind": "ising", "lattice": {"kind": "chain", "size": 60}, "h": 1}
    model = {"kind": "jastrow", "dtype": "complex", "init_scale": 0.1}
    measure = {"n_samples": 2000, "region": list(range(0, 60, 2))}
    result = vmc.solve(config(tmp_path, "ising", system=system, model=model, measure=measure))
    stored = json.loads((tmp_path / "run0" / "result.json").read_text())["observables"]["renyi2"]
    assert stored["mean"] is None
    assert any(stored["reason"] in warning for warning in result.warnings)


FIELD = [{"op": "Z(i)", "on": "sites"}]


def test_an_operator_may_have_the_name_of_an_observable_that_is_not_measured(tmp_path):
    plan = entry.prepare(config(tmp_path, "ising", measure={"operators": {"order": FIELD}}))
    assert [each.names for each in plan.measurements.estimators] == [("order",)]


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        ({"observables": ["corelations"]}, "Did you mean 'correlations'"),
        ({"region": [0, 6]}, "no site 6"),
        ({"region": [1, 1]}, "none twice"),
        ({"observables": "fidelity"}, "needs measure.fidelity_with"),
        ({"fidelity_with": "/no/such/run"}, "measure.fidelity_with: .* holds no checkpoint"),
        ({"target_error": {"correlations": 0.1}}, "'correlations' is not measured"),
        ({"operators": {"far": "o.py:far"}}, "measure.operators.far: .*from 0 to 5"),
        ({"operators": {"few": "o.py:few"}}, "on the system's 6 sites"),
        ({"operators": {"energy": FIELD}}, "energy: that name belongs to a built-in result"),
        ({"operators": {"v_score": FIELD}, "observables": "v_score"}, "belongs to a built-in"),
    ],
)
def test_what_cannot_be_measured_is_refused_before_training(
    tmp_path, monkeypatch, measure, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "o.py").write_text(
        "import vmc\ndef far(): return vmc.PauliSum(6, [(1, 'z', (6,))])\n"
        "def few(): return vmc.PauliSum(5, [(1, 'z', (0,))])"
    )
    with pytest.raises(vmc.InputError, match=message):
        entry.solve(config(tmp_path, "ising", measure=measure))
    assert not (tmp_path / "run0").exists()


def slow_chains(seed, n_chains, length, memory=0.9):
    noise = np.random.default_rng(seed).normal(size=(length, n_chains))
    for t in range(1, length):
        noise[t] = memory * noise[t - 1] + np.sqrt(1 - memory**2) * noise[t]
    return noise.T


@given(st.integers(1, 40), st.integers(1, 700), st.integers(1, 50))
def test_binning_keeps_the_mean_and_variance(n_chains, length, batch):
    values, series = 1e4 + slow_chains(0, n_chains, length) * (1 + 0.5j), Series()
    for start in range(0, length, batch):
        series.add(part := values[:, start : start + batch], np.ones(part.shape))
    stats = series.stats(chain_statistics)
    assert stats.mean == pytest.approx(values.real.mean(), abs=1e-9)
    assert stats.variance == pytest.approx(values.var(), abs=1e-9)


def test_binning_keeps_the_error_in_bounded_memory():
    values, series, peaks = slow_chains(0, 8, 40_000), Series(), []
    tracemalloc.start()
    for part in np.split(values, 400, axis=1):
        series.add(part, np.ones(part.shape))
        peaks.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    stats = series.stats(chain_statistics)
    assert stats.tau == pytest.approx(0.9 / (1 - 0.9), rel=0.25)
    assert stats.r_hat == pytest.approx(
        chain_statistics(values, np.ones(values.shape)).r_hat, abs=1e-3
    )
    assert max(peaks[200:]) < 1.5 * max(peaks[:20])


@pytest.mark.parametrize(
    ("tau", "r_hat", "harmless", "message"),
    [(0.5, 1.5, 0, "not mixed"), (0.5, 1.5, 1, ""), (90, 1.1, 0, "not resolved"), (0.5, 1, 0, "")],
)
def test_the_verdict_reads_the_chains(tau, r_hat, harmless, message):
    measured = Measured(Stats(-1, 0.01, 0.1, tau, r_hat), 0.5, 10_000, {}, [], Residual())
    warnings = verdict.sampling_warnings(measured, 9, harmless)
    assert [message in line for line in warnings] == [True] * bool(message)
