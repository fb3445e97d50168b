"""Callbacks, early stops, sample reuse, stages and scans."""

import shutil

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vmc
from kills import small_run
from launch import metrics_of, result_of, succeed, write_config
from oracles import assert_close, dense_pauli, flat, ising_terms
from vmc.algorithms import stopping
from vmc.cli.main import main
from vmc.job import entry
from vmc.objectives.energy import covariance_force
from vmc.preconditioners.trust import trusted_fraction

ISING = {"kind": "ising", "lattice": {"kind": "chain", "size": 6}, "h": 1}
COUNTER = """
import vmc

class Counter(vmc.Callback):
    count = 0

    def after_step(self, run, metrics):
        self.count += 1
        metrics["count"] = self.count
        return run.step == 10 and run.rank == vmc.start().size - 1

    def after_epoch(self, run, metrics):
        metrics["zz"] = run.state().expect(vmc.PauliSum(8, [(1, "zz", (0, 1))])).mean

    def save(self):
        return self.count

    def restore(self, saved):
        self.count = saved
"""


class Interrupt(vmc.Callback):
    """Fails at the n-th step that it sees, as a kill would: without a last checkpoint."""

    def __init__(self, n_steps):
        self.n_steps = n_steps

    def before_step(self, run):
        self.n_steps -= 1
        if self.n_steps < 0:
            raise KeyboardInterrupt


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.slow
def test_a_callback_keeps_its_state_and_stops_all_ranks(tmp_path):
    (tmp_path / "c.py").write_text(COUNTER)
    config = small_run(tmp_path / "out", callbacks="c.py:Counter", epoch_steps=5)
    config["sampler"] |= {"reuse_ess": 0.95}
    path = write_config(tmp_path / "c.toml", config)
    alone = vmc.solve(path, overrides=[f"output={tmp_path}/alone"])
    with pytest.raises(KeyboardInterrupt):
        vmc.solve(path, callbacks=[Interrupt(9)])
    assert "Resuming from step 8" in succeed("-m", "vmc.run", path, ranks=3).stdout
    metrics, result = metrics_of(tmp_path / "out"), result_of(tmp_path / "out")
    assert metrics["count"].tolist() == list(range(1, 11))
    assert np.flatnonzero(np.isfinite(metrics["zz"])).tolist() == [4, 9]
    assert (result["status"], result["stopped_by"]) == ("finished", "callback")
    assert result["energy"]["mean"] == pytest.approx(alone.energy.mean, abs=1e-8)
    assert 0 < metrics["reused"].mean() < 1
    assert vmc.solve(path).steps == 10


@pytest.mark.mpi
@pytest.mark.one_mpi
@pytest.mark.slow
def test_an_early_stop_falls_on_one_step_and_finishes_from_the_best(tmp_path):
    class Keep(vmc.Callback, list):
        def after_step(self, run, metrics):
            self.append(run.parameters)

    config = small_run(tmp_path / "one", steps=400, checkpoint_every=30)
    config["model"] |= {"init_scale": 0.1}
    config["stop"] = {"rule": "window_median", "window": 15, "finish_from": "best"}
    path, kept = write_config(tmp_path / "c.toml", config), Keep()
    result, energies = vmc.solve(path, callbacks=[kept]), metrics_of(tmp_path / "one")["energy"]
    assert 30 < result.steps < 400
    assert np.median(energies[-15:]) >= np.median(energies[-30:-15])
    best = 19 + np.convolve(energies, np.ones(20), "valid").argmin()
    assert_close(vmc.load(tmp_path / "one").parameters, kept[best], 0)
    exported = np.load(tmp_path / "one" / "parameters.npz")["psi/params/Dense/kernel"]
    assert_close(exported, kept[best]["Dense"]["kernel"], 0)
    start = entry.check(
        {"system": config["system"], "run": {"init_from": tmp_path / "one" / "parameters.npz"}}
    )
    assert "Starting from the parameters" in start

    with pytest.raises(KeyboardInterrupt):
        vmc.solve(path, overrides=[f"output={tmp_path}/three"], callbacks=[Interrupt(30)])
    succeed("-m", "vmc.run", path, "--set", f"output={tmp_path}/three", ranks=3)
    three = result_of(tmp_path / "three")
    assert (three["steps"], three["stopped_by"]) == (result.steps, "window_median")
    assert three["energy"]["mean"] == pytest.approx(result.energy.mean, abs=1e-7)


@given(st.lists(st.floats(0.1, 10), min_size=1, max_size=12, unique=True))
def test_no_rule_stops_a_falling_loss(values):
    values = sorted(values, reverse=True)
    for rule in (
        stopping.window_median(3),
        stopping.threshold(0.1, 1),
        stopping.progress_quotient(1),
    ):
        assert not rule(values, values[-1])


def test_the_rules_by_hand():
    assert stopping.threshold(2.5, 3)([9, 2, 7, 1], 1)
    # The rise is 100 (1.1 / 1 - 1) = 10, and the progress 1000 (1.02 / 1 - 1) = 20.
    assert [stopping.progress_quotient(limit)([1, 1, 1, 1, 1.1], 1) for limit in (0.49, 0.51)] == [
        True,
        False,
    ]


def test_reweighting_and_step_control_against_the_exact_sum(tmp_path):
    model = {"kind": "rbm", "alpha": 1, "init_scale": 0.2}
    sampler = {"n_samples": 2**16, "n_chains": 1024, "reuse_ess": 0.5}
    plan = entry.prepare({"system": ISING, "model": model, "sampler": sampler, "output": tmp_path})
    loop, comm = plan.algorithm, plan.algorithm.chains.comm
    chains = loop.init(plan.psi).chains
    step = jax.tree.map(lambda p: 0.3 * p[::-1], plan.psi.params)
    moved = plan.psi.replace(params=jax.tree.map(np.add, plan.psi.params, step))
    after, batch = loop.chains.sample(moved, chains, 0, 0)
    assert after.kept.was_reused.all()
    assert after.kept.share[0] < 0.9
    values = loop.local_values(moved, batch)
    (found,) = loop.chains.real_statistics(values, batch.weights)
    exact = vmc.VariationalState(vmc.ExactSum(vmc.SpinSpace(6)), plan.psi.ansatz.model)
    exact.parameters = moved.params
    energy, gradient = exact.expect_and_grad(plan.system.hamiltonian)
    assert found.mean == pytest.approx(energy.mean, abs=4 * found.error)
    assert_close(covariance_force(moved, batch, values, comm).gradient, gradient, 0.03)

    cut = jax.jit(lambda step: trusted_fraction(moved, step, batch, 0.5, comm))
    assert cut(jax.tree.map(lambda d: d / 10, step)) == 1
    fraction, before = cut(jax.tree.map(lambda d: 100 * d, step)), exact.to_array()
    exact.parameters = jax.tree.map(lambda p, d: p + 100 * fraction * d, moved.params, step)
    assert 0.46 < 1 / np.sum(exact.to_array() ** 4 / before**2) < 0.56


@pytest.mark.slow
def test_a_member_without_weight_stays_where_it_is(tmp_path):
    optimizer = {"kind": "sgd", "member_weights": [1, 0]}
    config = {"system": ISING | {"n_states": 2}, "model": {"alpha": 1}, "optimizer": optimizer}
    plan = entry.prepare(config | {"sampler": {"n_samples": 16}, "output": tmp_path})
    after = plan.algorithm.advance(plan.algorithm.init(plan.psi), {"learning_rate": 0.1}).state.psi
    moved = [(flat(after.state(k).params) != flat(plan.psi.state(k).params)).any() for k in (0, 1)]
    assert moved == [True, False]


@pytest.mark.slow
def test_stages_resume_to_the_same_result(tmp_path):
    config = small_run(tmp_path / "out")
    config["stages"] = [
        {"fit": {"data": "exact"}, "run": {"steps": 3}},
        {"optimizer": {"kind": "adam"}, "sampler": {"n_samples": 34}, "run": {"steps": 6}},
        {"run": {"steps": 2}},
    ]
    whole = vmc.solve(config | {"output": tmp_path / "whole"})
    with pytest.raises(KeyboardInterrupt):
        vmc.solve(config, callbacks=[Interrupt(8)])
    assert vmc.solve(config).energy == whole.energy
    metrics = metrics_of(tmp_path / "out")
    assert metrics["step"].tolist() == list(range(1, 12))
    assert metrics["part"].tolist() == [1] * 3 + [2] * 6 + [3] * 2
    assert_close(
        vmc.load(tmp_path / "out").parameters,
        vmc.load(tmp_path / "whole" / "stages" / "0003").parameters,
        0,
    )
    config["stages"][1]["run"]["steps"] = 7
    assert vmc.solve(config).steps == 11


@pytest.mark.slow
def test_a_scan_follows_the_exact_energies_and_resumes(tmp_path):
    config = {
        "system": ISING | {"h": None},
        "run": {"steps": 60, "checkpoint_every": 20},
        "scan": {"key": "system.h", "values": [1.3, 0.8]},
        "output": tmp_path / "out",
    }
    whole = vmc.solve(config)
    for point in whole.scan:
        exact = np.linalg.eigvalsh(dense_pauli(6, ising_terms(6, point["value"])))[0]
        assert point["energy"]["mean"] == pytest.approx(exact, rel=1e-3)
    assert metrics_of(tmp_path / "out")["energy"][60] == pytest.approx(exact, rel=0.08)
    second = tmp_path / "out" / "scan" / "0002"
    (second / "checkpoints" / "step-00000060.h5").unlink()
    assert vmc.solve(config).scan == whole.scan
    assert main(["report", str(tmp_path / "out")]) == 0
    assert "<figcaption>Scan" in (tmp_path / "out" / "report.html").read_text()
    shutil.rmtree(second)
    with pytest.raises(vmc.InputError, match="scan is gone from the config"):
        vmc.solve(config | {"scan": None, "system": ISING})


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"stop": {"rule": "threshold"}}, "needs `below`"),
        ({"stop": {"rule": "pq", "metric": "energy"}}, "must be a validation loss or a variance"),
        ({"stop": {"rule": "window_median", "metric": "varience"}}, "Did you mean 'variance'"),
        ({"scan": {"key": "system.hh", "values": [1]}}, "system.hh is not a known key"),
        ({"scan": {"grid": {"system.lattice.size": [4, 6]}, "warm_start": True}}, "as many sites"),
        ({"stages": [{"fit": {"data": "exact"}}, {"fit": {"data": "none.h5"}}]}, "cannot be read"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, tables, message):
    with pytest.raises(vmc.InputError, match=message):
        vmc.solve({"system": ISING, "output": tmp_path / "out"} | tables)
    assert not (tmp_path / "out").exists()
