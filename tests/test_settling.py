"""A run without a budget stops once it has converged."""

import shutil

import numpy as np
import pytest

import vmc
from launch import metrics_of, result_of, succeed, write_config
from oracles import dense_pauli, ising_terms
from vmc.algorithms.settling import Goal
from vmc.job import entry

ISING = {"kind": "ising", "lattice": {"kind": "chain", "size": 6}, "h": 1}
EXACT = np.linalg.eigvalsh(dense_pauli(6, ising_terms(6, 1.0)))[0]
CONFIG = {
    "system": ISING,
    "model": {"kind": "rbm", "alpha": 2},
    "sampler": {"n_samples": 256, "n_chains": 64},
    "run": {"checkpoint_every": 10, "keep_checkpoints": 1000, "tensorboard": False},
}


@pytest.fixture(scope="module")
def settled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settled")
    return folder, vmc.solve(CONFIG | {"output": folder})


def test_it_stops_early_and_close_to_the_exact_energy(settled):
    _, result = settled
    assert (result.stopped_by, result.warnings) == ("converged", [])
    assert result.steps < entry.prepare(CONFIG | {"output": "unused"}).config.stop.patience
    assert result.energy.mean == pytest.approx(EXACT, rel=1e-4)


def test_a_resume_stops_at_the_same_step_and_more_steps_go_on(settled, tmp_path):
    folder, whole = settled
    config = CONFIG | {"output": shutil.copytree(folder, tmp_path / "copy")}
    for name in ("result.json", "checkpoints/best.h5"):
        (tmp_path / "copy" / name).unlink()
    for path in sorted(tmp_path.glob("copy/checkpoints/step-*.h5"))[-3:]:
        path.unlink()
    resumed = vmc.solve(config)
    assert (resumed.steps, resumed.energy) == (whole.steps, whole.energy)

    longer = vmc.solve(config, overrides=[f"run.steps={whole.steps + 25}"])
    assert (longer.steps, longer.stopped_by) == (whole.steps + 25, None)
    assert len(metrics_of(tmp_path / "copy")["step"]) == longer.steps


@pytest.mark.mpi
@pytest.mark.slow
def test_three_ranks_stop_at_the_same_step(settled, tmp_path):
    succeed("-m", "vmc.run", write_config(tmp_path / "c.toml", CONFIG | {"output": "o"}), ranks=3)
    found, (_, expected) = result_of(tmp_path / "o"), settled
    assert found["steps"] == expected.steps
    assert found["energy"]["mean"] == pytest.approx(expected.energy.mean, abs=1e-7)


@pytest.mark.parametrize("run", [{"steps": 50}, {"max_minutes": 1}])
def test_a_budget_is_spent_in_full(run):
    assert entry.prepare(CONFIG | {"output": "unused", "run": run}).config.stop is None


def test_the_goal_loosens_as_steps_get_dear():
    assert [Goal(0.2, 400).at(step) for step in (1, 200, 400, 900)] == [1e-3, 0.05, 0.2, 0.2]
    assert Goal(1e-5, 400).at(1) == 1e-5


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"stop": {"rule": "converged", "metric": "variance"}}, "stop.metric is not for"),
        ({"stop": {"rule": "pq", "patience": 10}}, "stop.patience is for"),
        ({"stop": {"rule": "converged"}, "fit": {"data": "exact"}}, "is for an energy"),
    ],
)
def test_keys_that_do_not_fit_the_rule_are_refused(tmp_path, tables, message):
    with pytest.raises(vmc.InputError, match=message):
        vmc.solve(CONFIG | {"output": tmp_path} | tables)
