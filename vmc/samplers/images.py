"""Chains for a projected state, whose moves cost no more than those of a single image."""

import dataclasses
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp

from vmc.errors import InputError
from vmc.kernels.chunks import map_chunks
from vmc.kernels.flips import PAIR
from vmc.kernels.updates import HasLogTerms
from vmc.parallel.communicator import Communicator
from vmc.samplers.base import SamplerState
from vmc.samplers.metropolis import Metropolis
from vmc.wavefunction.batch import WEIGHT_OF_ROUNDING, Batch, normalised, off_the_nodes
from vmc.wavefunction.fast_paths import Projection
from vmc.wavefunction.psi import Wavefunction


@dataclass(frozen=True, eq=False)
class ImageMixture(Metropolis):
    """For psi(x) = sum over g of t_g(x), with t_g(x) = w_g phi(gx), it samples sum of |t_g|^power.

    A chain y walks on phi alone, and a sample is x = g^-1 y for a g drawn by |w_g|^power. Only then
    are all images built, for the weight |psi|^2 over that mixture. At power 2, it is at most their
    number. The next batch starts from an image of the last sample, drawn by |t_g|^power, so that
    no chain stays in one of several valleys that the group relates.

    Args:
        image_sweeps: The sweeps on phi between two samples.
    """

    image_sweeps: int = dataclasses.field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_sweeps < 1:
            raise InputError("image_sweeps must be at least 1.")

    def sample(
        self, psi: Wavefunction, state: SamplerState, key: Array, comm: Communicator
    ) -> tuple[SamplerState, Batch]:
        """Advance this rank's chains. A psi that sums no images gets plain sweeps."""
        # A table has all amplitudes at the price of one.
        if psi.ansatz.listed or (projection := psi.ansatz.paths.projection) is None:
            return super().sample(psi, state, key, comm)
        parts, n_chains = projection(psi.variables), len(state.walkers)
        keys, powers = self._chain_keys(key, comm), jnp.full(n_chains, float(self.power))
        n_sweeps = (self.n_discard + self.chain_length) * self.image_sweeps
        walk = self._walk(psi.summand(parts), state.walkers, keys, powers, state.tuning, n_sweeps)
        visited = walk.samples[:, self.image_sweeps - 1 :: self.image_sweeps][:, self.n_discard :]

        keys = self._further_keys(key, comm)
        lots = jax.vmap(lambda key: jax.random.uniform(key, (self.chain_length + 1,)))(keys)
        elements = _drawn(jnp.abs(parts.weights) ** self.power, lots[:, 1:])
        samples = parts.preimage(visited, elements)
        rows = jax.lax.collapse(samples, 0, 2)
        terms = _log_terms(psi, parts, rows)
        weights, log_norm = self._weights(terms, comm)
        rows = off_the_nodes(rows, weights, comm).reshape(samples.shape)
        batch = Batch(rows[None], weights.reshape(1, n_chains, -1), log_norm[None])

        last = self.power * terms.real.reshape(n_chains, self.chain_length, -1)[:, -1]
        walkers = parts.image(samples[:, -1], _drawn(jax.nn.softmax(last), lots[:, 0]))
        tuning = self._adapted(state.tuning, walk.rates, comm)
        return SamplerState(walkers, walk.acceptance, tuning=tuning), batch

    def _weights(self, terms: Array, comm: Communicator) -> tuple[Array, Array]:
        """Return the samples' weights and their `log_norm`. The images cancel on a node of psi."""
        log_psi = logsumexp(terms, axis=1).real
        is_real = comm.shard(self.n_chains).is_real.repeat(self.chain_length)
        counts = is_real & (2 * (log_psi - terms.real.max(axis=1)) > math.log(WEIGHT_OF_ROUNDING))
        log_weights = self.target * log_psi - logsumexp(self.power * terms.real, axis=1)
        return normalised(jnp.where(counts, log_weights, -jnp.inf), comm)


def _drawn(chances: Array, lots: Array) -> Array:
    """Return an index into the last axis of the chances, for each uniform number."""
    sums = jnp.cumsum(chances, axis=-1)
    return (sums[..., :-1] <= lots[..., None] * sums[..., -1:]).sum(axis=-1)


def _log_terms(psi: Wavefunction, parts: Projection, x: Array) -> Array:
    """Return log t_g(x), [n, images], up to a phase of each walker."""

    def by_a_kernel(x: Array) -> Array:
        spins = psi.levels.unary(x)
        return psi.with_updates(lambda updates: updates.log_terms(spins), PAIR)  # type: ignore[attr-defined]

    def by_phi(x: Array) -> Array:
        return parts.log_terms(x, psi.summand(parts).quick_log_amplitudes)

    has_a_kernel = psi.ask_updates(lambda updates: isinstance(updates, HasLogTerms))
    return map_chunks(by_a_kernel if has_a_kernel else by_phi, x, psi.ansatz.chunk_size)
