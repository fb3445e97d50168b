"""Each rank's share of its host: threads, GPU and memory. Chosen before JAX starts."""

import functools
import os
import resource
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from vmc.parallel import cards
from vmc.parallel.world import world

_THREAD_VARIABLES = ("PJRT_NPROC", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
# Libraries, stacks and arenas take this much address space beyond the memory that is in use.
_UNTOUCHED_BYTES, _UNTOUCHED_BYTES_PER_THREAD = 1500 * 2**20, 200 * 2**20


class Offer(NamedTuple):
    """What one rank can see."""

    host: str
    cores: list[int]
    gpus: list[str]
    memory: int
    address_space: int = sys.maxsize
    """The limit of this process alone, as `ulimit -v` sets it."""


class Share(NamedTuple):
    """What one rank takes."""

    host: str
    threads: int
    gpu: int | None
    """An index among the GPUs that this rank can see."""
    ranks_on_gpu: int
    memory: int


def divide(offers: Sequence[Offer]) -> list[Share]:
    """Split cores and GPUs among the ranks that see the same ones, so bindings are kept."""
    shares = []
    for rank, offered in enumerate(offers):
        neighbours = {r: offer for r, offer in enumerate(offers) if offer.host == offered.host}
        on_cores = sum(not set(offered.cores).isdisjoint(o.cores) for o in neighbours.values())
        taken = cards.taken([offer.gpus for offer in neighbours.values()])
        places = dict(zip(neighbours, taken, strict=True))
        names = {r: offers[r].gpus[place] for r, place in places.items() if place is not None}
        threads = max(1, len(offered.cores) // on_cores)
        untouched = _UNTOUCHED_BYTES + threads * _UNTOUCHED_BYTES_PER_THREAD
        ranks_on_gpu = [*names.values()].count(names.get(rank, ""))
        memory = min(offered.memory // len(neighbours), max(offered.address_space - untouched, 0))
        shares.append(Share(offered.host, threads, places[rank], ranks_on_gpu, memory))
    return shares


@functools.cache
def claim_resources() -> list[Share]:
    """Take this rank's threads and GPU, and return the shares of all ranks."""
    ranks = world()
    gpus = cards.visible(os.environ, cards.device_files())
    offered = Offer(socket.gethostname(), usable_cores(), gpus, _memory(), _address_space())
    shares = divide([Offer(*offer) for offer in ranks.gather(offered)])
    _apply(shares[ranks.rank])
    _own.append(shares[ranks.rank])
    return shares


_own: list[Share] = []


def own_share() -> Share:
    """Return this rank's share, whichever group of the job's ranks it now works in."""
    claim_resources()
    return _own[0]


def _apply(share: Share) -> None:
    threads = os.environ.get("OMP_NUM_THREADS") or str(share.threads)
    if "numpy" in sys.modules and not any(name in os.environ for name in _THREAD_VARIABLES):
        # Its BLAS has read the environment already.
        import threadpoolctl

        threadpoolctl.threadpool_limits(share.threads)
    for name in _THREAD_VARIABLES:
        os.environ.setdefault(name, threads)
    if share.gpu is not None:
        if share.ranks_on_gpu > 1:
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        import jax

        jax.config.update("jax_cuda_visible_devices", str(share.gpu))


def usable_cores() -> list[int]:
    """Return the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _address_space() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit


def _memory() -> int:
    """Return the host's memory, or the limit of this process's cgroup if that is lower."""
    limits = [psutil.virtual_memory().total]
    listing = Path("/proc/self/cgroup")
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            file = Path("/sys/fs/cgroup", controllers, *folder.parts[1:], name)
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                limits.append(int(text))
    return min(limits)
