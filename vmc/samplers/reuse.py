"""Keeps a batch while weights can still make it one of the present psi."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from vmc.parallel.communicator import Communicator
from vmc.samplers.base import SamplerState
from vmc.samplers.composed import Composed
from vmc.samplers.metropolis import Metropolis
from vmc.wavefunction.batch import Batch, effective_share, normalised
from vmc.wavefunction.psi import Wavefunction


class Kept(NamedTuple):
    """The last batch that was drawn. Every leaf has one row for each chain."""

    samples: Array
    weights: Array
    log_psi: Array
    """Re log psi at the time."""
    uses_left: Array
    share: Array
    """ESS / n at the last use."""
    was_reused: Array

    def metrics(self) -> dict[str, Array]:
        """Return what is logged as a mean over the chains."""
        return {"ess": self.share[..., None], "reused": self.was_reused[..., None]}


@dataclass(frozen=True, eq=False)
class Reusing(Composed):
    """Reweights by |psi / psi_then|^2 while ESS / n is at least `least_share`.

    Steps that fit the noise of one batch need not lower its ESS, so a batch also wears out.
    """

    inner: Metropolis
    least_share: float
    most_reuses: int

    def for_measuring(self) -> Metropolis:
        return self.inner.for_measuring()

    def of_member(self, state: SamplerState, index: int) -> tuple[Metropolis, SamplerState]:
        """Return the chains without the batch."""
        return self.inner, state.replace(kept=None)

    def init(self, key: Array, comm: Communicator, *system: Array) -> SamplerState:
        state = self.inner.init(key, comm, *system)
        samples = state.walkers[:, None].repeat(self.inner.chain_length, axis=1)
        ones, zeros = jnp.ones(samples.shape[:2]), jnp.zeros(len(samples))
        return state.replace(kept=Kept(samples, ones, ones, zeros, zeros, zeros))

    def sample(
        self, psi: Wavefunction, state: SamplerState, key: Array, comm: Communicator
    ) -> tuple[SamplerState, Batch]:
        """Return the kept batch with new weights, or else a new one."""
        kept, psi = state.kept, psi.tabulated(state.walkers)
        # A resumed run may have other padding than the one that stored the weights.
        is_real = comm.shard(self.n_chains).is_real[:, None]

        def log_psi(samples: Array) -> Array:
            logs = psi.quick_log_amplitudes(jax.lax.collapse(samples, 0, 2))
            return logs.real.reshape(samples.shape[:2])

        def counted(uses_left: ArrayLike, share: ArrayLike, was_reused: float) -> dict[str, Array]:
            values = {"uses_left": uses_left, "share": share, "was_reused": was_reused}
            return {name: jnp.zeros_like(kept.share) + value for name, value in values.items()}

        before, changes = is_real * kept.weights, 2 * (log_psi(kept.samples) - kept.log_psi)
        share = effective_share(before, changes, comm)

        def reuse() -> tuple[SamplerState, Array]:
            after = kept._replace(**counted(kept.uses_left - 1, share, 1))
            return state.replace(kept=after), normalised(jnp.log(before) + changes, comm)[0]

        def draw() -> tuple[SamplerState, Array]:
            after, batch = self.inner.sample(psi, state, key, comm)
            (samples,), (weights,) = batch.walkers, batch.weights
            new = Kept(samples, weights, log_psi(samples), **counted(self.most_reuses, 1, 0))
            return after.replace(kept=new), weights

        is_good = (kept.uses_left[0] > 0) & (share >= self.least_share)
        after, weights = jax.lax.cond(is_good, reuse, draw)
        return after, Batch(after.kept.samples[None], weights[None])
