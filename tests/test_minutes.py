"""`run.max_minutes` bounds a whole run. `benchmarks.speed.punctuality` times that on real runs."""

import json
import signal
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vmc
from launch import result_of, succeed, write_config
from oracles import dense_pauli, ising_terms
from vmc.job.output.journal_file import JournalFile
from vmc.measure import pace
from vmc.measure.pace import Cost, Length, Rehearsal

CONFIG = {
    "system": {"kind": "ising", "lattice": {"kind": "chain", "size": 6}, "h": 1},
    "model": {"kind": "rbm", "alpha": 2},
    "sampler": {"n_samples": 256, "n_chains": 64},
    "measure": {"observables": "magnetization"},
}
SECONDS = st.floats(1e-4, 1.0)
LENGTHS = st.builds(Length, st.integers(0, 9), st.integers(1, 200), st.none())
COSTS = st.builds(Cost, LENGTHS, SECONDS, SECONDS)


@given(st.lists(COSTS, min_size=1, max_size=5), st.floats(0.1, 100))
def test_the_passes_fit_into_their_time_to_within_a_batch(costs, seconds):
    named = [(str(number), cost) for number, cost in enumerate(costs)]
    found = Rehearsal(named).within(seconds)
    lengths = [(cost, found.length(name, cost.length)) for name, cost in named]
    taken = sum(cost.seconds(length) for cost, length in lengths)
    slack = sum(cost.seconds(Length(1, 1, length.stride)) for cost, length in lengths)
    assert taken <= seconds + slack
    is_whole = all(length[:2] == cost.length[:2] for cost, length in lengths)
    assert is_whole or taken >= 0.999 * seconds


def test_too_few_minutes_give_a_warning_one_step_and_a_short_measurement(tmp_path, capsys):
    result = vmc.solve(CONFIG | {"output": tmp_path, "run": {"max_minutes": 1e-4}})
    assert (result.steps, result.status, result.n_samples) == (1, "finished", 256)
    assert any("max_minutes is too short" in line for line in result.warnings)
    printed = capsys.readouterr().out
    assert printed.index("max_minutes is too short") < printed.index("step 1")


def test_a_size_that_the_user_sets_goes_beyond_the_minutes(tmp_path, monkeypatch, capsys):
    tables = {"run": {"max_minutes": 1e-4}, "measure": CONFIG["measure"] | {"n_samples": 2560}}
    # Less than a second is not worth a line, and a run this small may take less.
    result = vmc.solve(CONFIG | tables | {"output": tmp_path}, launched=time.monotonic() - 2)
    assert result.n_samples == 2560
    assert "s beyond run.max_minutes" in capsys.readouterr().out


def test_minutes_to_spare_change_nothing_and_a_stride_only_the_errors(tmp_path, monkeypatch):
    def solve(name, **run):
        result = vmc.solve(CONFIG | {"output": tmp_path / name, "run": {"steps": 60} | run})
        return result.energy.mean, result.observables["magnetization_x"]

    (energy, whole), timed = solve("whole"), solve("timed", max_minutes=60)
    assert timed == (energy, pytest.approx(whole, rel=1e-9))

    monkeypatch.setattr(pace._Planned, "length", lambda _, name, wanted: wanted._replace(stride=7))
    same, thinned = solve("thinned", max_minutes=60)
    ground = np.linalg.eigh(dense_pauli(6, ising_terms(6, 1.0)))[1][:, 0]
    exact = (ground.conj() @ dense_pauli(6, [(1.0, "x", [0])]) @ ground).real
    assert same == energy
    assert 1.5 * whole["error"] < thinned["error"] < 4 * whole["error"]
    assert thinned["mean"] == pytest.approx(exact, abs=4 * thinned["error"] + 0.005)


def test_the_energy_is_stored_before_any_observable(tmp_path, monkeypatch, capsys):
    config, pause = CONFIG | {"output": tmp_path, "run": {"steps": 60}}, JournalFile.pause

    def interrupted(journal, report):
        if not report.progress.startswith("A first look"):
            signal.raise_signal(signal.SIGUSR1)
        pause(journal, report)

    with monkeypatch.context() as patch:
        patch.setattr(JournalFile, "pause", interrupted)
        with pytest.raises(vmc.StoppedError):
            vmc.solve(config)
    first = result_of(tmp_path)
    assert (first["status"], first["observables"]) == ("unfinished", {})
    assert not first["convergence"]["converged"]
    assert "A first look gives the energy" in capsys.readouterr().out
    whole = vmc.solve(config)
    assert first["energy"]["mean"] == pytest.approx(
        whole.energy.mean, abs=4 * first["energy"]["error"]
    )
    assert [path.name for path in tmp_path.glob("result.json*")] == ["result.json"]
    assert "magnetization_x" in json.loads((tmp_path / "result.json").read_text())["observables"]


@pytest.mark.slow
@pytest.mark.mpi
@pytest.mark.parametrize("minutes", [1e-4, 0.5])
def test_three_ranks_hurry_alike(tmp_path, minutes):
    system = {"kind": "heisenberg", "lattice": {"kind": "chain", "size": 8}, "j": [1, 0.6]}
    tables = {
        "system": system,
        "model": {"symmetry": "full"},
        "measure": {"observables": ["correlations", "lanczos"]},
        "run": {"max_minutes": minutes},
    }
    succeed("-m", "vmc.run", write_config(tmp_path / "c.toml", tables | {"output": "o"}), ranks=3)
    assert result_of(tmp_path / "o")["status"] == "finished"
