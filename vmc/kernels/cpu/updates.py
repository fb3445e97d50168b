"""The Numba back end of `Updates`."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.cpu import ffi
from vmc.kernels.updates import Moves, Walkers
from vmc.parallel.communicator import PyTree

Cache = tuple[Array, ...]

_FAST_CACHE_BYTES = 16_384


class NumbaUpdates(NamedTuple):
    """A model's tables, and its kernels built on `vmc.kernels.cpu.flips`."""

    tables: tuple[Array, ...]
    start: Callable[[Array], Cache]
    sweep_kernel: Callable[..., None]
    ratios_kernel: Callable[..., None]
    usable: Array | bool = True
    derivatives: Callable[[Array], PyTree] | None = None

    def ratios(self, cache: Cache, x: Array, changes: np.ndarray, wanted: Array) -> Array:
        """Return psi(x') / psi(x) for each walker and flip that is wanted, and 0 elsewhere."""
        dtype = cache[0].dtype
        block = int(np.clip(_FAST_CACHE_BYTES // (sum(a.nbytes for a in cache) // len(x)), 1, 16))
        shape = jax.ShapeDtypeStruct
        out = (shape(wanted.shape, dtype), shape((block,), dtype), shape((block,), jnp.float64))
        arguments = (self.tables, (x, jnp.asarray(changes), wanted))
        return ffi.call(self.ratios_kernel, arguments, (cache,), (out,))[1][0]

    def sweep(
        self, cache: Cache, chains: Walkers, moves: Moves, noise: Array
    ) -> tuple[Cache, Walkers]:
        """Return the cache and the walkers after one proposal for each row of noise."""
        rule = moves.rule
        listed = jnp.asarray(rule.sites), jnp.asarray(rule.toggles), moves.powers, noise
        cache, chains = ffi.call(self.sweep_kernel, (self.tables, listed), updated=(cache, chains))
        return cache, chains
