"""What the kernels of whole networks share: their inputs, and their matrices in float16."""

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.cuda import launch
from vmc.kernels.cuda.compiler import Program
from vmc.kernels.padding import pad_to, round_up
from vmc.spaces.groups import Group

BLOCK = 16
"""The rows and the columns of one product."""
ARCHITECTURE = 80
"""Ampere, the oldest with these instructions."""
MOST_SHARED_BYTES = 99 * 2**10
"""What every card since then grants a block of warps."""
MOST_WIDTH, MOST_WARPS = 128, 16
PIECES = {"float16": 1, "float32": 2}
"""How many numbers of float16 stand for one, by the type of a model's matrices."""


def whole(count: int, multiple: int = BLOCK) -> int:
    """Round up to whole blocks, or to another multiple."""
    return round_up(count, multiple)


def padded_to(array: Array, *sizes: int) -> Array:
    """Fill the last axes up with zeros, in float32."""
    return pad_to(array.astype(jnp.float32), *sizes)


def shared_bytes(n_rows: int, n_columns: int, n_pieces: int) -> int:
    """Return the size of `SharedRows` in tensor_cores.cuh."""
    return n_rows * (2 * n_pieces * n_columns + 16)


def common_scale(matrices: Sequence[Array]) -> Array:
    """Return the power of two that takes the largest entry close to the top of float16's range.

    No entry can then overflow, and a second piece keeps its digits.
    """
    largest = jnp.abs(jnp.concatenate([*map(jnp.ravel, matrices)])).max().astype(jnp.float32)
    return jnp.ldexp(jnp.float32(1), 15 - jnp.frexp(jnp.maximum(largest, 1))[1])


def left_factors(matrices: Array, n_pieces: int) -> Array:
    """[..., rows, columns] -> [..., blocks down, blocks across, numbers], as a `Factor` each."""
    return _factors(matrices, n_pieces, "...RlgCrte->...RCgtrle")


def right_factors(matrices: Array, n_pieces: int) -> Array:
    """Lay matrices out like `left_factors`, as the right factors of a product."""
    return _factors(matrices, n_pieces, "...RlteCrg->...RCgtrle")


def _factors(matrices: Array, n_pieces: int, order: str) -> Array:
    """In `order`: the block, its lower and right half, the lane 4g + t, and the entry of a pair."""
    *first, n_rows, n_columns = matrices.shape
    sizes = {"R": n_rows // BLOCK, "C": n_columns // BLOCK, "g": 8, "t": 4}
    split = [sizes.get(axis, 2) for axis in order[3 : order.index("-")]]
    rest = jax.lax.collapse(jnp.einsum(order, matrices.reshape(*first, *split)), -5)
    pieces = []
    for _ in range(n_pieces):
        # Without the barrier, XLA may skip the rounding.
        pieces.append(jax.lax.optimization_barrier(rest.astype(jnp.float16)))
        rest -= pieces[-1]
    return jax.lax.bitcast_convert_type(jnp.concatenate(pieces, axis=-1), jnp.uint16)


class NetworkInputs(NamedTuple):
    """The configurations of a launch: each image of each walker, after its flips."""

    spins: Array
    """[walkers, spins]"""
    flips: Array
    """[walkers, k], padded with -1"""
    images: Group


class WarpTiling(NamedTuple):
    """How a launch spreads its configurations."""

    group: int
    """The configurations of one block of warps."""
    tiles: int
    """The blocks of rows that a warp keeps."""
    n_warps: int
    shared_bytes: int

    @property
    def fits(self) -> bool:
        """Whether a card can run such a block."""
        return self.n_warps <= MOST_WARPS and self.shared_bytes <= MOST_SHARED_BYTES


@dataclass(frozen=True)
class NetworkSize(abc.ABC):
    """All that the compiled kernels of a network depend on."""

    source: ClassVar[str]
    """The file's name, without `.cu`."""

    model: str
    is_complex: bool
    shape: tuple[int, ...]
    """The cells along each axis. A transformer's cells are its patches."""
    n_inputs: int
    """The spins of a cell."""
    n_channels: int
    depth: int

    @property
    def n_cells(self) -> int:
        """The rows of one configuration."""
        return math.prod(self.shape)

    @property
    def fits(self) -> bool:
        """Whether a block of warps holds one configuration, in either precision."""
        return max(self.width, self.n_inputs) <= MOST_WIDTH and self.tiling(2).fits

    @property
    def programs(self) -> list[Program]:
        """The programs of both precisions."""
        return [*map(self.program, PIECES.values())]

    def program(self, n_pieces: int) -> Program:
        """Return the source with these sizes."""
        tiling = self.tiling(n_pieces)
        shared = {
            "PIECES": n_pieces,
            "N_CELLS": self.n_cells,
            "N_INPUTS": self.n_inputs,
            "N_CHANNELS": self.n_channels,
            "WIDTH": self.width,
            "DEPTH": self.depth,
            "GROUP": tiling.group,
            "TILES": tiling.tiles,
        }
        return Program(self.source, tuple((shared | self._constants).items()), ARCHITECTURE)

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """The channels, with padding."""

    @property
    @abc.abstractmethod
    def flops(self) -> int:
        """Of the products for one configuration, with their padding."""

    @abc.abstractmethod
    def tiling(self, n_pieces: int) -> WarpTiling:
        """Return how a launch spreads its configurations."""

    @property
    @abc.abstractmethod
    def _constants(self) -> dict[str, int]:
        """The macros that only this source expects."""


def run_network(
    size: NetworkSize,
    n_pieces: int,
    kernel: str,
    inputs: NetworkInputs,
    tables: Sequence[Array],
    result: jax.ShapeDtypeStruct,
) -> Array:
    """Return a kernel's `result` for each configuration, [walkers * images, ...]."""
    spins, flips, images = inputs
    count, (group, _, n_warps, n_bytes) = len(spins) * len(images), size.tiling(n_pieces)
    flops = group * size.flops * (2 * n_pieces - 1)
    arguments = (
        np.array([len(spins), len(images), flips.shape[1]], np.int32),
        spins.astype(jnp.int8),
        flips.astype(jnp.int32),
        images.permutations.astype(np.int32),
        images.spin_signs.astype(np.int8),
    )
    return launch.launch(
        size.program(n_pieces),
        kernel,
        launch.LaunchWork(math.ceil(count / group), n_warps, n_bytes, flops, size.width),
        [jnp.asarray(argument) for argument in (*arguments, *tables)],
        [jax.ShapeDtypeStruct((count, *result.shape), result.dtype)],
    )[0]
