"""Shares a NetKet sampler's work among the ranks.

Between draws, every rank holds the chains and samples of all. So NetKet's own code sees one
ordinary state, and a stored one is free of the rank count.
"""

import functools

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
from jax import Array

from vmc.netket import private
from vmc.netket.wavefunctions import wavefunction
from vmc.parallel.communicator import Communicator
from vmc.parallel.shard import Shard
from vmc.samplers.base import SamplerState
from vmc.samplers.metropolis import Metropolis
from vmc.samplers.rules import SpinMoves
from vmc.spaces.foreign import has_spins, is_constrained
from vmc.spaces.spins import SpinSpace
from vmc.wavefunction.fast_paths import Variables
from vmc.wavefunction.psi import Wavefunction

_WALKERS = "\N{GREEK SMALL LETTER SIGMA}"


def draw(
    state: nk.vqs.MCState, length: int, n_discard: int, comm: Communicator
) -> tuple[Array, nk.sampler.SamplerState]:
    """Return the samples [chains, length, sites] of all ranks, and the sampler's next state."""
    sampler, chains, variables = state.sampler, state.sampler_state, state.variables
    if (ours := _engines_sampler(sampler, length, n_discard)) is not None:
        return _by_engine(ours, comm, wavefunction(state), chains)
    model = private.sampler_model(state)

    def by_netket(
        sampler: nk.sampler.Sampler, chains: nk.sampler.SamplerState, length: int
    ) -> tuple[Array, nk.sampler.SamplerState]:
        chains = sampler.reset(model, variables, chains)
        if n_discard:
            _, chains = sampler.sample(model, variables, state=chains, chain_length=n_discard)
        return sampler.sample(model, variables, state=chains, chain_length=length)

    if comm.size == 1:
        return by_netket(sampler, chains, length)
    if isinstance(chains, nk.sampler.MetropolisSamplerState):
        shard = Shard(sampler.n_chains, comm.rank, comm.size)
        local = sampler.replace(n_chains=shard.size)
        layout = _rows_per_chain(sampler, model, variables)
        samples, after = by_netket(local, _scatter(chains, layout, shard), length)
        return _gather(samples, after, chains.rng, layout, shard, comm)
    if isinstance(sampler, nk.sampler.ARDirectSampler):
        key, own_key = _keys(chains.key, comm.rank)
        samples, _ = by_netket(sampler, chains.replace(key=own_key), -(-length // comm.size))
        return comm.concatenate(samples, axis=1)[:, :length], chains.replace(key=key)
    # Nothing is known of how to split this sampler's state, so every rank repeats its work.
    samples, chains = by_netket(sampler, chains, length)
    return comm.broadcast(samples), chains


def _engines_sampler(sampler: nk.sampler.Sampler, length: int, n_discard: int) -> Metropolis | None:
    """Return the engine's sampler for the same Markov chain, if it has one."""
    if type(sampler) is not nk.sampler.MetropolisSampler or sampler.reset_chains:
        return None
    rule, size = sampler.rule, sampler.hilbert.size
    if sampler.machine_pow != 2 or not has_spins(sampler.hilbert):
        return None
    if type(rule) is nk.sampler.rules.LocalRule and not is_constrained(sampler.hilbert):
        pairs = None
    elif type(rule) is nk.sampler.rules.ExchangeRule and rule.probabilities is None:
        pairs = np.asarray(rule.clusters, np.int32).tobytes()
    else:
        return None
    return _metropolis(size, pairs, sampler.n_chains, length, sampler.sweep_size, n_discard)


@functools.lru_cache(maxsize=32)
def _metropolis(
    size: int, pairs: bytes | None, n_chains: int, length: int, sweep_size: int, n_discard: int
) -> Metropolis:
    singles = np.arange(size if pairs is None else 0)
    rule = SpinMoves(SpinSpace(size), singles, np.frombuffer(pairs or b"", np.int32))
    return Metropolis(
        rule,
        n_samples=n_chains * length,
        n_chains=n_chains,
        sweep_size=sweep_size,
        n_discard=n_discard,
    )


@functools.partial(jax.jit, static_argnums=0)
def _by_engine(
    sampler: Metropolis, comm: Communicator, psi: Wavefunction, chains: nk.sampler.SamplerState
) -> tuple[Array, nk.sampler.SamplerState]:
    walkers, n_chains = getattr(chains, _WALKERS), sampler.n_chains
    local = walkers[comm.shard(n_chains).indices].astype(jnp.int8)
    key, drawn = jax.random.split(chains.rng)
    after, batch = sampler.sample(psi, SamplerState(local, jnp.zeros(len(local))), drawn, comm)
    samples, acceptance = comm.concatenate((batch.walkers[0], after.acceptance))
    samples = samples[:n_chains].astype(walkers.dtype)
    n_proposals = sampler.sweep_size * (sampler.n_discard + sampler.chain_length)
    return samples, with_walkers(chains, samples[:, -1]).replace(
        rng=key,
        n_steps_proc=jnp.asarray(n_proposals * n_chains, int),
        n_accepted_proc=jnp.round(acceptance[:n_chains] * n_proposals).astype(int),
    )


def with_walkers(
    chains: nk.sampler.SamplerState, walkers: Array | np.ndarray
) -> nk.sampler.SamplerState:
    """Return a Metropolis sampler's state at other configurations."""
    return chains.replace(**{_WALKERS: jnp.asarray(walkers, getattr(chains, _WALKERS).dtype)})


def _rows_per_chain(
    sampler: nk.sampler.Sampler, model: object, variables: Variables
) -> tuple[int, ...]:
    """Return how many rows each leaf of the sampler's state has for each chain; 0 if shared."""

    def lengths(n_chains: int) -> np.ndarray:
        init = functools.partial(sampler.replace(n_chains=n_chains).init_state, model)
        leaves = jax.tree.leaves(jax.eval_shape(init, variables, jax.random.key(0)))
        return np.array([(*leaf.shape, 0)[0] for leaf in leaves])

    return tuple((lengths(2) - lengths(1)).tolist())


def _keys(key: Array, rank: int) -> tuple[Array, Array]:
    """Return the next key of all ranks, and one that is this rank's alone."""
    key, drawn = jax.random.split(key)
    return key, jax.random.fold_in(drawn, rank)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _scatter(
    chains: nk.sampler.SamplerState, layout: tuple[int, ...], shard: Shard
) -> nk.sampler.SamplerState:
    leaves, structure = jax.tree.flatten(chains)
    local = [
        leaf[(shard.indices[:, None] * rows + np.arange(rows)).ravel()] if rows else leaf
        for leaf, rows in zip(leaves, layout, strict=True)
    ]
    return jax.tree.unflatten(structure, local).replace(rng=_keys(chains.rng, shard.rank)[1])


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _gather(
    samples: Array,
    local: nk.sampler.SamplerState,
    key: Array,
    layout: tuple[int, ...],
    shard: Shard,
    comm: Communicator,
) -> tuple[Array, nk.sampler.SamplerState]:
    leaves, structure = jax.tree.flatten(local)
    is_key = [jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in leaves]
    data = [jax.random.key_data(a) if flag else a for a, flag in zip(leaves, is_key, strict=True)]
    samples, stacks = comm.gather((samples, data))

    def joined(stack: Array, rows: int, flag: bool) -> Array:
        whole = jax.lax.collapse(stack, 0, 2)[: rows * shard.total] if rows else stack[0]
        return jax.random.wrap_key_data(whole) if flag else whole

    chains = jax.tree.unflatten(structure, list(map(joined, stacks, layout, is_key)))
    n_steps = local.n_steps_proc // shard.size * shard.total
    return joined(samples, 1, False), chains.replace(rng=_keys(key, 0)[0], n_steps_proc=n_steps)
