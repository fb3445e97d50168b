"""Decides whether mpi4jax hands MPI the buffers of a GPU, or copies each message to the host.

An MPI that cannot take them crashes. So it is asked first, and then tried in a child process, by
`python -m vmc.parallel.device_buffers`. Only then do the job's own ranks try them together.
"""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

import jax

from vmc.parallel import children, library
from vmc.parallel.compile_cache import cache_home
from vmc.parallel.transports import Mpi4jax, Transport
from vmc.parallel.trials import COLLECTIVES, tried
from vmc.parallel.world import World

TRIAL = [sys.executable, "-m", "vmc.parallel.device_buffers"]

_VARIABLE = "MPI4JAX_USE_CUDA_MPI"
_WISH = os.environ.get(_VARIABLE, "").lower()
# An MPI sends short and long messages by different protocols.
_BYTES = 8, 2**22
_LONGEST_SECONDS = 120

_is_direct = False


def are_in_use() -> bool:
    """Return whether messages go from GPU to GPU."""
    return _is_direct


def use(is_direct: bool) -> None:
    """Switch between the two ways. Compiled programs follow."""
    global _is_direct
    _is_direct = is_direct
    _tell_mpi4jax(is_direct)


def _tell_mpi4jax(is_direct: bool) -> None:
    from mpi4jax._src.xla_bridge import mpi_xla_bridge_cuda

    # mpi4jax reads the variable once, when it first compiles, and has no public switch.
    os.environ[_VARIABLE] = str(int(is_direct))
    mpi_xla_bridge_cuda.set_copy_to_host(not is_direct)


def obstacle(transport: Transport, ranks: World) -> str | None:
    """Turn device buffers on, or return why not. All ranks must call it, and get one answer."""
    use(False)
    hosts = ranks.gather(os.uname().nodename)
    is_first_on_host = hosts.index(hosts[ranks.rank]) == ranks.rank
    return (
        ranks.first(_refusal())
        or ranks.first(_fault_in_a_child() if is_first_on_host else None)
        or _fault_among_ranks(transport, ranks)
    )


def _refusal() -> str | None:
    if _WISH in ("0", "false", "off"):
        return f"{_VARIABLE} is {_WISH}"
    is_aware = library.is_cuda_aware()
    if is_aware or _WISH in ("1", "true", "on"):
        return None
    if is_aware is None:
        return f"this MPI does not say whether it is CUDA-aware. If it is, set {_VARIABLE}=1"
    return "this MPI is not CUDA-aware"


def _fault_in_a_child() -> str | None:
    fault = children.fault_of(TRIAL, _LONGEST_SECONDS)
    return fault and f"a trial of device buffers failed: {fault}"


def _fault_among_ranks(transport: Transport, ranks: World) -> str | None:
    """A child cannot join the job's network. If that crashes, a mark spares all later jobs."""
    path = ranks.from_root(_mark)
    mark = Path(path) if path else None
    if mark and ranks.from_root(mark.exists):
        return f"a job ended while it tried device buffers. Remove {mark} to try them again"
    if mark and ranks.is_root:
        mark.touch()
    found = ranks.first(_wrong_collectives(transport, ranks.rank, ranks.size))
    if mark and ranks.is_root:
        mark.unlink(missing_ok=True)
    use(not found)
    return found and f"with device buffers, {found} gave wrong numbers"


def _mark() -> str | None:
    # Without a home that can be written, each job tries for itself.
    with suppress(OSError, RuntimeError):
        name = hashlib.sha256(library.load_mpi().Get_library_version().encode()).hexdigest()[:16]
        folder = cache_home("device-buffers")
        return str(folder / name) if os.access(folder, os.W_OK) else None
    return None


def _wrong_collectives(transport: Transport, rank: int, size: int) -> str:
    use(True)
    found = {
        n: [tried(transport, n, rank, size, b, 1).is_right for b in _BYTES] for n in COLLECTIVES
    }
    return ", ".join(name for name, are_right in found.items() if not all(are_right))


def main() -> None:
    """Try device buffers in an MPI of this one process. Exit with the reason if they fail."""
    import mpi4jax
    from mpi4py import MPI

    jax.config.update("jax_enable_x64", True)
    if wrong := _wrong_collectives(Mpi4jax(MPI.COMM_SELF), 0, 1):
        sys.exit(f"{wrong} gave wrong numbers")
    # The collectives of one rank only copy. This goes through the layer that sends messages.
    sent = jax.numpy.arange(max(_BYTES) // 8)
    if not (mpi4jax.sendrecv(sent, sent, source=0, dest=0, comm=MPI.COMM_SELF) == sent).all():
        sys.exit("a message gave wrong numbers")


if __name__ == "__main__":
    main()
