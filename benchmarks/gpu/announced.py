"""One rank of a job that does not exist. Its compiled programs name the messages it would send."""

import math
from dataclasses import dataclass

import jax
import numpy as np
from jax import Array

from vmc.kernels.cuda.launch import TARGET
from vmc.parallel.communicator import Communicator
from vmc.parallel.world import World


@dataclass(frozen=True)
class Announcing:
    """A `Transport` whose collectives are calls of a kernel that never runs."""

    size: int
    name = "announced"
    remark = ""

    def sum(self, buffer: Array) -> Array:
        """A sum goes up a tree of the ranks, and down again."""
        return self._call(buffer, buffer.shape, 2 * math.log2(self.size), 2)

    max = sum

    def gather(self, buffer: Array) -> Array:
        """Each round doubles what a rank holds."""
        return self._call(buffer, (self.size, *buffer.shape), math.log2(self.size), 1)

    def alltoall(self, buffer: Array) -> Array:
        """A rank hears from each of the others."""
        return self._call(buffer, buffer.shape, self.size - 1, 1)

    def split(self, size: int) -> tuple["Announcing", "Announcing"]:
        """Return those within and across groups."""
        return Announcing(size), Announcing(self.size // size)

    def _call(self, buffer: Array, shape: tuple[int, ...], rounds: float, copies: int) -> Array:
        result = jax.ShapeDtypeStruct(shape, buffer.dtype)
        n_bytes = copies * result.size * result.dtype.itemsize * (1 - 1 / self.size)
        sizes = [f"{kind}_{axis}" for kind in ("grid", "block") for axis in "xyz"]
        with jax.named_scope(f"message[{math.ceil(rounds)},{n_bytes:.0f}]"):
            return jax.ffi.ffi_call(TARGET, result, has_side_effect=True, vmap_method="sequential")(
                buffer,
                name="message",
                kernel_type="ptx",
                kernel_data="",
                **dict.fromkeys((*sizes, "shared_mem_bytes"), np.int32(1)),
            )


def first_of(n_ranks: int) -> Communicator:
    """Return the communicator of rank 0. It can only be compiled with."""
    return Communicator(World(0, n_ranks), Announcing(n_ranks), np.array(0))
