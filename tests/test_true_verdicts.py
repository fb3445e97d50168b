"""Runs whose verdict, or whose levels, are easy to get wrong, against exact diagonalisation."""

import numpy as np
import pytest

import vmc
from benchmarks.references import on_lattice
from launch import ROOT, metrics_of
from oracles import dense_pauli, heisenberg_terms, ising_terms, ring
from vmc.job import entry
from vmc.job.output.result import Verdict

RING = on_lattice("heisenberg", "chain", [8], j=[1.0, 0.2], total_sz=0, n_states=2)
KITAEV_BONDS = {
    "x": [[1, 4], [3, 6], [5, 0], [7, 2]],
    "y": [[1, 2], [3, 0], [5, 6], [7, 4]],
    "z": [[0, 1], [2, 3], [4, 5], [6, 7]],
}
KITAEV_HEISENBERG = on_lattice("terms", "honeycomb", [2, 2], site={"kind": "spin", "s": 0.5}) | {
    "terms": [
        {"c": 0.5, "op": "S(i).S(j)", "on": 1},
        *({"c": -(3**0.5), "op": f"S{a}(i) S{a}(j)", "on": on} for a, on in KITAEV_BONDS.items()),
    ]
}
P_WAVE = on_lattice("terms", "chain", [8], site={"kind": "fermion"}) | {
    "terms": [
        {"c": -1.0, "op": "cdag(i) c(j)", "on": 1, "hc": True},
        {"c": 0.7, "op": "cdag(i) cdag(j)", "on": 1, "hc": True},
        {"c": -0.6, "op": "n(i)", "on": "sites"},
    ]
}


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        ({"momentum": [4]}, ("translation", [4], None, 0)),
        ({"momentum": [4], "symmetry": "full"}, ("translation", [4], None, 0)),
        ({"momentum": [4], "irrep": 1}, ("full", [4], 1, 0)),
        ({"symmetry": "full", "spin_flip": -1}, ("none", None, None, -1)),
        ({"symmetry": "translation"}, ("none", None, None, 0)),
    ],
)
def test_only_the_labels_that_are_given_bind_several_states(model, labels):
    plan = entry.prepare({"output": "unused", "system": RING, "model": model})
    found = plan.config.model
    assert (found.symmetry, found.momentum, found.irrep, found.spin_flip or 0) == labels


def test_an_irrep_of_several_states_needs_its_momentum():
    with pytest.raises(vmc.InputError, match=r"Set model\.momentum too"):
        entry.prepare({"output": "unused", "system": RING, "model": {"irrep": 0}})


@pytest.mark.slow
def test_the_gap_at_a_momentum_is_that_of_both_parities(tmp_path):
    tables = {"model": {"momentum": [4]}, "run": {"steps": 200}}
    result = vmc.solve({"output": tmp_path, "system": RING} | tables)
    matrix = dense_pauli(8, heisenberg_terms(ring(8)) + heisenberg_terms(ring(8, 2), 0.2)).real
    states = np.arange(256)
    shift = np.eye(256)[(states << 1 | states >> 7) & 255]
    # A penalty lifts all other momenta and magnetisations.
    others = 2 * np.eye(256) + shift + shift.T + np.diag(np.bitwise_count(states) != 4)
    first, second = np.linalg.eigvalsh(matrix + 100 * others)[:2]
    assert result.observables["gaps"]["mean"] == [pytest.approx(second - first, abs=0.01)]


@pytest.mark.slow
def test_a_state_does_not_fall_onto_one_that_lies_far_below(tmp_path):
    system = on_lattice("heisenberg", "chain", [10], j=0.58, total_sz=0, n_states=2)
    model = {"momentum": [5], "spin_flip": -1}
    result = vmc.solve({"output": tmp_path, "system": system, "model": model, "run": {"steps": 80}})
    assert result.observables["overlaps"]["mean"][0][1] < 0.02
    assert result.observables["gaps"]["mean"][0] > 3


@pytest.mark.slow
def test_a_mixture_of_close_levels_is_not_called_converged(tmp_path):
    tables = {"measure": {"observables": "correlations"}, "run": {"steps": 250}}
    result = vmc.solve({"output": tmp_path, "system": KITAEV_HEISENBERG} | tables)
    is_right = abs(result.observables["correlations"]["mean"][0][2] + 0.331) < 0.05
    assert is_right or not result.convergence["converged"]
    assert is_right or result.convergence["doubtful"] == ["correlations"]


@pytest.mark.slow
def test_with_its_own_budget_a_run_unmixes_close_levels(tmp_path):
    tables = {"measure": {"observables": "correlations"}}
    result = vmc.solve({"output": tmp_path, "system": KITAEV_HEISENBERG} | tables)
    assert result.observables["correlations"]["mean"][0][2] == pytest.approx(-0.331, abs=0.05)
    assert result.warnings == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tables", "exact"),
    [
        ({"system": P_WAVE}, -9.449267),
        (
            {
                "system": on_lattice("hubbard", "chain", [6], u=4, n_up=2, n_down=2),
                "model": {"momentum": [0]},
                "run": {"steps": 200},
            },
            -4.698355,
        ),
    ],
)
def test_a_state_with_a_tiny_variance_raises_no_alarm(tmp_path, tables, exact):
    result = vmc.solve(tables | {"output": tmp_path})
    assert result.energy.mean == pytest.approx(exact, abs=result.convergence["tolerance"])
    assert result.warnings == []


@pytest.mark.slow
def test_chains_that_see_no_variance_do_not_prove_an_eigenstate(tmp_path):
    config = {
        "system": on_lattice("heisenberg", "chain", [8], j=[1.0, 0.7]),
        "model": {"kind": "pair_product", "symmetry": "full"},
        "sampler": {"n_samples": 128, "n_chains": 32},
        "run": {"steps": 200},
    }
    result = vmc.solve(config | {"output": tmp_path})
    assert result.energy.mean + 12.782545 < 5 * result.convergence["distance"] + 1e-6


@pytest.mark.slow
def test_a_run_that_is_exact_stays_so(tmp_path):
    overrides = [f"output={tmp_path}", "run.steps=2000", "model.width=256"]
    result = vmc.solve(ROOT / "drivers" / "h4_fcidump.toml", overrides=overrides)
    assert (result.energy.mean, result.warnings) == (pytest.approx(-2.1663874486, abs=1e-9), [])


def test_an_early_stop_that_the_verdict_belies_is_taken_back(tmp_path, monkeypatch, capsys):
    config = {
        "system": on_lattice("ising", "chain", [6], h=1),
        "model": {"kind": "rbm", "alpha": 2},
        "sampler": {"n_samples": 256, "n_chains": 64},
        "measure": {"observables": "magnetization"},
    }
    answers, wants = [True], Verdict.wants_more_steps
    monkeypatch.setattr(
        Verdict, "wants_more_steps", lambda *both: answers.pop() if answers else wants(*both)
    )
    result = vmc.solve(config | {"output": tmp_path})
    assert capsys.readouterr().out.count("so it goes on") == 1
    assert (result.stopped_by, result.convergence["converged"]) == ("converged", True)
    assert list(metrics_of(tmp_path)["step"]) == list(range(1, result.steps + 1))
    exact = np.linalg.eigvalsh(dense_pauli(6, ising_terms(6, 1.0)))[0]
    assert result.energy.mean == pytest.approx(exact, rel=1e-4)
