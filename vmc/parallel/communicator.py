"""Collectives on pytrees, inside or outside jit."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.parallel import device_buffers, transports
from vmc.parallel.devices import take_device
from vmc.parallel.shard import Shard
from vmc.parallel.transports import Transport
from vmc.parallel.world import World, world

PyTree = Any
"""Arrays, nested in any containers that JAX knows."""
Tree = TypeVar("Tree")

# MPI counts the numbers of a message in 32 bits.
_LONGEST_MESSAGE = 2**30


@jax.tree_util.register_pytree_node_class
class Communicator:
    """Collectives among the ranks, with one message for each dtype in a pytree.

    Do not differentiate through them: take local derivatives, then reduce.

    It is a pytree, whose leaf is `index`, this rank's number. Pass it to a compiled function as an
    argument, and compute with `index` rather than `rank`: then all ranks compile one program.
    """

    def __init__(self, ranks: World, transport: Transport, index: Array | np.ndarray) -> None:
        self.world, self.rank, self.size, self.index = ranks, ranks.rank, ranks.size, index
        self.name, self.transport = transport.name, transport

    def tree_flatten(self) -> tuple[tuple[PyTree], tuple[World, Transport]]:
        """Return the leaf, and what is fixed."""
        return (self.index,), (self.world, self.transport)

    @classmethod
    def tree_unflatten(cls, fixed: tuple[World, Transport], leaves: tuple[PyTree]) -> Communicator:
        """Invert `tree_flatten`."""
        return cls(*fixed, *leaves)

    def shard(self, total: int) -> Shard:
        """Return this rank's block of so many items."""
        return Shard(total, self.index, self.size)

    def groups(self, size: int) -> tuple[Communicator, Communicator]:
        """Cut the ranks into groups. Return this rank's, and the ranks at its place in each."""
        if size in (1, self.size):
            return (single_process(), self) if size == 1 else (self, single_process())
        within, across = self.transport.split(size)
        return (
            Communicator(World(self.rank % size, size), within, self.index % size),
            Communicator(World(self.rank // size, self.size // size), across, self.index // size),
        )

    def sum(self, tree: Tree) -> Tree:
        """Return the sum over ranks."""
        return self._fused(self.transport.sum, tree)

    def max(self, tree: Tree) -> Tree:
        """Return the largest float over ranks. A NaN on any rank gives NaN, unlike MPI's own."""
        if self.size == 1:
            return tree
        numbers = jax.tree.map(lambda leaf: jnp.where(jnp.isnan(leaf), 0, leaf), tree)
        flags = jax.tree.map(lambda leaf: jnp.isnan(leaf).astype(float), tree)
        numbers, flags = self._fused(self.transport.max, (numbers, flags))
        return jax.tree.map(lambda x, flag: jnp.where(flag > 0, jnp.nan, x), numbers, flags)

    def logsumexp(self, logs: Array) -> Array:
        """Return the log of the sum over ranks of exp(logs)."""
        peak = self.max(jnp.maximum(logs, jnp.finfo(float).min))
        return peak + jnp.log(self.sum(jnp.exp(logs - peak)))

    def any(self, tree: Tree) -> Tree:
        """Return whether each flag is set on any rank."""
        counts = self.sum(jax.tree.map(lambda flag: jnp.asarray(flag, jnp.int32), tree))
        return jax.tree.map(lambda count: count > 0, counts)

    def gather(self, tree: Tree) -> Tree:
        """Stack the ranks' leaves along a new first axis, on every rank."""
        return self._fused(self.transport.gather, tree)

    def concatenate(self, tree: Tree, axis: int = 0) -> Tree:
        """Join the ranks' leaves along an existing axis, on every rank."""

        def join(stacked: Array) -> Array:
            moved = jnp.moveaxis(stacked, 0, axis)
            return jax.lax.collapse(moved, axis, axis + 2)

        return jax.tree.map(join, self.gather(tree))

    def alltoall(self, tree: Tree) -> Tree:
        """Send leaf[r] to rank r. Entry r of the result is what rank r sent here."""
        return self._fused(self.transport.alltoall, tree, kept_axes=1)

    def broadcast(self, tree: Tree) -> Tree:
        """Return rank 0's leaves."""
        leaves = jax.tree.map(jnp.asarray, tree)
        if self.size == 1:
            return leaves
        # By a sum, since mpi4jax's own broadcast crashes on the buffers of a GPU.
        sums = self.sum(jax.tree.map(lambda leaf: jnp.where(self.index == 0, leaf, 0), leaves))
        return jax.tree.map(lambda total, leaf: total.astype(leaf.dtype), sums, leaves)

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


compiled_sum = jax.jit(Communicator.sum)
"""For calls outside jit, where a plain one costs many times more."""


@functools.cache
def single_process() -> Communicator:
    """Return a communicator that holds this process alone, whatever job it is part of."""
    return Communicator(World(), transports.Alone(), np.array(0))


def communicator() -> Communicator:
    """Start this rank and return the communicator of its `world`. All those ranks must call it."""
    return _communicator_of(world())


@functools.cache
def _communicator_of(ranks: World) -> Communicator:
    take_device()
    jax.config.update("jax_enable_x64", True)
    if ranks.size == 1:
        return single_process()
    transport = transports.choose_transport(ranks)
    if transport.name == "mpi4jax" and take_device().is_gpu:
        obstacle = device_buffers.obstacle(transport, ranks)
        transport.remark += f", through the host: {obstacle}" if obstacle else ", from GPU to GPU"
    return Communicator(ranks, transport, np.array(ranks.rank))
