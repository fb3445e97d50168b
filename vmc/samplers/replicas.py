"""Replica exchange: each chain is a ladder of walkers that sample ever flatter powers of |psi|."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.errors import InputError
from vmc.parallel.communicator import Communicator, PyTree
from vmc.samplers.base import SamplerState
from vmc.samplers.metropolis import Metropolis
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction

_HISTORY = 0.9
_UNSEEN, _WARMING, _COOLING = 0, 1, 2


class Ladder(NamedTuple):
    """Every leaf has one row for each chain."""

    hotter: Array
    """The walkers of all rungs but the first, [chains, rungs - 1, sites]."""
    betas: Array
    """[chains, rungs], with equal rows."""
    headings: Array
    """Which end each rung's walker has touched last."""
    n_rounds: Array
    round_trips: Array
    acceptance: Array
    swap_rates: Array

    def metrics(self) -> dict[str, Array]:
        """Return what is logged as a mean over the chains."""
        return {
            "replica_beta": self.betas,
            "replica_acceptance": self.acceptance,
            "replica_swap_rate": self.swap_rates,
            "round_trips": self.round_trips[..., None],
        }


@dataclass(frozen=True, eq=False)
class ReplicaExchange(Metropolis):
    """Rung r samples |psi|^(power beta_r). Only the first, with beta = 1, gives samples.

    After each sweep, the even or the odd pairs of neighbours try to swap. The rungs between the two
    ends move toward an equal share of rejected swaps (Syed et al. 2022).

    Args:
        hottest: The last rung's beta. It must be above 0 if the space has no bounds.
    """

    n_replicas: int = 8
    hottest: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_replicas < 2 or not 0 <= self.hottest < 1:
            raise InputError("n_replicas must be at least 2, and hottest from 0 to below 1.")

    def for_measuring(self) -> Self:
        """The ladder adapts, whatever the rule."""
        frozen = self if self.is_frozen else dataclasses.replace(self, is_frozen=True)
        return Metropolis.for_measuring(frozen)

    def init(self, key: Array, comm: Communicator, *system: Array) -> SamplerState:
        def of_rung(rung: Array) -> SamplerState:
            return super(ReplicaExchange, self).init(jax.random.fold_in(key, rung), comm, *system)

        rungs = jax.vmap(of_rung, out_axes=1)(jnp.arange(self.n_replicas))
        zeros = rungs.acceptance
        betas = zeros + self.hottest + (1 - self.hottest) * np.linspace(1, 0, self.n_replicas) ** 2
        counts = zeros[:, 0].astype(int)
        ladder = Ladder(
            rungs.walkers[:, 1:], betas, zeros.astype(int), counts, counts, zeros, zeros[:, 1:]
        )
        return SamplerState(rungs.walkers[:, 0], zeros[:, 0], tuning=rungs.tuning, replicas=ladder)

    def sample(
        self, psi: Wavefunction, state: SamplerState, key: Array, comm: Communicator
    ) -> tuple[SamplerState, Batch]:
        """Advance this rank's ladders."""
        psi, ladder = psi.tabulated(state.walkers), state.replicas
        chain_keys = self._chain_keys(key, comm)
        shape, powers = ladder.betas.shape, self.power * ladder.betas

        def flat(tree: PyTree) -> PyTree:
            return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), tree)

        def advance(carry: tuple[Array, Ladder], index: Array) -> tuple[PyTree, PyTree]:
            keys = jax.vmap(
                lambda key: jax.random.split(jax.random.fold_in(key, index), shape[1] + 1)
            )(chain_keys)
            walk = self._walk(
                psi, flat(carry[0]), flat(keys[:, 1:]), flat(powers), flat(state.tuning), 1
            )
            logs = psi.quick_log_amplitudes(walk.samples[:, 0]).real.reshape(shape)
            walk = jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), walk)
            chances = jnp.exp(jnp.minimum(0, jnp.nan_to_num(-jnp.diff(powers) * jnp.diff(logs))))
            uniforms = jax.vmap(lambda key: jax.random.uniform(key, (shape[1] - 1,)))(keys[:, 0])
            x, after = _swapped(walk.samples[:, :, 0], carry[1], uniforms < chances)
            return (x, after), (x[:, 0], (walk.acceptance, walk.rates, chances))

        start = jnp.concatenate([state.walkers[:, None], ladder.hotter], axis=1), ladder
        (x, ladder), (samples, shares) = jax.lax.scan(
            advance, start, jnp.arange(self.n_discard + self.chain_length)
        )
        acceptance, rates, swap_rates = jax.tree.map(lambda each: each.mean(axis=0), shares)
        ladder = ladder._replace(hotter=x[:, 1:], acceptance=acceptance, swap_rates=swap_rates)
        if not self.is_frozen:
            even = _evened(ladder.betas[0], self._mean_over_chains(swap_rates, comm))
            ladder = ladder._replace(betas=ladder.betas + (1 - _HISTORY) * (even - ladder.betas))
        tuning = self._adapted(state.tuning, rates, comm)
        after = SamplerState(x[:, 0], acceptance[:, 0], tuning=tuning, replicas=ladder)
        return after, self._batch(psi, samples[self.n_discard :].swapaxes(0, 1), comm)


def _swapped(x: Array, ladder: Ladder, accepted: Array) -> tuple[Array, Ladder]:
    """Swap the accepted pairs whose turn it is, and count the walkers that come back."""
    rungs = np.arange(x.shape[1])
    swaps = (accepted & (rungs[:-1] % 2 == ladder.n_rounds[:, None] % 2)).astype(int)
    sources = rungs + jnp.pad(swaps, ((0, 0), (0, 1))) - jnp.pad(swaps, ((0, 0), (1, 0)))
    headings = jnp.take_along_axis(ladder.headings, sources, axis=1)
    last = jnp.where(headings[:, -1] == _UNSEEN, _UNSEEN, _COOLING)
    return jnp.take_along_axis(x, sources[..., None], axis=1), ladder._replace(
        headings=headings.at[:, 0].set(_WARMING).at[:, -1].set(last),
        n_rounds=ladder.n_rounds + 1,
        round_trips=ladder.round_trips + (headings[:, 0] == _COOLING),
    )


def _evened(betas: Array, swap_rates: Array) -> Array:
    """Return the ladder whose rungs cut the summed rejection into equal parts."""
    barrier = jnp.cumsum(jnp.append(0, 1 - swap_rates + 1e-3))
    even = jnp.interp(jnp.linspace(0, barrier[-1], len(betas)), barrier, betas)
    return even.at[0].set(betas[0]).at[-1].set(betas[-1])
