"""Metropolis-Hastings chains."""

import dataclasses
import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
from jax import Array

from vmc.errors import InputError
from vmc.kernels.chunks import map_chunks
from vmc.kernels.updates import Cache, HasLargeCache, Moves, Updates, Walkers
from vmc.parallel.communicator import Communicator, PyTree
from vmc.samplers.base import SamplerState
from vmc.samplers.rules import Conditions, Rule, TunedRule, follows_its_tables
from vmc.spaces.base import Space
from vmc.stats import chain_statistics
from vmc.wavefunction.batch import Batch, normalised
from vmc.wavefunction.psi import Wavefunction

_BURN_IN_PROPOSALS_PER_SITE = 100
_RESOLUTION = 2**20


def default_sweep_size(n_sites: int) -> int:
    """Return one proposal for each site, made odd.

    While nearly all moves are accepted, an even number of flips would trap each chain
    among the configurations of its starting parity.
    """
    return n_sites | 1


def default_burn_in(n_sites: int, sweep_size: int) -> int:
    """Return the samples to discard at first: the same work whatever the sweep's size."""
    return -(-_BURN_IN_PROPOSALS_PER_SITE * n_sites // sweep_size)


def flattened_power(n_sites: int, flattest: float = 1.0) -> float:
    """Return a power below 2. The weights' spread grows with the sites, so it must approach 2."""
    return round(max(flattest, 2 - 18 / n_sites), 2)


class Walk(NamedTuple):
    """Where each chain has been, and how easily it moved."""

    samples: Array
    """[chains, sweeps, sites]"""
    acceptance: Array
    rates: Array | None
    """For a tuned rule: the acceptance of each kind of move, [chains, kinds]."""


@dataclass(frozen=True, eq=False)
class Metropolis:
    """Markov chains that persist from one batch to the next. Counts are totals over all ranks.

    Args:
        rule: Proposes the moves.
        n_samples: Samples in a batch, rounded up to a multiple of `n_chains`.
        n_chains: Independent chains.
        sweep_size: Proposals between two samples of a chain.
        n_discard: Samples of each chain dropped before each batch.
        n_burn_in: Samples of each chain dropped once, at the start.
        power: The chains sample |psi|^power, and weights restore |psi|^2. Below 2, they see
            more of the rare configurations, where a state with signs is hardest to learn.
        measuring_power: The same for final results. Only a sharply peaked state gains from it.
        target: The weights give the distribution |psi|^target.
        is_frozen: Whether the moves no longer adapt, as detailed balance needs.
    """

    rule: Rule | TunedRule
    _: KW_ONLY
    n_samples: int = 1024
    n_chains: int = 256
    sweep_size: int = None  # type: ignore[assignment]
    n_discard: int = 0
    n_burn_in: int = None  # type: ignore[assignment]
    power: float = 2.0
    measuring_power: float = 2.0
    target: float = 2.0
    is_frozen: bool = False

    statistics = staticmethod(chain_statistics)
    is_exact = False

    def __post_init__(self) -> None:
        fill, size = functools.partial(object.__setattr__, self), self.space.size
        if self.sweep_size is None:
            fill("sweep_size", default_sweep_size(size))
        counts, discarded = (self.n_samples, self.n_chains, self.sweep_size), self.n_burn_in or 0
        if min(counts) < 1 or min(self.n_discard, discarded) < 0:
            raise InputError(
                "n_samples, n_chains and sweep_size must be at least 1, and n_discard and "
                "n_burn_in at least 0."
            )
        if not (0 < self.power <= 2 and 0 < self.measuring_power <= 2):
            raise InputError("power and measuring_power must be above 0 and at most 2.")
        if self.n_burn_in is None:
            fill("n_burn_in", default_burn_in(size, self.sweep_size))
        fill("n_samples", self.chain_length * self.n_chains)

    @property
    def space(self) -> Space:
        return self.rule.space

    @property
    def chain_length(self) -> int:
        """The samples of each chain in a batch."""
        return -(-self.n_samples // self.n_chains)

    @property
    def burn_in_batches(self) -> int:
        return -(-self.n_burn_in // (self.n_discard + self.chain_length))

    def for_measuring(self) -> Self:
        is_fixed = self.is_frozen or not isinstance(self.rule, TunedRule)
        if is_fixed and self.power == self.measuring_power:
            return self
        return dataclasses.replace(self, power=self.measuring_power, is_frozen=True)

    def for_tails(self) -> Self:
        """Return a sampler for quantities that are large where psi is small."""
        power = min(self.measuring_power, flattened_power(self.space.size, 0.7))
        return dataclasses.replace(self, measuring_power=power)

    def of_member(self, state: SamplerState, index: int) -> tuple[Self, SamplerState]:
        return self, state

    def batches_for(self, n_samples: int) -> int:
        """Return how many batches hold at least this many samples."""
        return -(-n_samples // self.n_samples)

    def init(self, key: Array, comm: Communicator, *system: Array) -> SamplerState:
        """Return this rank's chains at random configurations, of one system of a family."""
        walkers, tuning = self._random_walkers(key, comm, *system), None
        if isinstance(self.rule, TunedRule):
            tuning = jnp.tile(jnp.array(self.rule.initial_tuning, float), (len(walkers), 1))
        return SamplerState(walkers, jnp.zeros(len(walkers)), tuning=tuning)

    def sample(
        self, psi: Wavefunction, state: SamplerState, key: Array, comm: Communicator
    ) -> tuple[SamplerState, Batch]:
        """Advance this rank's chains. At power 2 and with fixed moves, that takes no collective."""
        psi, powers = psi.tabulated(state.walkers), jnp.full(len(state.walkers), float(self.power))
        keys, n_sweeps = self._chain_keys(key, comm), self.n_discard + self.chain_length
        walk = self._walk(psi, state.walkers, keys, powers, state.tuning, n_sweeps)
        tuning = self._adapted(state.tuning, walk.rates, comm)
        after = SamplerState(walk.samples[:, -1], walk.acceptance, tuning=tuning)
        return after, self._batch(psi, walk.samples[:, self.n_discard :], comm)

    def _batch(self, psi: Wavefunction, samples: Array, comm: Communicator) -> Batch:
        is_real = comm.shard(self.n_chains).is_real
        weights = jnp.broadcast_to(is_real[:, None] / self.n_samples, samples.shape[:2])
        if self.power == self.target:
            return Batch(samples[None], weights[None])
        log_psi = psi.quick_log_amplitudes(jax.lax.collapse(samples, 0, 2)).reshape(weights.shape)
        log_weights = jnp.log(weights) + (self.target - self.power) * log_psi.real
        weights, log_norm = normalised(log_weights, comm)
        return Batch(samples[None], weights[None], log_norm[None])

    def _adapted(
        self, tuning: Array | None, rates: Array | None, comm: Communicator
    ) -> Array | None:
        if self.is_frozen or tuning is None or rates is None:
            return tuning
        return cast(TunedRule, self.rule).adapted(tuning, self._mean_over_chains(rates, comm))

    def _mean_over_chains(self, values: Array, comm: Communicator) -> Array:
        """Average shares from 0 to 1 in whole numbers, whose sum no rank count can change."""
        is_real = comm.shard(self.n_chains).is_real
        counts = jnp.round(values * _RESOLUTION).astype(int).T
        counts = jnp.where(is_real, counts, 0).sum(axis=-1).T
        return comm.sum(counts) / (_RESOLUTION * self.n_chains)

    @functools.partial(jax.jit, static_argnums=0)
    def _random_walkers(self, key: Array, comm: Communicator, *system: Array) -> Array:
        draw = getattr(self.rule, "initial_walker", self.space.random_state)
        return jax.vmap(lambda key: draw(key, *system))(self._chain_keys(key, comm))

    def _chain_keys(self, key: Array, comm: Communicator) -> Array:
        indices = comm.shard(self.n_chains).indices
        return jax.vmap(jax.random.fold_in, (None, 0))(key, indices)

    def _further_keys(self, key: Array, comm: Communicator) -> Array:
        """Return keys for what a chain draws after its walk, apart from those of its moves."""
        return self._chain_keys(jax.random.fold_in(key, 2**31), comm)

    def _walk(
        self,
        psi: Wavefunction,
        x: Array,
        keys: Array,
        powers: Array,
        tuning: Array | None,
        n_sweeps: int,
    ) -> Walk:
        """Take sweeps from x, where each walker has a key, a power and a tuning of its own."""

        def run(
            updates: Updates, x: Array, keys: Array, powers: Array, tuning: Array | None
        ) -> Walk:
            rule: Any = self.rule
            if tuning is not None:
                rule = rule.under(Conditions(psi.log_model, powers, tuning))

            def advance(carry: tuple[Cache, Walkers], index: Array) -> tuple[PyTree, Array]:
                def draw(key: Array) -> Array:
                    return rule.noise(jax.random.fold_in(key, index), self.sweep_size)

                cache, chains = updates.sweep(*carry, Moves(rule, powers), jax.vmap(draw)(keys))
                return (cache, chains), chains.x

            start = updates.start(x), Walkers(x, rule.start(x), jnp.zeros(len(x), int))
            (_, (_, memo, accepted)), samples = jax.lax.scan(advance, start, jnp.arange(n_sweeps))
            n_proposals = self.sweep_size * n_sweeps
            rates = None if tuning is None else rule.rates(memo, self.sweep_size) / n_sweeps
            return Walk(samples.swapaxes(0, 1), accepted / n_proposals, rates)

        def in_chunks(updates: Updates) -> Walk:
            chains = x if n_flips is None else psi.levels.unary(x), keys, powers, tuning
            size = psi.ansatz.chunk_size
            if isinstance(updates, HasLargeCache):
                size = min(size, updates.most_walkers)
            return map_chunks(lambda rows: run(updates, *rows), chains, size)

        n_flips = self.rule.n_flips
        walk = psi.with_updates(in_chunks, n_flips, follows_its_tables(self.rule))
        if n_flips is None:
            return walk
        return walk._replace(samples=psi.levels.from_unary(walk.samples).astype(x.dtype))
