"""The CUDA back end of `Updates`: a sweep in one launch, and a batch's ratios in one."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.cuda import launch
from vmc.kernels.cuda.sizes import ModelSize
from vmc.kernels.flips import PAIR, OpenMoves, Steps, Swaps, in_pairs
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
        return self.swept(cache, chains, moves.rule.tables, moves.powers, noise)

    def swept(
        self,
        cache: Cache,
        chains: Walkers,
        moves: OpenMoves | Steps | Swaps,
        powers: Array,
        noise: Array,
    ) -> tuple[Cache, Walkers]:
        """Return `sweep` for the tables of a rule."""
        own = chains._replace(x=chains.x.astype(jnp.int8))
        if isinstance(moves, Steps):
            sizes = [*moves.sites.shape, chains.x.shape[1] // len(moves.tops)]
            own = own._replace(memo=None)
        else:
            sizes = [words.shape[1] for words in jax.tree.leaves(chains.memo)]
        before, structure = jax.tree.flatten(own)
        counts = np.array([noise.shape[1], *sizes], np.int32)
        arguments = *cache, counts, *moves, powers.astype(float), noise, *before
        work = self.size.work(len(noise), noise.shape[1], 0)
        # Each warp of a block ends with its own copy of the chain.
        copies = (each.repeat(work.n_warps, axis=0) for each in before)
        found = self._launch("sweep", own.memo is None, work, arguments, (*copies, *cache))
        firsts = [each[:: work.n_warps] for each in found[: len(before)]]
        x, memo, accepted = jax.tree.unflatten(structure, firsts)
        after = Walkers(x.astype(chains.x.dtype), chains.memo if memo is None else memo, accepted)
        return found[len(before) :], after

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
