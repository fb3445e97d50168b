"""Collectives on pytrees, inside or outside jit."""

from __future__ import annotations

import functools
import itertools
import os
import warnings
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import io_callback

from vmc.errors import InputError, suggest
from vmc.parallel.devices import take_device
from vmc.parallel.world import World, world

PyTree = Any
"""Arrays, nested in any containers that JAX knows."""
Tree = TypeVar("Tree")

_PANELS = 8
# MPI counts the numbers of a message in 32 bits.
_LONGEST_MESSAGE = 2**30


class Transport(Protocol):
    """Collectives on one array."""

    name: str

    def sum(self, buffer: Array) -> Array:
        """[...] -> [...]"""

    def gather(self, buffer: Array) -> Array:
        """[...] -> [ranks, ...]"""

    def alltoall(self, buffer: Array) -> Array:
        """[ranks, ...] -> [ranks, ...]"""

    def broadcast(self, buffer: Array) -> Array:
        """[...] -> rank 0's [...]"""


class Communicator:
    """Collectives among the ranks, with one message for each dtype in a pytree.

    Do not differentiate through them: take local derivatives, then reduce.
    """

    def __init__(self, ranks: World, transport: Transport) -> None:
        self.world = ranks
        self.rank = ranks.rank
        self.size = ranks.size
        self.name = transport.name
        self._transport = transport

    def sum(self, tree: Tree) -> Tree:
        """Return the sum over ranks."""
        return self._fused(self._transport.sum, tree)

    def sum_hermitian(self, matrix: Array) -> Array:
        """Return a sum that is known to be Hermitian, sending little more than one triangle."""
        if self.size == 1:
            return matrix
        edges = sorted({len(matrix) * i // _PANELS for i in range(_PANELS + 1)})
        spans = list(itertools.pairwise(edges))
        panels = self.sum([matrix[start:end, :end] for start, end in spans])
        return jnp.block(
            [
                [panel, *(below[:, start:end].conj().T for below in panels[i + 1 :])]
                for i, (panel, (start, end)) in enumerate(zip(panels, spans, strict=True))
            ]
        )

    def max(self, tree: Tree) -> Tree:
        """Return the maximum over ranks. A NaN on any rank gives NaN, unlike MPI's own."""
        return jax.tree.map(lambda stacked: stacked.max(axis=0), self.gather(tree))

    def any(self, tree: Tree) -> Tree:
        """Return whether each flag is set on any rank."""
        counts = self.sum(jax.tree.map(lambda flag: jnp.asarray(flag, jnp.int32), tree))
        return jax.tree.map(lambda count: count > 0, counts)

    def gather(self, tree: Tree) -> Tree:
        """Stack the ranks' leaves along a new first axis, on every rank."""
        return self._fused(self._transport.gather, tree)

    def concatenate(self, tree: Tree, axis: int = 0) -> Tree:
        """Join the ranks' leaves along an existing axis, on every rank."""

        def join(stacked: Array) -> Array:
            moved = jnp.moveaxis(stacked, 0, axis)
            return jax.lax.collapse(moved, axis, axis + 2)

        return jax.tree.map(join, self.gather(tree))

    def alltoall(self, tree: Tree) -> Tree:
        """Send leaf[r] to rank r. Entry r of the result is what rank r sent here."""
        return self._fused(self._transport.alltoall, tree, kept_axes=1)

    def broadcast(self, tree: Tree) -> Tree:
        """Return rank 0's leaves."""
        return self._fused(self._transport.broadcast, tree)

    def _fused(self, collective: Callable[[Array], Array], tree: Tree, kept_axes: int = 0) -> Tree:
        leaves, structure = jax.tree.flatten(tree)
        leaves = [jnp.asarray(leaf) for leaf in leaves]
        results = list(leaves)
        for dtype in sorted({leaf.dtype for leaf in leaves}, key=str):
            group = [i for i, leaf in enumerate(leaves) if leaf.dtype == dtype]
            flat = [jax.lax.collapse(leaves[i][..., None], kept_axes) for i in group]
            buffer, longest = jnp.concatenate(flat, axis=-1), _LONGEST_MESSAGE // self.size
            if buffer.shape[-1] <= longest:
                received = collective(buffer)
            else:
                pieces = jnp.split(buffer, np.arange(longest, buffer.shape[-1], longest), axis=-1)
                received = jnp.concatenate([*map(collective, pieces)], axis=-1)
            ends = np.cumsum([part.shape[-1] for part in flat])
            for i, part in zip(group, jnp.split(received, ends[:-1], axis=-1), strict=True):
                results[i] = part.reshape(part.shape[:-1] + leaves[i].shape[kept_axes:])
        return jax.tree.unflatten(structure, results)


compiled_sum = jax.jit(Communicator.sum, static_argnums=0)
"""For calls outside jit, where a plain one costs many times more."""


class _Identity:
    name = "none"

    def sum(self, buffer: Array) -> Array:
        return buffer

    def gather(self, buffer: Array) -> Array:
        return buffer[None]

    alltoall = broadcast = sum


class _Mpi4jax:
    name = "mpi4jax"

    def __init__(self, ranks: World) -> None:
        import mpi4jax
        from mpi4py import MPI

        # Sharing a communicator with the host's messages silently mixes them up.
        comm = ranks.mpi.Clone()
        self.sum = functools.partial(mpi4jax.allreduce, op=MPI.SUM, comm=comm)
        self.gather = functools.partial(mpi4jax.allgather, comm=comm)
        self.alltoall = functools.partial(mpi4jax.alltoall, comm=comm)
        self.broadcast = functools.partial(mpi4jax.bcast, root=0, comm=comm)


class _Mpi4py:
    name = "mpi4py"

    def __init__(self, ranks: World) -> None:
        self._comm = ranks.mpi.Clone()

    def sum(self, buffer: Array) -> Array:
        return self._on_host(self._comm.Allreduce, buffer, buffer.shape)

    def gather(self, buffer: Array) -> Array:
        return self._on_host(self._comm.Allgather, buffer, (self._comm.size, *buffer.shape))

    def alltoall(self, buffer: Array) -> Array:
        return self._on_host(self._comm.Alltoall, buffer, buffer.shape)

    def broadcast(self, buffer: Array) -> Array:
        def send_from_root(sent: np.ndarray, received: np.ndarray) -> None:
            received[...] = sent
            self._comm.Bcast(received, root=0)

        return self._on_host(send_from_root, buffer, buffer.shape)

    @staticmethod
    def _on_host(collective: Callable[..., None], buffer: Array, shape: tuple[int, ...]) -> Array:
        def call(sent: Array) -> np.ndarray:
            received = np.empty(shape, sent.dtype)
            collective(np.ascontiguousarray(sent), received)
            return received

        return io_callback(call, jax.ShapeDtypeStruct(shape, buffer.dtype), buffer, ordered=True)


def single_process() -> Communicator:
    """Return a communicator that holds this process alone, whatever job it is part of."""
    return Communicator(World(), _Identity())


@functools.cache
def communicator() -> Communicator:
    """Start this rank and return the communicator of the whole job. All ranks must call it."""
    ranks = world()
    take_device()
    jax.config.update("jax_enable_x64", True)
    if ranks.size == 1:
        return single_process()
    transports: dict[str, Any] = {"mpi4jax": _Mpi4jax, "mpi4py": _Mpi4py}
    usable = all(ranks.gather(_mpi4jax_serves_this_device()))
    wanted = ranks.from_root(lambda: os.environ.get("VMC_COLLECTIVES", "").lower())
    if wanted and wanted not in transports:
        raise InputError(f"VMC_COLLECTIVES is '{wanted}'. {suggest(wanted, transports)}")
    if wanted == "mpi4jax" and not usable:
        raise InputError(
            "VMC_COLLECTIVES asks for mpi4jax, which some rank lacks or has not built for its "
            "device. Run `make install`, or unset the variable."
        )
    return Communicator(ranks, transports[wanted or ("mpi4jax" if usable else "mpi4py")](ranks))


def _mpi4jax_serves_this_device() -> bool:
    try:
        with warnings.catch_warnings():
            # It warns on every rank about any jax that is newer than itself.
            warnings.filterwarnings("ignore", message=r"\s*The latest supported JAX")
            import mpi4jax
    except (ImportError, RuntimeError):  # The second: it was built for another MPI library.
        return False
    return jax.default_backend() == "cpu" or bool(mpi4jax.has_cuda_support())
