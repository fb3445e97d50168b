"""Check the launcher, the MPI library, devices and threads, and time an allreduce."""

from __future__ import annotations

import argparse
import os
import platform
import shutil
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from typing import TYPE_CHECKING

from vmc import __version__
from vmc.parallel import library
from vmc.parallel.launcher import detect_launch
from vmc.parallel.resources import claim_resources, usable_cores

if TYPE_CHECKING:
    from vmc.parallel.communicator import Communicator

_PROBLEM, _WARNING = "Problem: ", "Warning: "
_MESSAGES = {"8 B": 1, "8 MiB": 2**20}
_REPEATS = 9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare no arguments."""


def execute(options: argparse.Namespace) -> int:
    """Print the findings. Return 1 if one of them would spoil a run."""
    from vmc.job.entry import start

    comm, n_problems = start(), 0
    with comm.world.aborting():
        for check in (_software, _launcher, _devices, _allreduce):
            for line in check(comm):
                n_problems += line.startswith(_PROBLEM)
                if comm.world.is_root:
                    print(line, flush=True)
    if comm.world.is_root:
        print(f"Problems found: {n_problems}." if n_problems else "No problem found.")
    return int(n_problems > 0)


def _software(comm: Communicator) -> Iterator[str]:
    versions = f"vmc {__version__}, jax {version('jax')}, Python {platform.python_version()}"
    first, *others = comm.world.gather(versions)
    yield first
    for other in sorted(set(others) - {first}):
        yield f"{_PROBLEM}rank {others.index(other) + 1} has {other}. Install alike on all hosts."


def _launcher(comm: Communicator) -> Iterator[str]:
    launch, name = detect_launch(), library.library_name()
    yield f"Launcher: {f'{launch.name}, {comm.size} ranks' if launch else 'none, one process'}"
    yield f"MPI library: {name or 'none, so runs are limited to one process'}"
    if name is None or comm.size > 1:
        return
    mpirun = shutil.which("mpirun")
    theirs = library.launcher_family(mpirun) if mpirun else None
    yield f"mpirun: {f'{mpirun}, of {theirs}' if theirs else mpirun or 'not on the path'}"
    if theirs and library.family(name) not in (None, theirs):
        yield (
            f"{_WARNING}that mpirun cannot start ranks of {name}. Activate the environment, or "
            "load the MPI module, that vmc was installed with."
        )
    yield "To check several ranks, start this command as you would start a run."


def _devices(comm: Communicator) -> Iterator[str]:
    import jax

    shares, device = claim_resources(), jax.local_devices()[0]
    threads = os.environ["OMP_NUM_THREADS"]
    found = comm.world.gather((device.platform, device.device_kind, threads, usable_cores()))
    cores: dict[str, set[int]] = {}
    for rank, (share, (backend, kind, n, reported)) in enumerate(zip(shares, found, strict=True)):
        cores.setdefault(share.host, set()).update(reported)
        place = "cpu" if backend == "cpu" else f"gpu {share.gpu} ({kind})"
        yield f"Rank {rank}: host {share.host}, device {place}, threads {n}, cores {len(reported)}"
        if backend == "cpu" and share.gpu is not None:
            yield f"{_WARNING}rank {rank} sees a GPU that JAX does not use. Unset JAX_PLATFORMS."
        elif share.ranks_on_gpu > 1:
            yield f"{_WARNING}rank {rank} shares its GPU. Start one rank for each GPU."
    for host, n_ranks in Counter(share.host for share in shares).items():
        if n_ranks > len(cores[host]):
            yield f"{_WARNING}{host} has {n_ranks} ranks on {len(cores[host])} cores. Start fewer."


def _allreduce(comm: Communicator) -> Iterator[str]:
    import jax
    import numpy as np

    yield f"Collectives: {comm.name}"
    if comm.name == "mpi4py":
        yield f"{_WARNING}mpi4jax is faster. `make install` builds it."
    if comm.size > 1 and jax.default_backend() != "cpu":
        is_direct = os.environ.get("MPI4JAX_USE_CUDA_MPI", "").lower() in ("1", "true", "on")
        yield f"CUDA-aware MPI: {'in use' if is_direct else 'not in use; see docs/gpus.md'}"
    total = jax.jit(comm.sum)
    for label, length in _MESSAGES.items():
        message, seconds = jax.device_put(np.arange(length) + float(comm.rank)), []
        for _ in range(_REPEATS):
            started = time.perf_counter()
            result = total(message).block_until_ready()
            seconds.append(time.perf_counter() - started)
        expected = comm.size * (np.arange(length) + (comm.size - 1) / 2)
        slowest, is_wrong = comm.world.largest(
            statistics.median(seconds), not np.array_equal(result, expected)
        )
        yield f"Allreduce of {label}: {1e3 * slowest:.3f} ms"
        if is_wrong:
            yield f"{_PROBLEM}that sum was wrong. Build mpi4jax anew, against this MPI library."
