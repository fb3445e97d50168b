"""What carries a collective on one array: mpi4jax inside jit, or mpi4py through the host."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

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
    remark: str
    """Why a faster way is not taken, or else which way is."""

    def __hash__(self) -> int:
        """A transport is part of the key of compiled code."""

    def sum(self, buffer: Array) -> Array:
        """[...] -> [...]"""

    def max(self, buffer: Array) -> Array:
        """[...] -> [...], for numbers that are not NaN."""

    def gather(self, buffer: Array) -> Array:
        """[...] -> [ranks, ...]"""

    def alltoall(self, buffer: Array) -> Array:
        """[ranks, ...] -> [ranks, ...]"""

    def split(self, size: int) -> tuple[Transport, Transport]:
        """Return the transports within and across groups. All ranks must make the first call."""


class Alone:
    """The transport of a single rank."""

    name, remark = "none", "in one process"

    def sum(self, buffer: Array) -> Array:
        return buffer

    def gather(self, buffer: Array) -> Array:
        return buffer[None]

    max = alltoall = sum

    def split(self, size: int) -> tuple[Transport, Transport]:
        return self, self


class _OverMpi:
    def __init__(self, comm: MPI.Comm) -> None:
        self.comm, self._splits = comm, dict[int, tuple[Any, Any]]()

    def split(self, size: int) -> tuple[Transport, Transport]:
        if size not in self._splits:
            within, across = map(self.comm.Split, divmod(self.comm.rank, size))
            self._splits[size] = type(self)(within), type(self)(across)
        return self._splits[size]


class Mpi4jax(_OverMpi):
    """The transport that runs inside jit."""

    name, remark = "mpi4jax", "inside jit"

    def __init__(self, comm: MPI.Comm) -> None:
        import mpi4jax
        from mpi4py import MPI

        super().__init__(comm)
        self.max = functools.partial(mpi4jax.allreduce, op=MPI.MAX, comm=comm)
        self.sum = functools.partial(mpi4jax.allreduce, op=MPI.SUM, comm=comm)
        self.gather = functools.partial(mpi4jax.allgather, comm=comm)
        self.alltoall = functools.partial(mpi4jax.alltoall, comm=comm)


class _Mpi4py(_OverMpi):
    name, remark = "mpi4py", "through a host callback"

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

    @staticmethod
    def _on_host(collective: Callable[..., None], buffer: Array, shape: tuple[int, ...]) -> Array:
        def call(sent: Array) -> np.ndarray:
            received = np.empty(shape, sent.dtype)
            collective(np.ascontiguousarray(sent), received)
            return received

        return io_callback(call, jax.ShapeDtypeStruct(shape, buffer.dtype), buffer, ordered=True)


def choose_transport(ranks: World) -> Transport:
    """Return mpi4jax if all ranks can use it, unless VMC_COLLECTIVES asks for the other."""
    transports: dict[str, type[Mpi4jax | _Mpi4py]] = {"mpi4jax": Mpi4jax, "mpi4py": _Mpi4py}
    obstacle = ranks.first(_obstacle_to_mpi4jax())
    wanted = ranks.from_root(lambda: os.environ.get("VMC_COLLECTIVES", "").lower())
    if wanted and wanted not in transports:
        raise InputError(f"VMC_COLLECTIVES is '{wanted}'. {suggest(wanted, transports)}")
    if wanted == "mpi4jax" and obstacle:
        raise InputError(f"VMC_COLLECTIVES asks for mpi4jax, but {obstacle}")
    # Sharing a communicator with the host's messages silently mixes them up.
    transport = transports[wanted or ("mpi4py" if obstacle else "mpi4jax")](ranks.mpi.Clone())
    if transport.name == "mpi4py":
        transport.remark += f". mpi4jax is faster, but {obstacle or 'VMC_COLLECTIVES bars it.'}"
    return transport


def _obstacle_to_mpi4jax() -> str | None:
    try:
        with warnings.catch_warnings():
            # It warns on every rank about any jax that is newer than itself.
            warnings.filterwarnings("ignore", message=r"\s*The latest supported JAX")
            import mpi4jax
    except (ImportError, RuntimeError) as error:  # The second: it was built for another MPI.
        return f"it cannot be loaded ({' '.join(str(error).split())}). Run `make install`."
    if jax.default_backend() != "cpu" and not mpi4jax.has_cuda_support():
        return "it was built without CUDA. Run `make install DEVICE=cuda`."
    return None
