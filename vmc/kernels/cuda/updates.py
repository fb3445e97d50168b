"""The CUDA back end of `Updates`: a sweep in one launch, and a batch's ratios in one."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.cuda import launch
from vmc.kernels.cuda.compiler import Program
from vmc.kernels.cuda.launch import LANES
from vmc.kernels.flips import PAIR, Steps, in_pairs
from vmc.kernels.updates import Moves, Walkers

Cache = tuple[Array, ...]

# A thread has 255 registers of 4 bytes, and needs about half of them for other things.
_REGISTER_BYTES = 384
# With fewer, multiplying the lanes' shares together would cost more than computing them.
_LEAST_UNITS_PER_LANE = 16
# A team reads adjacent entries of a table, and memory comes in sectors of 32 bytes.
_SMALLEST_TEAM = 4
_USUAL_ACCEPTANCE = 0.2


class ModelSize(NamedTuple):
    """All that the compiled kernels of a model depend on."""

    model: str
    """`rbm`, `jastrow` or `pairs`"""
    is_complex: bool
    n_sites: int
    n_units: int = 0
    n_images: int = 1
    tableau: Sequence[int] = ()
    """For pairs: its rows and columns, the size of a move's block, and 1 for a Pfaffian. To check
    the kernels, twice any total spin or -1, and the fermions of each species follow."""

    @property
    def dtype(self) -> np.dtype:
        """Of the tables and the ratios."""
        return np.dtype(complex if self.is_complex else float)

    @property
    def team(self) -> int:
        """The lanes that share one image of an RBM: a power of two that leaves few lanes idle."""
        by_units = max(self.n_units // _LEAST_UNITS_PER_LANE, _SMALLEST_TEAM)
        by_images = LANES // self.n_images
        return min(2 ** int(math.log2(max(by_units, by_images))), LANES)

    @property
    def n_slots(self) -> int:
        """The numbers that each lane keeps of an RBM: `N_SLOTS` in rbm.cu."""
        n_rounds = math.ceil(self.n_images * self.team / LANES)
        return n_rounds * (math.ceil(self.n_units / self.team) + 1)

    @property
    def fits_in_registers(self) -> bool:
        """Otherwise the slots lie in the card's memory."""
        return self.n_slots * self.dtype.itemsize <= _REGISTER_BYTES

    @property
    def programs(self) -> list[Program]:
        """One for each kind of move that it has kernels for."""
        return [*map(self.program, (False,) if self.model == "pairs" else (False, True))]

    def program(self, has_steps: bool = False) -> Program:
        """Return the source with these sizes, for pairs of flips or for any changes."""
        constants = {"IS_COMPLEX": int(self.is_complex), "N_SITES": self.n_sites}
        constants["HAS_STEPS"] = int(has_steps)
        if self.model == "rbm":
            constants |= {"N_UNITS": self.n_units, "N_IMAGES": self.n_images, "TEAM": self.team}
            constants["IN_REGISTERS"] = int(self.fits_in_registers)
        if self.model == "pairs":
            names = "N_UNITS", "N_TERMS", "N_ROWS", "N_COLUMNS", "RANK", "IS_PFAFFIAN"
            constants |= dict(
                zip(names, (self.n_units, self.n_images, *self.tableau[:4]), strict=True)
            )
        return Program(self.model, tuple(constants.items()))

    def work(self, n_walkers: int, n_proposals: int, n_ratios: int) -> launch.Work:
        """Return that of a sweep, or of a call for ratios."""
        n_moves, n_accepted = n_proposals + n_ratios, _USUAL_ACCEPTANCE * n_proposals
        work = launch.Work(n_walkers, skips_unwanted=n_ratios > 0)
        if self.model == "jastrow":
            return work._replace(cached_steps=n_moves + n_accepted * self.n_sites / LANES)
        if self.model == "rbm":
            return work._replace(cached_steps=self.n_slots * (n_moves + self.n_sites / 2))
        accepting = math.prod(self.tableau[:2]) + 3 * (2 * self.n_sites + self.n_units)
        # Reads overlap, but each entry that an accepted move changes is waited for.
        of_a_term = self.n_units / 8 * n_moves + accepting * n_accepted
        return work._replace(memory_steps=math.ceil(self.n_images / LANES) * of_a_term)

    def scratch(self, n_walkers: int) -> list[jax.ShapeDtypeStruct]:
        """Return the buffers in which a launch keeps what does not fit in registers."""
        if self.model != "rbm":
            return []
        shape = (1,) if self.fits_in_registers else (n_walkers, self.n_slots, LANES)
        return [jax.ShapeDtypeStruct(shape, self.dtype)]


class CudaUpdates(NamedTuple):
    """A model's tables, for the kernels `<model>_sweep` and `<model>_ratios`.

    Their parameters are the tables, the cache, the call's own arrays, its results, for a sweep the
    new cache, and the scratch.
    """

    size: ModelSize
    tables: tuple[Array, ...]
    start: Callable[[Array], Cache]
    usable: bool = True
    """The kernels take weights of any size."""
    derivatives: None = None

    def ratios(self, cache: Cache, x: Array, flips: Array, wanted: Array) -> Array:
        """Return psi(x') / psi(x) for each walker and flip that is wanted, and 0 elsewhere."""
        flips = in_pairs(flips).astype(jnp.int32)
        counts = np.array([*flips.shape[1:], len(flips) > 1], np.int32)
        arguments = *cache, counts, flips, x.astype(jnp.int8), wanted
        ratios = jax.ShapeDtypeStruct(wanted.shape, self.size.dtype)
        work = self.size.work(len(x), 0, flips.shape[1])
        return self._launch("ratios", flips.shape[2] > PAIR, work, arguments, (ratios,))[0]

    def sweep(
        self, cache: Cache, chains: Walkers, moves: Moves, noise: Array
    ) -> tuple[Cache, Walkers]:
        """Return the cache and the walkers after one proposal for each row of noise."""
        tables, before = moves.rule.tables, chains._replace(x=chains.x.astype(jnp.int8))._asdict()
        if has_steps := isinstance(tables, Steps):
            sizes = [*tables.sites.shape, chains.x.shape[1] // len(tables.tops)]
            del before["memo"]
        else:
            sizes = [tables.toggles.shape[1]]
        counts = np.array([noise.shape[1], *sizes], np.int32)
        arguments = *cache, counts, *tables, moves.powers.astype(float), noise, *before.values()
        work = self.size.work(len(noise), noise.shape[1], 0)
        found = self._launch("sweep", has_steps, work, arguments, (*before.values(), *cache))
        after = chains._replace(**dict(zip(before, found, strict=False)))
        return found[len(before) :], after._replace(x=after.x.astype(chains.x.dtype))

    def _launch(
        self, kernel: str, has_steps: bool, work: launch.Work, arguments: tuple, results: tuple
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
