"""Checkpoints, resuming and recovery, in one process."""

import json
import shutil
import signal
import time

import h5py
import jax
import numpy as np
import pytest

import vmc
from kills import difference, small_run
from launch import last_checkpoint, metrics_of, result_of
from vmc.algorithms.driver import Budget, train
from vmc.io import checkpoint
from vmc.job import entry
from vmc.job.output.recorder import Recorder


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone") / "out"
    vmc.solve(small_run(folder, steps=20))
    return folder


@pytest.fixture
def copy(alone, tmp_path):
    """A finished run that has been moved."""
    return shutil.copytree(alone, tmp_path / "out")


def solve(folder, *settings, **options):
    return vmc.solve(small_run(folder, steps=20), overrides=settings, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stored(path):
    return checkpoint.decode(path.read_bytes())


def signal_at(patch, step, number):
    record = Recorder.after_step

    def after_step(self, state, metrics):
        record(self, state, metrics)
        if state.step == step:
            signal.raise_signal(number)

    patch.setattr(Recorder, "after_step", after_step)


def test_the_first_the_best_and_the_last_three_are_kept(alone):
    names = sorted(path.name for path in (alone / "checkpoints").iterdir())
    assert names == ["best.h5", *(f"step-{step:08d}.h5" for step in (0, 12, 16, 20))]
    metrics = metrics_of(alone)
    bound = metrics["energy"] + 2 * metrics["energy_error"]
    best = min(range(4, 21, 4), key=lambda step: bound[:step].mean())
    with h5py.File(alone / "checkpoints" / "best.h5") as file:
        assert (file.attrs["format"], file.attrs["step"]) == (1, best)
        assert file["chains/walkers"].shape == (17, 8)


@pytest.mark.parametrize(("optimizer", "number"), [("sr", signal.SIGTERM), ("adam", signal.SIGINT)])
def test_a_signal_stops_the_run_and_it_goes_on_bit_for_bit(
    tmp_path, monkeypatch, optimizer, number
):
    handler, config = signal.getsignal(number), small_run(tmp_path / "out", optimizer)
    vmc.solve(small_run(tmp_path / "alone", optimizer))
    signal_at(monkeypatch, 7, number)
    with pytest.raises(vmc.StoppedError, match=f"{number.name} at step 7"):
        vmc.solve(config)
    assert signal.getsignal(number) is handler
    # All else comes from the stored config.
    vmc.solve({key: config[key] for key in ("output", "system")})
    assert difference(tmp_path / "out", tmp_path / "alone") == 0


def test_a_finished_run_is_left_as_it_is(copy):
    before = contents(copy)
    result = solve(copy)
    assert json.loads(result.to_json()) == result_of(copy)
    assert {path for path, data in contents(copy).items() if data != before[path]} == {
        copy / "run.log"
    }


def test_a_damaged_checkpoint_gives_way_to_the_one_before(copy, alone, capsys):
    newest, second = (copy / "checkpoints" / f"step-{step:08d}.h5" for step in (20, 16))
    data = bytearray(newest.read_bytes())
    data[len(data) // 2] ^= 1
    newest.write_bytes(data)
    second.write_bytes(second.read_bytes()[:1000])
    (copy / "checkpoints" / "best.h5").unlink()
    solve(copy)
    assert capsys.readouterr().out.count("is damaged; falling back to step-00000012.h5") == 2
    assert difference(copy, alone) == 0
    assert newest.with_name(f"{newest.name}.damaged-1").read_bytes() == data


def test_without_a_whole_checkpoint_of_a_known_format_nothing_is_touched(copy, monkeypatch):
    def assert_refused(message):
        before = contents(copy)
        with pytest.raises(vmc.InputError, match=message):
            solve(copy)
        assert contents(copy) == before

    newest = copy / "checkpoints" / "step-00000020.h5"
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT", 2)
        newest.write_bytes(checkpoint.encode(stored(newest)))
    assert_refused("has format 2.*Upgrade")
    for path in newest.parent.iterdir():
        path.write_bytes(b"")
    assert_refused("no whole one")
    shutil.rmtree(newest.parent)
    assert_refused("no checkpoint to go on from")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("system.j=[1,0.5]", r"system.j is \[1.0, 0.5\], but was \[1.0\]"),
        ("system.lattice.periodic=false", "system.lattice.periodic"),
        ("system.total_sz=1", "system.total_sz is 1.0, but was not set"),
        ("model.alpha=2", "model.alpha"),
        ("model.kind=jastrow", "model.kind"),
        ("seed=1", "seed is 1, but was 0"),
    ],
)
def test_another_system_model_or_seed_is_refused(copy, setting, message):
    before = contents(copy)
    with pytest.raises(vmc.InputError, match=message):
        solve(copy, setting)
    assert contents(copy) == before


def test_files_may_move_but_not_change(tmp_path, capsys):
    model = (
        "from flax import linen as nn\nprint('from the model')\nclass build(nn.Module):\n"
        "    @nn.compact\n    def __call__(self, x): return nn.tanh(nn.Dense(2)(x)).sum(1)"
    )
    (tmp_path / "m.py").write_text(model)
    (edges := tmp_path / "a.txt").write_text("0 1 1\n1 2 1\n2 3 1\n")
    config = small_run(tmp_path / "out", "adam", steps=1)
    config["system"] |= {"lattice": {"kind": "edges", "file": edges}, "j": 2}
    config["model"] = {"factory": f"{tmp_path}/m.py:build", "symmetry": "none"}
    vmc.solve(config)
    assert "from the model" in (tmp_path / "out" / "run.log").read_text()

    config["system"]["lattice"]["file"] = edges = edges.rename(tmp_path / "b.txt")
    (tmp_path / "m.py").write_text(f"# A comment.\n{model}")
    assert "Resuming from step 1" in entry.check(config)
    (tmp_path / "m.py").write_text(model.replace("tanh", "gelu"))
    with pytest.raises(vmc.InputError, match=r"model\.factory gives other values"):
        entry.check(config)
    (tmp_path / "m.py").write_text(model)
    edges.write_text("0 1 1\n1 2 1\n2 3 1.001\n")
    with pytest.raises(vmc.InputError, match=r"system\.lattice\.file gives other values"):
        entry.check(config)
    del config["system"]["j"]
    with pytest.raises(vmc.InputError, match=r"system\.j is \[1.0\], but was \[2.0\]"):
        entry.check(config)


def test_more_steps_more_chains_and_another_optimiser(copy, alone, capsys):
    settings = ["run.steps=24", "sampler.n_chains=34", "optimizer={kind='adam'}"]
    assert solve(copy, *settings, "run.extra_metrics=['walkers', 'parameters']").steps == 24
    printed, metrics = capsys.readouterr().out, metrics_of(copy)
    assert "17 stored chains are copied to make 34, and thermalised" in printed
    assert "starts without its stored memory" in printed
    np.testing.assert_array_equal(metrics["step"], np.arange(1, 25))
    np.testing.assert_array_equal(metrics["energy"][:20], metrics_of(alone)["energy"])
    assert metrics["learning_rate"][20] < 0.01
    assert np.isnan(metrics["diag_shift"][20:]).all()
    assert (metrics["walkers"][20, :17] != metrics["walkers"][20, 17:]).any()
    leaves = jax.tree.leaves(vmc.load(alone).parameters)
    np.testing.assert_array_equal(metrics["parameters"][20], np.concatenate(leaves, axis=None))
    assert (copy / "result.json.old-1").read_bytes() == (alone / "result.json").read_bytes()


def test_load_and_evaluate_see_the_stored_state(copy, tmp_path):
    checkpoints = contents(copy / "checkpoints")
    energy = solve(copy, "measure.n_samples=20000", evaluate=True).energy
    assert contents(copy / "checkpoints") == checkpoints
    assert result_of(copy)["energy"]["mean"] == energy.mean

    import netket as nk

    spins = nk.hilbert.Spin(0.5, 8, total_sz=0)
    matrix = nk.operator.Heisenberg(spins, nk.graph.Chain(8), sign_rule=False).to_dense()
    psi = vmc.load(copy).to_array()
    assert abs(psi @ matrix @ psi - energy.mean) < 4 * energy.error < 0.1
    with pytest.raises(vmc.InputError, match="holds no checkpoint"):
        solve(tmp_path / "new", evaluate=True)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("setting", "reused"),
    [("system.j=1.5", True), ("run.reuse_walkers=false", False), ("system.total_sz=1", False)],
)
def test_init_from_takes_the_model_and_the_walkers_that_fit(alone, tmp_path, setting, reused):
    config = small_run(tmp_path, steps=1, init_from=alone)
    del config["model"]
    vmc.solve(config, overrides=[setting])
    first = stored(tmp_path / "checkpoints" / "step-00000000.h5").arrays
    source = stored(alone / "checkpoints" / "step-00000020.h5").arrays
    for name in filter(lambda name: name.startswith("psi/"), source):
        np.testing.assert_array_equal(first[name], source[name])
    assert np.array_equal(first["chains/walkers"], source["chains/walkers"]) == reused
    assert (first["chains/walkers"].sum(axis=1) == 2 * ("total_sz" in setting)).all()
    assert not first["preconditioner"].any()


def test_init_from_refuses_parameters_that_do_not_fit(alone, tmp_path):
    with pytest.raises(vmc.InputError, match=r"run\.init_from.*do not fit.*\[8\].*\[16\]"):
        solve(tmp_path / "new", f"run.init_from={alone}", "model.alpha=2")
    with pytest.raises(vmc.InputError, match=r"run\.init_from.*holds no checkpoint"):
        solve(tmp_path / "new", f"run.init_from={tmp_path}/missing")
    assert not (tmp_path / "new").exists()


def test_slurm_ends_a_job_and_minutes_count_over_all_jobs(tmp_path, monkeypatch):
    config = small_run(tmp_path, steps=None, max_minutes=10, checkpoint_minutes=1e-9)
    with monkeypatch.context() as patch:
        # The clock stands still, so that this end is always a moment away.
        patch.setattr(time, "time", lambda: 2e9 - 1e-3)
        patch.setenv("SLURM_JOB_END_TIME", "2000000000")
        with pytest.raises(vmc.StoppedError, match="the wall time at step 1,"):
            vmc.solve(config)
    spent = metrics_of(tmp_path)["wall_seconds"][0]
    timetable = entry.prepare(config).timetable
    # A hair less, or rounding would decide whether another step begins.
    spent += timetable.preparation + timetable.least_measuring - 1e-6
    assert vmc.solve(config, overrides=[f"run.max_minutes={spent / 60}"]).steps == 1
    steps = vmc.solve(config, overrides=[f"run.max_minutes={(spent + 1) / 60}"]).steps
    assert steps == last_checkpoint(tmp_path) > 1


def test_a_harmful_update_is_rolled_back(tmp_path):
    plan = entry.prepare(small_run(tmp_path))
    good = train(plan.algorithm, plan.algorithm.init(plan.psi), Budget(2))
    huge = jax.tree.map(lambda p: p * 1e308, good.psi.params)
    state = train(plan.algorithm, good.replace(psi=good.psi.replace(params=huge)), Budget(3))
    assert (state.step, state.recovery.n_retries) == (3, 2)
    jax.tree.map(
        np.testing.assert_array_equal, state.recovery.earlier_params, good.recovery.earlier_params
    )


def test_a_run_that_cannot_recover_leaves_a_dump_and_finite_checkpoints(tmp_path):
    with pytest.raises(vmc.DivergedError, match=r"diverged\.h5"):
        solve(tmp_path, "optimizer={kind='sgd',learning_rate=1e308}", "run.checkpoint_every=1")
    for path in (tmp_path / "checkpoints").iterdir():
        assert all(np.isfinite(values).all() for values in stored(path).arrays.values())
    dump = stored(tmp_path / "diverged.h5").arrays
    assert dump["failed/metrics/local_energies"].shape == (1, 17, 4)
    assert not all(np.isfinite(dump[name]).all() for name in dump if name.startswith("failed/"))
    assert not (tmp_path / "result.json").exists()
