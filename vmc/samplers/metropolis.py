"""Metropolis-Hastings chains."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from vmc.batch import Batch, normalised
from vmc.chunks import map_chunks
from vmc.errors import InputError
from vmc.flips import CompiledUpdates, Updates
from vmc.parallel.communicator import Communicator
from vmc.parallel.shard import Shard
from vmc.samplers.base import SamplerState
from vmc.samplers.rules import Rule, SpinMoves
from vmc.stats import chain_statistics
from vmc.wavefunction import Wavefunction

_BURN_IN_PROPOSALS_PER_SITE = 100


def default_sweep_size(n_sites: int) -> int:
    """Return one proposal for each site, made odd.

    While nearly all moves are accepted, an even number of flips would trap each chain
    among the configurations of its starting parity.
    """
    return n_sites | 1


def default_burn_in(n_sites: int, sweep_size: int) -> int:
    """Return the samples to discard at first: the same work whatever the sweep's size."""
    return -(-_BURN_IN_PROPOSALS_PER_SITE * n_sites // sweep_size)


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
    """

    statistics = staticmethod(chain_statistics)
    is_exact = False
    target = 2.0
    """The weights give the distribution |psi|^target."""

    def __init__(
        self,
        rule: Rule,
        *,
        n_samples: int = 1024,
        n_chains: int = 256,
        sweep_size: int | None = None,
        n_discard: int = 0,
        n_burn_in: int | None = None,
        power: float = 2.0,
    ) -> None:
        self.rule, self.space = rule, rule.space
        self.sweep_size = default_sweep_size(self.space.size) if sweep_size is None else sweep_size
        if min(n_samples, n_chains, self.sweep_size) < 1 or min(n_discard, n_burn_in or 0) < 0:
            raise InputError(
                "n_samples, n_chains and sweep_size must be at least 1, and n_discard and "
                "n_burn_in at least 0."
            )
        if not 0 < power <= 2:
            raise InputError(f"power is {power}, but it must be above 0 and at most 2.")
        self.n_chains, self.n_discard, self.power = n_chains, n_discard, float(power)
        self.chain_length = -(-n_samples // n_chains)
        self.n_samples = self.chain_length * n_chains
        if n_burn_in is None:
            n_burn_in = default_burn_in(self.space.size, self.sweep_size)
        self.burn_in_batches = -(-n_burn_in // (n_discard + self.chain_length))

    def for_measuring(self) -> "Metropolis":
        """Return a sampler of |psi|^2: weights that are normalised batch by batch are biased."""
        if self.power == self.target:
            return self
        plain = copy.copy(self)
        plain.power = self.target
        return plain

    def of_state(self, state: SamplerState, index: int) -> tuple["Metropolis", SamplerState]:
        """Return these chains."""
        return self, state

    def batches_for(self, n_samples: int) -> int:
        """Return how many batches hold at least this many samples."""
        return -(-n_samples // self.n_samples)

    def init(self, key: Array, comm: Communicator) -> SamplerState:
        """Return this rank's chains at random configurations."""
        walkers = self._random_walkers(key, comm)
        return SamplerState(walkers, jnp.zeros(len(walkers)))

    def sample(
        self, psi: Wavefunction, state: SamplerState, key: Array, comm: Communicator
    ) -> tuple[SamplerState, Batch]:
        """Advance this rank's chains. At power 2, that takes no collective."""
        chains = state.walkers, self._chain_keys(key, comm)

        def run(updates: Updates | CompiledUpdates) -> tuple[Array, Array]:
            return map_chunks(lambda c: self._run(updates, *c), chains, psi.ansatz.chunk_size)

        samples, accepted = psi.with_updates(run, self.rule.n_flips)
        n_proposals = self.sweep_size * (self.n_discard + self.chain_length)
        is_real = Shard(self.n_chains, comm.rank, comm.size).is_real
        weights = jnp.broadcast_to(is_real[:, None] / self.n_samples, samples.shape[:2])
        if self.power != self.target:
            log_psi = psi.log_amplitudes(jax.lax.collapse(samples, 0, 2)).reshape(weights.shape)
            weights = normalised(jnp.log(weights) + (self.target - self.power) * log_psi.real, comm)
        return SamplerState(samples[:, -1], accepted / n_proposals), Batch(
            samples[None], weights[None]
        )

    @functools.partial(jax.jit, static_argnums=(0, 2))
    def _random_walkers(self, key: Array, comm: Communicator) -> Array:
        return jax.vmap(self.space.random_state)(self._chain_keys(key, comm))

    def _chain_keys(self, key: Array, comm: Communicator) -> Array:
        indices = Shard(self.n_chains, comm.rank, comm.size).indices
        return jax.vmap(jax.random.fold_in, (None, 0))(key, indices)

    def _run(
        self, updates: Updates | CompiledUpdates, x: Array, keys: Array
    ) -> tuple[Array, Array]:
        """Return samples [chains, length, sites], and each chain's accepted proposals."""
        sweep = self._sweep(updates)

        def advance(carry: Any, index: Array) -> tuple[Any, Array]:
            def draw(key: Array) -> Array:
                return self.rule.noise(jax.random.fold_in(key, index), self.sweep_size)

            cache, chains = sweep(jax.vmap(draw)(keys), *carry)
            return (cache, chains), chains[0]

        start = updates.start(x), (x, self.rule.start(x), jnp.zeros(len(x), int))
        indices = jnp.arange(self.n_discard + self.chain_length)
        (_, (_, _, accepted)), samples = jax.lax.scan(advance, start, indices)
        return samples[self.n_discard :].swapaxes(0, 1), accepted

    def _sweep(self, updates: Updates | CompiledUpdates) -> Callable[[Array, Any, Any], Any]:
        """Return (noise, cache, (x, memo, accepted)) -> (cache, (x, memo, accepted))."""
        rule = self.rule
        if isinstance(updates, CompiledUpdates):
            assert isinstance(rule, SpinMoves)
            moves = jnp.asarray(rule.sites), jnp.asarray(rule.toggles), jnp.array([self.power])
            return lambda noise, cache, chains: updates.sweep((*moves, noise), cache, chains)

        def step(carry: Any, noise: Array) -> tuple[Any, None]:
            cache, (x, memo, accepted) = carry
            proposal, correction, new_memo = rule.propose(memo, x, noise)
            log_ratio, new_cache = updates.propose(cache, x, proposal)
            # The ratio of two zeros is NaN. A walker that started on a node must walk off it.
            probability = jnp.where(
                jnp.isnan(log_ratio.real), 1, jnp.exp(self.power * log_ratio.real)
            )
            accept = noise[:, -1] < probability * correction

            def choose(new: Array, old: Array) -> Array:
                return jnp.where(accept.reshape(-1, *(1,) * (old.ndim - 1)), new, old)

            cache, x, memo = jax.tree.map(
                choose, (new_cache, proposal.x, new_memo), (cache, x, memo)
            )
            return (cache, (x, memo, accepted + accept)), None

        return lambda noise, *carry: jax.lax.scan(step, carry, noise.swapaxes(0, 1))[0]
