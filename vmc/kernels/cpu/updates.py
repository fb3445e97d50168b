"""The Numba back end of `Updates`."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.cpu import ffi
from vmc.kernels.cpu.flips import Kernels
from vmc.kernels.flips import PAIR, OpenMoves, in_pairs
from vmc.kernels.updates import Moves, Walkers
from vmc.parallel.communicator import PyTree

Cache = tuple[Array, ...]

_FAST_CACHE_BYTES = 16_384


class NumbaUpdates(NamedTuple):
    """A model's tables, and its kernels built on `vmc.kernels.cpu.flips`."""

    tables: tuple[Array, ...]
    start: Callable[[Array], Cache]
    kernels: Kernels
    usable: Array | bool = True
    derivatives: Callable[[Array], PyTree] | None = None

    def ratios(self, cache: Cache, x: Array, flips: Array, wanted: Array) -> Array:
        dtype, shape, flips = cache[0].dtype, jax.ShapeDtypeStruct, in_pairs(flips)
        if flips.shape[2] > PAIR:
            kernel, room = self.kernels.long_ratios, [shape(flips.shape[2:], int)]
        else:
            walker_bytes = sum(a.nbytes for a in cache) // len(x)
            block = int(np.clip(_FAST_CACHE_BYTES // walker_bytes, 1, 16))
            kernel, room = self.kernels.ratios, [shape((block,), dtype), shape((block,), float)]
        out = (shape(wanted.shape, dtype), *room)
        return ffi.call(kernel, (self.tables, (x, flips, wanted)), (cache,), (out,))[1][0]

    def sweep(
        self, cache: Cache, chains: Walkers, moves: Moves, noise: Array
    ) -> tuple[Cache, Walkers]:
        tables = moves.rule.tables
        kernel = self.kernels.sweep if isinstance(tables, OpenMoves) else self.kernels.step_sweep
        listed = *map(jnp.asarray, tables), moves.powers, noise
        cache, chains = ffi.call(kernel, (self.tables, listed), updated=(cache, chains))
        return cache, chains
