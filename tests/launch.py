"""Starts real processes and real ranks."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import tomli_w

PROGRAMS = Path(__file__).parent / "programs"
ROOT = Path(__file__).parent.parent
OPEN_MPI_CONSENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


def mpirun():
    found = shutil.which("mpirun", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    assert found, "no mpirun: run `make install`"
    return found


def command(*arguments, ranks=1, executable=sys.executable):
    launcher = [mpirun(), "-n", str(ranks)] if ranks > 1 else []
    return [*launcher, str(executable), *map(str, arguments)]


def environment(**extra):
    return os.environ | OPEN_MPI_CONSENT | {"PYTHONPATH": f"{ROOT / 'tests'}:{ROOT}"} | extra


def python(*arguments, ranks=1, cwd=None, env=None, timeout=400, executable=sys.executable):
    """Run to the end. A job that hangs is ended, with all its ranks, and fails the test."""
    with subprocess.Popen(
        command(*arguments, ranks=ranks, executable=executable),
        cwd=cwd,
        env=environment(**(env or {})),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGTERM)
            raise
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def succeed(*arguments, **options):
    done = python(*arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def write_config(path, config):
    path.write_text(tomli_w.dumps(config))
    return path


def result_of(folder):
    def refuse(constant):
        raise AssertionError(f"result.json holds {constant}")

    return json.loads((folder / "result.json").read_text(), parse_constant=refuse)


def metrics_of(folder):
    with h5py.File(folder / "metrics.h5") as file:
        return {name: data[:] for name, data in file.items()}
