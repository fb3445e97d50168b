"""Searches, pre-training and the measurement stop when asked, and go on where they stopped."""

import signal

import numpy as np
import pytest

import vmc
from benchmarks.references import on_lattice
from launch import command, finish, result_of, running, wait_for, write_config
from vmc.algorithms.tournament import Effort
from vmc.job.output.journal_file import JournalFile
from vmc.policy import searches

CHAINS = {"n_samples": 68, "n_chains": 17}
MEASURED = {
    "system": on_lattice("ising", "chain", [6], h=1),
    "model": {"kind": "rbm", "alpha": 1},
    "sampler": CHAINS | {"power": 1.5},
    "optimizer": {"kind": "sgd"},
    "run": {"steps": 2, "kernels": "jax"},
    "measure": {"observables": ["correlations", "lanczos"], "lanczos_samples": 204},
}
HELIUM = {"kind": "molecule", "atoms": [["He", 0, 0, 0]], "unit": "bohr"}
PHASES = {
    "Measuring": MEASURED,
    "Search": {
        "system": on_lattice("heisenberg", "chain", [6], j=[1, 0.6]),
        "model": {"symmetry": "translation", "spin_flip": 1},
        "sampler": CHAINS,
        "run": {"steps": 1, "kernels": "jax"},
        "measure": {"n_samples": 68},
    },
    "Pre-training": {
        "system": HELIUM,
        "model": {"width": 4, "depth": 1, "determinants": 1, "pretrain_steps": 40},
        "sampler": CHAINS | {"n_burn_in": 4},
        "optimizer": {"kind": "adam"},
        "run": {"steps": 1},
        "measure": {"n_samples": 68, "observables": []},
    },
}


def signal_at(monkeypatch, phase, counts):
    """Send this process a signal in these units of a phase's work. Return the list of all units."""
    units, pause = [], JournalFile.pause

    def counting(journal, report):
        if report.progress.startswith(phase):
            units.append(report.progress)
            if len(units) in counts:
                signal.raise_signal(signal.SIGUSR1)
        pause(journal, report)

    monkeypatch.setattr(JournalFile, "pause", counting)
    return units


@pytest.mark.parametrize(
    "phase", ["Measuring", "Search", pytest.param("Pre-training", marks=pytest.mark.slow)]
)
def test_a_phase_goes_on_where_it_stopped(phase, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(searches, "effort_for_sectors", lambda budget: Effort(1, np.inf))
    config, stops = PHASES[phase], (3, 27)
    with monkeypatch.context() as patch:
        unbroken = signal_at(patch, phase, ())
        alone = vmc.solve(config | {"output": tmp_path / "alone"})
    assert phase in capsys.readouterr().out
    units = signal_at(monkeypatch, phase, stops)
    for _ in stops:
        with pytest.raises(vmc.StoppedError, match=f"SIGUSR1 at '{phase}"):
            vmc.solve(config | {"output": tmp_path / "out"})
    result = vmc.solve(config | {"output": tmp_path / "out"})
    assert units == unbroken
    assert (result.energy, result.observables) == (alone.energy, alone.observables)
    assert not (tmp_path / "out" / "checkpoints" / "progress.h5").exists()


def test_work_on_another_question_or_in_a_damaged_file_is_not_used(tmp_path, monkeypatch):
    units = signal_at(monkeypatch, "Measuring", (5, 10))
    config = MEASURED | {"output": tmp_path}
    for settings in ([], ["measure.n_samples=340"]):
        with pytest.raises(vmc.StoppedError):
            vmc.solve(config, overrides=settings)
    assert units[:5] == units[5:]
    (path := tmp_path / "checkpoints" / "progress.h5").write_bytes(cut := path.read_bytes()[:999])
    assert vmc.solve(config).n_samples == 340
    assert path.with_name("progress.h5.damaged-1").read_bytes() == cut


@pytest.mark.mpi
@pytest.mark.one_mpi
def test_a_measurement_goes_on_across_rank_counts(tmp_path):
    measure = {"observables": ["correlations"], "n_samples": 68 * 1500}
    tables = MEASURED | {"measure": measure, "run": MEASURED["run"] | {"checkpoint_every": 20}}
    config = write_config(tmp_path / "c.toml", tables | {"output": "out"})
    with running(command("-m", "vmc.run", config, ranks=3)) as job:
        wait_for((tmp_path / "out" / "checkpoints" / "progress.h5").exists, job)
        job.send_signal(signal.SIGUSR1)
        assert finish(job).returncode == 75
    result, alone = vmc.solve(config), vmc.solve(tables | {"output": tmp_path / "alone"})
    assert "Going on from" in (tmp_path / "out" / "run.log").read_text()
    assert result.energy.mean == pytest.approx(alone.energy.mean, abs=1e-10)
    for key in ("mean", "error"):
        found, expected = (each.observables["correlations"][key] for each in (result, alone))
        np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.slow
def test_a_chain_of_the_shortest_calls_finishes(tmp_path):
    tables = MEASURED | {"output": "out", "measure": {"n_samples": 68}}
    config = write_config(tmp_path / "c.toml", tables | {"sampler": CHAINS | {"n_burn_in": 4}})
    stops = 0
    while not (tmp_path / "out" / "result.json").exists() and stops < 9:
        try:
            vmc.solve(config, walltime=1e-3)
        except vmc.StoppedError:
            stops += 1
    assert stops in range(2, 9)
    assert result_of(tmp_path / "out")["steps"] == 2
