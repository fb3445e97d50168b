"""Sampling and local values as compiled phases, for training and measuring alike."""

import dataclasses
import enum
import functools

import jax
import numpy as np
from jax import Array

from vmc.errors import InputError
from vmc.io.trees import Arrays, filled_from
from vmc.parallel import host_arrays
from vmc.parallel.communicator import Communicator, Tree
from vmc.parallel.compiling import Call
from vmc.samplers.base import Sampler, SamplerState
from vmc.stats import Stats, Total
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction


class Stream(enum.IntEnum):
    """The independent uses of a seed. Renumbering them would change every stored run."""

    PARAMETERS = 0
    WALKERS = 1
    BURN_IN = 2
    TRAINING = 3
    MEASUREMENT = 4
    """The first pass of the final measurement. The later ones count up from `LATER_PASSES`."""
    CANDIDATES = 5
    POSTERIOR = 6
    SETBACKS = 7
    BY_HAND = 9
    """The batches that a script asks a `VariationalState` for."""
    DEFECTS = 10
    TRANSFER = 11
    DRIFT = 12
    FOLLOW_UPS = 13
    PROJECTOR = 14
    """Its first walkers."""
    SPECTRUM = 15
    LATER_PASSES = 1000


@jax.jit
def random_key(seed: Array | int, stream: Stream | Array, index: Array | int = 0) -> Array:
    """Return the key for one use of a seed. No rank's number enters it."""
    key = jax.random.key(seed, impl="threefry2x32")
    return jax.random.fold_in(jax.random.fold_in(key, stream), index)


class Chains:
    """A sampler on the ranks of a communicator, compiled once for all its uses."""

    def __init__(self, sampler: Sampler, seed: int, comm: Communicator) -> None:
        self.sampler, self.seed, self.comm = sampler, seed, comm
        self._sample = jax.jit(lambda *arguments: sampler.sample(*arguments))
        self._parts: dict[Sampler, Chains] = {}
        self.total: Total = functools.partial(host_arrays.summed, comm.world)

    @functools.cached_property
    def measuring(self) -> "Chains":
        """The chains for final results. At another power, walkers need a new burn-in."""
        sampler = self.sampler.for_measuring()
        return self if sampler is self.sampler else Chains(sampler, self.seed, self.comm)

    def scatter(self) -> SamplerState:
        """Return chains at their random starting points."""
        return self.sampler.init(random_key(self.seed, Stream.WALKERS), self.comm)

    def sample(
        self, psi: Wavefunction, state: SamplerState, stream: int, index: Array | int
    ) -> tuple[SamplerState, Batch]:
        """Draw the batch with this index in a stream."""
        return self.sampling(psi, state, stream, index)()

    def sampling(
        self, psi: Wavefunction, state: SamplerState, stream: int, index: Array | int
    ) -> Call:
        """Return `sample` as a call that is not yet made."""
        return Call(
            self._sample, (psi, state, random_key(self.seed, int(stream), index), self.comm)
        )

    def burn_in(
        self, psi: Wavefunction, state: SamplerState, index: int = 0, flat_from: float | None = None
    ) -> SamplerState:
        """Let the chains forget where they were. `index` counts the burn-ins before this one.

        It ends early at the acceptance `flat_from`, where random walkers are nearly samples.
        """
        n_batches = self.sampler.burn_in_batches
        for batch in range(index * n_batches, (index + 1) * n_batches):
            state = jax.block_until_ready(
                self.sample(psi, state.worn_out(), Stream.BURN_IN, batch)[0]
            )
            if flat_from is not None and self.acceptance(state) >= flat_from:
                break
        return state

    def of_member(self, state: SamplerState, index: int) -> tuple["Chains", SamplerState]:
        """Return the chains on which one member's observables are measured."""
        sampler, walkers = self.sampler.of_member(state, index)
        if sampler is not self.sampler and sampler not in self._parts:
            self._parts[sampler] = Chains(sampler, self.seed, self.comm)
        chains = self._parts.get(sampler, self)
        return chains, walkers or chains.scatter()

    def acceptance(self, state: SamplerState) -> float:
        """Return the share of proposals that all chains accepted in their last batch."""
        rates = np.asarray(state.acceptance)[self.comm.shard(self.sampler.n_chains).is_real]
        return float(self.total(rates.sum(dtype=float, keepdims=True))[0] / self.sampler.n_chains)

    def gather(self, values: Array | np.ndarray) -> np.ndarray:
        """Join [members, chains, ...] of all ranks, padding included, on every rank."""
        return np.asarray(_joined(self.comm, values))

    def statistics(self, values: Array | np.ndarray, weights: Array | np.ndarray) -> list[Stats]:
        """Summarise each member over all ranks, from this rank's [members, chains, length]."""
        pairs = zip(np.asarray(values), np.asarray(weights), strict=True)
        return [self.sampler.statistics(*pair, self.total) for pair in pairs]

    def real_statistics(
        self, values: Array | np.ndarray, weights: Array | np.ndarray
    ) -> list[Stats]:
        """Summarise a Hermitian operator. Imaginary parts add to its variance, not to its error."""
        real = self.statistics(np.asarray(values).real, weights)
        if not np.iscomplexobj(values):
            return real
        weights = np.asarray(weights)
        imag = np.where(weights > 0, np.asarray(values).imag, 0)
        sums = self.total(np.array([(weights * imag**k).sum(axis=(1, 2)) for k in range(3)]))
        added = np.maximum(sums[2] / sums[0] - (sums[1] / sums[0]) ** 2, 0).tolist()
        pairs = zip(real, added, strict=True)
        return [dataclasses.replace(part, variance=part.variance + more) for part, more in pairs]


_joined = jax.jit(functools.partial(Communicator.concatenate, axis=1))


def all_rows(shard: Tree, chains: Chains, n_rows: int | None = None) -> Tree:
    """Join the ranks' shards on rank 0, without padding. The others get no rows.

    Args:
        n_rows: Those of all ranks, if there is not one for each chain.
    """

    def joined(leaf: np.ndarray) -> np.ndarray:
        rows = np.frombuffer(chains.comm.world.collect(leaf.tobytes()), leaf.dtype)
        return rows.reshape(-1, *leaf.shape[1:])[: n_rows or chains.sampler.n_chains]

    return jax.tree.map(joined, jax.device_get(shard))


def own_rows(stored: np.ndarray, chains: Chains, n_rows: int | None = None) -> np.ndarray:
    """Invert `all_rows`, for one array. Its rows repeat if there are too few."""
    n_rows, comm = n_rows or chains.sampler.n_chains, chains.comm
    return host_arrays.scattered(comm.world, stored[:n_rows], comm.shard(n_rows).size)


def own_chains(arrays: Arrays, chains: Chains) -> tuple[SamplerState, bool]:
    """Return this rank's shard of the stored chains, whose rows only rank 0 needs to have.

    What was stored for another kind of sampler starts anew. The flag is true if nothing did.
    """
    names = sorted(name for name in arrays if name.startswith("chains/"))
    rows = {name: own_rows(arrays[name], chains) for name in names}
    state, is_whole = chains.scatter(), True
    for field in dataclasses.fields(state):
        if (template := getattr(state, field.name)) is not None:
            try:
                stored = filled_from(rows, template, f"chains/{field.name}")
                state = state.replace(**{field.name: stored})
            except InputError:
                is_whole = False
    return state, is_whole
