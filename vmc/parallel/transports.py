"""What carries a collective on one array: mpi4jax inside jit, or mpi4py through the host."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import jax
import numpy as np
from jax import Array
from jax.experimental import io_callback

from vmc.errors import InputError, suggest
from vmc.parallel.world import World

if TYPE_CHECKING:
    from mpi4py import MPI


class Transport(Protocol):
    """Collectives on one array."""

    name: str

    def __hash__(self) -> int:
        """It is part of the key of compiled code."""

    def sum(self, buffer: Array) -> Array:
        """[...] -> [...]"""

    def max(self, buffer: Array) -> Array:
        """[...] -> [...], for numbers that are not NaN."""

    def gather(self, buffer: Array) -> Array:
        """[...] -> [ranks, ...]"""

    def alltoall(self, buffer: Array) -> Array:
        """[ranks, ...] -> [ranks, ...]"""

    def broadcast(self, buffer: Array) -> Array:
        """[...] -> rank 0's [...]"""


class Alone:
    """For a single rank."""

    name = "none"

    def sum(self, buffer: Array) -> Array:
        return buffer

    def gather(self, buffer: Array) -> Array:
        return buffer[None]

    max = alltoall = broadcast = sum


class _Mpi4jax:
    name = "mpi4jax"

    def __init__(self, comm: MPI.Comm) -> None:
        import mpi4jax
        from mpi4py import MPI

        self.comm = comm
        self.max = functools.partial(mpi4jax.allreduce, op=MPI.MAX, comm=comm)
        self.sum = functools.partial(mpi4jax.allreduce, op=MPI.SUM, comm=comm)
        self.gather = functools.partial(mpi4jax.allgather, comm=comm)
        self.alltoall = functools.partial(mpi4jax.alltoall, comm=comm)
        self.broadcast = functools.partial(mpi4jax.bcast, root=0, comm=comm)


class _Mpi4py:
    name = "mpi4py"

    def __init__(self, comm: MPI.Comm) -> None:
        self.comm = comm

    def sum(self, buffer: Array) -> Array:
        return self._on_host(self.comm.Allreduce, buffer, buffer.shape)

    def max(self, buffer: Array) -> Array:
        from mpi4py import MPI

        largest = functools.partial(self.comm.Allreduce, op=MPI.MAX)
        return self._on_host(largest, buffer, buffer.shape)

    def gather(self, buffer: Array) -> Array:
        return self._on_host(self.comm.Allgather, buffer, (self.comm.size, *buffer.shape))

    def alltoall(self, buffer: Array) -> Array:
        return self._on_host(self.comm.Alltoall, buffer, buffer.shape)

    def broadcast(self, buffer: Array) -> Array:
        def send_from_root(sent: np.ndarray, received: np.ndarray) -> None:
            received[...] = sent
            self.comm.Bcast(received, root=0)

        return self._on_host(send_from_root, buffer, buffer.shape)

    @staticmethod
    def _on_host(collective: Callable[..., None], buffer: Array, shape: tuple[int, ...]) -> Array:
        def call(sent: Array) -> np.ndarray:
            received = np.empty(shape, sent.dtype)
            collective(np.ascontiguousarray(sent), received)
            return received

        return io_callback(call, jax.ShapeDtypeStruct(shape, buffer.dtype), buffer, ordered=True)


@functools.cache
def split(transport: Transport, size: int) -> tuple[Transport, Transport]:
    """Return those within and across groups of `size` ranks. All ranks must make the first call."""
    assert isinstance(transport, _Mpi4jax | _Mpi4py)
    within, across = map(transport.comm.Split, divmod(transport.comm.rank, size))
    return type(transport)(within), type(transport)(across)


def choose_transport(ranks: World) -> Transport:
    """Return mpi4jax if all ranks can use it, unless VMC_COLLECTIVES asks for the other."""
    transports: dict[str, type[_Mpi4jax | _Mpi4py]] = {"mpi4jax": _Mpi4jax, "mpi4py": _Mpi4py}
    usable = all(ranks.gather(_mpi4jax_serves_this_device()))
    wanted = ranks.from_root(lambda: os.environ.get("VMC_COLLECTIVES", "").lower())
    if wanted and wanted not in transports:
        raise InputError(f"VMC_COLLECTIVES is '{wanted}'. {suggest(wanted, transports)}")
    if wanted == "mpi4jax" and not usable:
        raise InputError(
            "VMC_COLLECTIVES asks for mpi4jax, which some rank lacks or has not built for its "
            "device. Run `make install`, or unset the variable."
        )
    # Sharing a communicator with the host's messages silently mixes them up.
    return transports[wanted or ("mpi4jax" if usable else "mpi4py")](ranks.mpi.Clone())


def _mpi4jax_serves_this_device() -> bool:
    try:
        with warnings.catch_warnings():
            # It warns on every rank about any jax that is newer than itself.
            warnings.filterwarnings("ignore", message=r"\s*The latest supported JAX")
            import mpi4jax
    except (ImportError, RuntimeError):  # The second: it was built for another MPI library.
        return False
    return jax.default_backend() == "cpu" or bool(mpi4jax.has_cuda_support())
