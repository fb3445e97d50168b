"""Whole runs in one process."""

import dataclasses
import logging

import jax
import netket as nk
import numpy as np
import pytest

import vmc
from launch import ROOT, metrics_of, result_of, succeed
from oracles import assert_close, dense_pauli, ising_terms, natural_gradient
from vmc.algorithms import schedules
from vmc.algorithms.driver import Budget, Observer, train
from vmc.job import entry

RING = {"kind": "chain", "size": [6]}
ISING = {"kind": "ising", "lattice": RING, "h": 1.0}
ISING_ENERGY = -2 / np.sin(np.pi / 12)


def solve(folder, system=ISING, **tables):
    return vmc.solve({"output": folder, "system": system} | tables)


def plan_of(folder, **tables):
    return entry.prepare({"output": folder, "system": ISING} | tables)


def test_a_run_finds_the_ground_state_and_writes_its_files(tmp_path, capsys):
    result = solve(tmp_path / "a", run={"steps": 150})
    assert abs(result.energy.mean / ISING_ENERGY - 1) < 1e-4
    assert result.warnings == []

    stored, metrics = result_of(tmp_path / "a"), metrics_of(tmp_path / "a")
    assert stored["energy"] == dataclasses.asdict(result.energy) == stored["members"][0]["energy"]
    expected = {
        "format": 1,
        "status": "finished",
        "steps": 150,
        "n_ranks": 1,
        "collectives": "none",
    }
    assert stored.items() >= expected.items()
    np.testing.assert_array_equal(metrics["step"], np.arange(1, 151))
    for name in ("energy_error", "energy_variance", "acceptance", "gradient_norm", "step_seconds"):
        assert (metrics[name] > 0).all()
    assert metrics["wall_seconds"][-1] >= metrics["step_seconds"].sum()
    printed = capsys.readouterr().out
    assert "step 150/150" in printed
    assert "\x1b" not in printed
    assert f"Energy: {result.energy}" in (tmp_path / "a" / "run.log").read_text()

    again = vmc.solve(tmp_path / "a" / "config.toml", overrides=[f"output={tmp_path / 'b'}"])
    assert again.energy == result.energy


@pytest.mark.parametrize(
    ("tables", "tolerance"),
    [
        ({"optimizer": {"kind": "adam"}}, 1e-2),
        ({"optimizer": {"kind": "sgd", "momentum": 0.5}}, 1e-2),
        ({"model": {"kind": "jastrow"}}, 2e-3),
        ({"model": {"dtype": "complex", "alpha": 1}, "sampler": {"kind": "exact"}}, 1e-4),
    ],
)
@pytest.mark.slow
def test_other_parts_converge_too(tmp_path, tables, tolerance):
    energy = solve(tmp_path, run={"steps": 300}, **tables).energy
    assert -4 * energy.error <= energy.mean - ISING_ENERGY < tolerance * -ISING_ENERGY


@pytest.mark.slow
def test_a_python_system_with_a_python_model(tmp_path):
    settings = [f"output={tmp_path}", "system.args.length=4", "run.steps=150", "model.args.width=8"]
    result = vmc.solve(ROOT / "drivers" / "spin_one_chain.toml", overrides=settings)
    assert result.kernels == "general"
    assert result.energy.mean == pytest.approx(-6, rel=2e-3)


@pytest.mark.slow
def test_without_a_sector_a_python_system_finds_the_lowest_of_all(tmp_path):
    source = (
        "import netket as nk\n"
        "def build():\n"
        "    hilbert = nk.hilbert.Spin(0.5, 6)\n"
        "    field = sum(nk.operator.spin.sigmaz(hilbert, i) for i in range(6))\n"
        "    return nk.operator.Heisenberg(hilbert, nk.graph.Chain(6)) + 2.5 * field\n"
    )
    (tmp_path / "h.py").write_text(source)
    system = {"kind": "python", "factory": f"{tmp_path}/h.py:build"}
    exec(source, scope := {})
    exact = nk.exact.lanczos_ed(scope["build"]())[0]
    assert solve(tmp_path / "out", system, run={"steps": 300}).energy.mean == pytest.approx(
        exact, rel=2e-3
    )


def test_the_loop_applies_the_natural_gradient(tmp_path):
    optimizer = {"learning_rate": 0.05, "diag_shift": 0.01, "qgt": "sample_space"}
    plan = plan_of(
        tmp_path,
        optimizer=optimizer,
        model={"init_scale": 0.1, "symmetry": "none"},
        sampler={"kind": "exact"},
    )
    after = train(plan.algorithm, plan.algorithm.init(plan.psi), Budget(1)).psi.params
    x, model, before = plan.system.space.all_states(), plan.psi.ansatz.model, plan.psi.params
    psi = np.exp(model.apply({"params": before}, x))
    e_loc = dense_pauli(6, ising_terms(6, 1.0)) @ psi / psi
    _, step = natural_gradient(model, before, x, psi**2 / (psi @ psi), e_loc, 0.01)
    assert_close(jax.tree.map(np.subtract, before, after), 0.05 * step)


def test_nothing_compiles_after_the_first_step(tmp_path, caplog):
    plan = plan_of(tmp_path, run={"kernels": "general"})

    class Watch(Observer):
        def after_step(self, state, metrics):
            if state.step == 1:
                assert "Compiling" in caplog.text
                caplog.clear()

    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        assert train(plan.algorithm, plan.algorithm.init(plan.psi), Budget(6), [Watch()]).step == 6
    assert "Compiling" not in caplog.text


def test_no_array_is_kept_from_step_to_step(tmp_path):
    plan, counts = plan_of(tmp_path, sampler={"n_samples": 16}), []

    class Count(Observer):
        def after_step(self, state, metrics):
            if state.step % 250 == 0:
                counts.append(sum(array.nbytes for array in jax.live_arrays()))

    train(plan.algorithm, plan.algorithm.init(plan.psi), Budget(1000), [Count()])
    assert counts[-1] <= counts[0]


@pytest.mark.parametrize("qgt", ["dense", "sample_space"])
def test_a_singular_matrix_gives_a_finite_step_and_a_log_line(tmp_path, qgt):
    optimizer = {"diag_shift": 0, "qgt": qgt}
    result = solve(tmp_path, optimizer=optimizer, sampler={"n_samples": 64}, run={"steps": 3})
    assert np.isfinite(result.energy.mean)
    assert "Cholesky gave way" in (tmp_path / "run.log").read_text()


@pytest.mark.slow
def test_frozen_chains_get_a_warning_and_an_eigenstate_does_not(tmp_path):
    reckless = {"kind": "sgd", "learning_rate": 0}
    frozen = solve(tmp_path / "a", model={"init_scale": 3.0}, optimizer=reckless, run={"steps": 1})
    assert "frozen" in frozen.warnings[0]
    polarised = {"kind": "heisenberg", "lattice": RING, "total_sz": 3}
    result = solve(tmp_path / "b", polarised, run={"steps": 1})
    assert (result.energy.mean, result.warnings) == (pytest.approx(6), [])


def test_the_clock_paces_a_run_without_steps(tmp_path):
    solve(tmp_path, run={"max_minutes": 0.001})
    seconds = metrics_of(tmp_path)["wall_seconds"]
    assert (seconds[:-1] < 0.06).all()
    assert seconds[-1] >= 0.06


def test_fresh_moves_an_earlier_run_aside(tmp_path):
    config = {"output": tmp_path / "out", "system": ISING, "run": {"steps": 1}}
    vmc.solve(config)
    first = (tmp_path / "out" / "result.json").read_bytes()
    with pytest.raises(vmc.InputError, match=r"seed.*--fresh"):
        vmc.solve(config | {"seed": 1})
    vmc.solve(config | {"seed": 1}, fresh=True)
    assert (tmp_path / "out.old-1" / "result.json").read_bytes() == first
    assert (tmp_path / "out" / "result.json").read_bytes() != first


def test_schedules():
    def at(schedule, step, fraction):
        return schedule(schedules.Progress(step, fraction))

    assert at(schedules.ramp("cosine", 3, 1), 0, 1 / 3) == pytest.approx(2.5)
    assert at(schedules.ramp("linear", 3, 1, steps=8), 2, 0.9) == pytest.approx(2.5)
    assert at(schedules.ramp("linear", 3, 1, steps=8), 20, 0.1) == pytest.approx(1)
    assert at(schedules.ramp("exponential", 1, 0.01), 0, 0.5) == pytest.approx(0.1)
    assert at(schedules.inverse_time(3, 10), 20, 0.5) == pytest.approx(1)


def test_a_run_leaves_the_garbage_collector_as_it_was():
    program = (
        "import gc, vmc\n"
        "before = gc.get_threshold()\n"
        "try: vmc.solve({})\n"
        "except vmc.InputError: print(gc.get_threshold() == before)\n"
    )
    assert succeed("-c", program).stdout.strip() == "True"
