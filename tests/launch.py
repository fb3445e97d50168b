"""Starts real processes and real ranks."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import psutil
import tomli_w

PROGRAMS = Path(__file__).parent / "programs"
ROOT = Path(__file__).parent.parent
OPEN_MPI_CONSENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
# There are more ranks than cores, so one that waits must not spin.
MPICH_YIELDS = {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1"}


# `make test-openmpi` names the folder of an mpi4jax that is built for the system's Open MPI.
OTHER_MPI4JAX = os.environ.get("VMC_TEST_OPENMPI")


def mpirun():
    if OTHER_MPI4JAX:
        return shutil.which("mpirun.openmpi")
    found = shutil.which("mpirun", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    assert found, "no mpirun: run `make install`"
    return found


def command(*arguments, ranks=1, executable=sys.executable):
    launcher = [mpirun(), "-n", str(ranks)] if ranks > 1 else []
    return [*launcher, str(executable), *map(str, arguments)]


def environment(**extra):
    paths = [str(ROOT / "tests"), str(ROOT), *filter(None, [OTHER_MPI4JAX])]
    library = {"MPI4PY_MPIABI": "openmpi", "MPI4PY_LIBMPI": "libmpi.so.40"} if OTHER_MPI4JAX else {}
    return (
        os.environ
        | OPEN_MPI_CONSENT
        | MPICH_YIELDS
        | library
        | {"PYTHONPATH": ":".join(paths)}
        | extra
    )


@contextmanager
def running(arguments, cwd=None, env=None):
    """Start a job. What is left of it after the block is killed, with all its ranks."""
    with subprocess.Popen(
        arguments,
        cwd=cwd,
        env=environment(**(env or {})),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


def finish(process, timeout=400):
    """Wait for the end. A job that hangs fails the test."""
    out, err = process.communicate(timeout=timeout)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def wait_for(condition, process, timeout=400):
    give_up = time.monotonic() + timeout
    while not condition():
        assert process.poll() is None, finish(process)
        assert time.monotonic() < give_up
        time.sleep(0.02)


def python(*arguments, ranks=1, cwd=None, env=None, timeout=400, executable=sys.executable):
    with running(command(*arguments, ranks=ranks, executable=executable), cwd, env) as process:
        return finish(process, timeout)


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


def last_checkpoint(folder):
    return max((int(path.stem[5:]) for path in folder.glob("checkpoints/step-*.h5")), default=-1)
