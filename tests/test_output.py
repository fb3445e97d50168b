"""The files of a run, its lock, and batch scripts."""

import os
import shlex
import shutil
import struct
import subprocess
from contextlib import closing

import h5py
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import vmc
from launch import ROOT, metrics_of
from vmc.cli import batch_scripts, submit
from vmc.cli import main as cli
from vmc.io import files
from vmc.io.trees import filled_from, named_arrays
from vmc.job.output import lock
from vmc.job.output.metrics import MetricsFile
from vmc.job.output.tensorboard import EventFile, scalars
from vmc.parallel.interrupts import parse_walltime

CONFIG = '[system]\nkind = "ising"\nh = 1\nlattice = { kind = "chain", size = [4] }\n'


def write_rows(folder, last_step, rows, said):
    with closing(
        MetricsFile(folder / "metrics.h5", last_step, {"n_ranks": 2}, said.append)
    ) as file:
        for row in rows:
            file.append(row)


def test_metrics_are_cut_back_and_take_new_keys_and_shapes(tmp_path):
    said = []
    write_rows(tmp_path, 0, [{"step": n, "a": n / 2, "v": np.ones(2)} for n in (1, 2, 3)], said)
    write_rows(tmp_path, 2, [{"step": 3, "v": np.ones(3)}, {"step": 4, "b": 1j}], said)
    found = metrics_of(tmp_path)
    np.testing.assert_array_equal(found["step"], [1, 2, 3, 4])
    np.testing.assert_array_equal(found["a"], [0.5, 1, np.nan, np.nan])
    np.testing.assert_array_equal(found["b"], [np.nan, np.nan, np.nan, 1j])
    np.testing.assert_array_equal(found["v"][:, 2], [np.nan, np.nan, 1, np.nan])
    np.testing.assert_array_equal(found["v_until_row_2"][:2], np.ones((2, 2)))
    with h5py.File(tmp_path / "metrics.h5") as file:
        assert dict(file.attrs) == {"format": 1, "n_ranks": 2}
    assert said == []


def test_damaged_metrics_are_kept_and_do_not_end_the_run(tmp_path):
    (tmp_path / "metrics.h5").write_bytes(b"rubble")
    write_rows(tmp_path, 5, [{"step": 6}], said := [])
    assert "only 0 of the 5 steps" in said[0]
    assert metrics_of(tmp_path)["step"].tolist() == [6]
    assert (tmp_path / "metrics.h5.damaged-1").read_bytes() == b"rubble"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.h5").write_text("old")
    files.partial_path(path).symlink_to("/dev/full")
    with pytest.raises(vmc.OutputError, match=r"a\.h5: No space left"):
        files.write_atomically(path, b"new")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_tensorboard_gets_global_member_and_pair_scalars(tmp_path):
    row = {
        "step": 5,
        "energy": -1.5,
        "gap": np.array([1, 2]),
        "overlap": np.arange(9).reshape(3, 3),
    }
    with closing(EventFile(tmp_path, 4)) as file:
        file.append(row)
    (path,) = tmp_path.glob("events.out.tfevents.*")
    data, events = path.read_bytes(), []
    while data:
        (length,) = struct.unpack_from("<Q", data)
        events.append(Event.FromString(data[12 : 12 + length]))
        data = data[16 + length :]
    assert (events[1].step, events[1].HasField("session_log"), events[2].step) == (5, True, 5)
    assert {value.tag: value.simple_value for value in events[2].summary.value} == {
        **{"energy": -1.5, "gap/0": 1, "gap/1": 2},
        **{"overlap/0-1": 1, "overlap/0-2": 2, "overlap/1-2": 5},
    }
    assert len(dict(scalars("e", np.arange(100)))) == 100
    assert dict(scalars("e", np.arange(101))) == {"e/mean": 50, "e/std": np.arange(101).std()}
    assert dict(scalars("s", 2 - np.eye(101))) == {"s/mean": 2, "s/std": 0}


def test_any_pytree_survives_as_named_arrays():
    tree = {"a/b": np.ones(2), "a": {"b": np.zeros(3), "": 3, ".": (0.5, None)}}
    arrays = named_arrays(tree, "top")
    assert len(arrays) == 4
    np.testing.assert_equal(filled_from(arrays, tree, "top")["a"][""], 3)
    with pytest.raises(vmc.InputError, match="top/a%2Fb is stored, but has no place"):
        filled_from(arrays, {"a": tree["a"]}, "top")
    with pytest.raises(vmc.InputError, match="is stored as complex128"):
        filled_from({"x": np.ones(2, complex)}, np.ones(2), "x")


def test_a_lease_keeps_a_second_job_out_until_its_owner_falls_silent(tmp_path, monkeypatch):
    for name, seconds in {"_BEAT": 0.1, "_LEASE": 1.0, "_DYING": 0.1}.items():
        monkeypatch.setattr(lock, f"{name}_SECONDS", seconds)
    with lock.locked(tmp_path):
        with (
            pytest.raises(vmc.InputError, match=f"another job.*{os.getpid()}"),
            lock.locked(tmp_path),
        ):
            pass
        # A copy of a running job's folder names a live process, which does not touch that copy.
        copy = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-copy"))
        with lock.locked(copy):
            assert (copy / lock.NAME).read_text() != (tmp_path / lock.NAME).read_text()
    assert not (tmp_path / lock.NAME).exists()


def test_wall_times():
    assert [parse_walltime(text) for text in ("00:00:01", "48:30:00", "1-2:3:4")] == [
        1,
        174600,
        93784,
    ]
    for text in ("10:00", "90", "00:00:00", "1:60:00", "-1:00:00", ""):
        with pytest.raises(vmc.InputError, match="HH:MM:SS"):
            parse_walltime(text)


@pytest.mark.parametrize(
    ("scheduler", "launcher", "again"),
    [("slurm", "srun", "scontrol"), ("pbs", "mpiexec", "qsub")],
)
@pytest.mark.parametrize("status", [0, 3, 75])
def test_a_script_keeps_text_as_text_and_requeues_on_75(
    tmp_path, monkeypatch, scheduler, launcher, again, status
):
    home = tmp_path / "it's $(touch made) here"
    home.mkdir()
    monkeypatch.chdir(home)
    (config := home / "a `b`;\n#SBATCH c.toml").write_text(CONFIG)
    setting = 'output=$HOME/"x y"'
    arguments = [config.name, "--set", setting, "--scheduler", scheduler, "--script", "job"]
    monkeypatch.setattr(submit, "_mpiexec", lambda: f"{tmp_path}/mpiexec")
    assert cli.main(["submit", *arguments]) == 0

    # Stand-ins for the scheduler's programs, which note how they were called.
    for name, code in ((launcher, status), (again, 0)):
        notes = shlex.quote(f"{tmp_path}/{name}.called")
        (tmp_path / name).write_text(f"#!/bin/sh\nprintf '%s\\0' \"$@\" >{notes}\nexit {code}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "nodes").write_text("a\nb\n")
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "PBS_NODEFILE": f"{tmp_path}/nodes"}
    assert subprocess.run(["bash", home / "job"], cwd=tmp_path, env=env).returncode == status
    called = (tmp_path / f"{launcher}.called").read_text().split("\0")
    assert called[called.index("vmc.run") + 1 :][:2] == [str(config), f"--set={setting}"]
    last_call = (
        (tmp_path / f"{again}.called").read_text() if any(tmp_path.glob(f"{again}.c*")) else ""
    )
    assert last_call.startswith(("requeue", "-v")) == (status == 75)
    assert not list(tmp_path.rglob("made"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--account", "a\nb"], "only letters"),
        (["--nodes", "0"], "from 1 to"),
        (["--walltime", "1:30"], "HH:MM:SS"),
        (["--set", "run.step=1"], "Did you mean 'steps'"),
        (["--script", "c.toml"], "exists, and differs"),
    ],
)
def test_submit_refuses_bad_input(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (config := tmp_path / "c.toml").write_text(CONFIG)
    assert cli.main(["submit", "c.toml", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert (list(tmp_path.iterdir()), config.read_text()) == ([config], CONFIG)


@pytest.mark.parametrize(("name", "ranks"), [("cpu.slurm", 32), ("gpu.slurm", 4), ("cpu.pbs", 32)])
def test_the_drivers_are_what_submit_writes(name, ranks):
    device, scheduler = name.split(".")
    command = ["python", "-m", "vmc.run", "drivers/heisenberg_4x4.toml"]
    if device == "gpu":
        command.append("--set=run.device=gpu")
    job = batch_scripts.BatchJob("heisenberg_4x4", command, 3600, 2, ranks, gpus=device == "gpu")
    assert (ROOT / "drivers" / name).read_text() == batch_scripts.SCHEDULERS[scheduler](job)
