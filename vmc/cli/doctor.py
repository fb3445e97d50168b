"""Check the launcher, the MPI library, devices and threads, and time the collectives."""

from __future__ import annotations

import argparse
import os
import platform
import shutil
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
_MESSAGES = {"8 B": 8, "8 MiB": 2**23}
_REPEATS = 9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare no arguments."""


def execute(options: argparse.Namespace) -> int:
    """Print the findings. Return 1 if one of them would spoil a run."""
    from vmc.job.entry import start

    comm, n_problems = start(), 0
    with comm.world.aborting():
        for check in (_software, _launcher, _devices, _collectives):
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


def _collectives(comm: Communicator) -> Iterator[str]:
    from vmc.parallel import device_buffers

    yield f"{_WARNING * (comm.name == 'mpi4py')}Collectives: {comm.name}, {comm.transport.remark}"
    if not device_buffers.are_in_use():
        yield from _timings(comm, "")
        return
    for is_direct, way in ((False, ", through the host"), (True, ", from GPU to GPU")):
        device_buffers.use(is_direct)
        yield from _timings(comm, way)


def _timings(comm: Communicator, way: str) -> Iterator[str]:
    from vmc.parallel.trials import COLLECTIVES, tried

    for name in COLLECTIVES:
        cells, is_any_wrong = [], False
        for label, n_bytes in _MESSAGES.items():
            seconds, is_right = tried(comm.transport, name, comm.rank, comm.size, n_bytes, _REPEATS)
            slowest, is_wrong = comm.world.largest(seconds, not is_right)
            cells.append(f"{1e3 * slowest:.3f} ms for {label}")
            is_any_wrong |= bool(is_wrong)
        yield f"{name.capitalize()}{way}: {', '.join(cells)}"
        if is_any_wrong:
            yield f"{_PROBLEM}that result was wrong. Build mpi4jax anew, against this MPI library."
