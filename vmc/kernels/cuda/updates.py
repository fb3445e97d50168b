"""The CUDA back end of `Updates`: a sweep in one launch, and a batch's ratios in one."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.cuda import launch
from vmc.kernels.cuda.sizes import ModelSize
from vmc.kernels.flips import PAIR, Steps, in_pairs
from vmc.kernels.updates import Moves, Walkers

Cache = tuple[Array, ...]


class CudaUpdates(NamedTuple):
    """A model's tables, for the kernels `<model>_sweep` and `<model>_ratios`.

    Their parameters are the tables, the cache, the call's own arrays, its results, for a sweep the
    new cache, and the scratch.
    """

    size: ModelSize
    tables: tuple[Array | np.ndarray, ...]
    start: Callable[[Array], Cache]
    usable: bool = True
    """The kernels take weights of any size."""
    derivatives: None = None

    def ratios(self, cache: Cache, x: Array, flips: Array, wanted: Array) -> Array:
        flips = in_pairs(flips).astype(jnp.int32)
        counts = np.array([*flips.shape[1:], len(flips) > 1], np.int32)
        arguments = *cache, counts, flips, x.astype(jnp.int8), wanted
        ratios = jax.ShapeDtypeStruct(wanted.shape, self.size.dtype)
        work = self.size.work(len(x), 0, flips.shape[1])
        return self._launch("ratios", flips.shape[2] > PAIR, work, arguments, (ratios,))[0]

    def sweep(
        self, cache: Cache, chains: Walkers, moves: Moves, noise: Array
    ) -> tuple[Cache, Walkers]:
        tables, before = moves.rule.tables, chains._replace(x=chains.x.astype(jnp.int8))._asdict()
        if has_steps := isinstance(tables, Steps):
            sizes = [*tables.sites.shape, chains.x.shape[1] // len(tables.tops)]
            del before["memo"]
        else:
            sizes = [tables.toggles.shape[1]]
        counts = np.array([noise.shape[1], *sizes], np.int32)
        arguments = *cache, counts, *tables, moves.powers.astype(float), noise, *before.values()
        work = self.size.work(len(noise), noise.shape[1], 0)
        # Each warp of a block ends with its own copy of the chain.
        copies = (each.repeat(work.n_warps, axis=0) for each in before.values())
        found = self._launch("sweep", has_steps, work, arguments, (*copies, *cache))
        after = chains._replace(
            **{name: found[k][:: work.n_warps] for k, name in enumerate(before)}
        )
        return found[len(before) :], after._replace(x=after.x.astype(chains.x.dtype))

    def _launch(
        self,
        kernel: str,
        has_steps: bool,
        work: launch.LaunchWork,
        arguments: tuple,
        results: tuple,
    ) -> tuple[Array, ...]:
        shapes = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
        found = launch.launch(
            self.size.program(has_steps),
            f"{self.size.model}_{kernel}",
            work,
            [jnp.asarray(argument) for argument in (*self.tables, *arguments)],
            shapes + self.size.scratch(work.n_blocks),
        )
        return tuple(found[: len(results)])
