"""One pass over fresh samples of a frozen state, which serves any number of estimators."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.io.text import Json
from vmc.kernels.chunks import sum_chunks, sum_wanted
from vmc.measure.accumulators import Blocks
from vmc.measure.pace import Cost, Length, Pace
from vmc.measure.tally import Tally, Totals, n_groups_of
from vmc.parallel import devices
from vmc.parallel.communicator import Communicator
from vmc.parallel.compile_time import working_seconds
from vmc.phase import Journal, Page, Phase, Report, carry_out
from vmc.samplers.base import SamplerState
from vmc.samplers.chains import Chains
from vmc.spaces.base import Space
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction

_FEWEST_SAMPLES_TAKEN = 16


class SampleRows(NamedTuple):
    """A chunk of samples."""

    x: Array
    energies: Array
    partners: Array
    """For an estimator `OfPairs`: the sample of another chain, in the same block."""
    partner_weights: Array
    """About 1, or 0 where a sample has no partner. The row's own weight is applied for it."""


class OfTheStateItself:
    """Marks an estimator that is no operator's local value, so that a projector leaves it out."""


class OfPairs(OfTheStateItself):
    """Marks an estimator that needs `partners`."""


class Estimator(Protocol):
    """Real channels whose means give some results. It is a pytree, and an argument of jit.

    It may have `diagonal_names`: the results that depend on the configurations alone.
    """

    @property
    def names(self) -> tuple[str, ...]:
        """The keys of `results`."""

    @property
    def n_channels(self) -> int:
        """The width of `channels`."""

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        """Return [n, channels]."""

    def results(self, blocks: Blocks) -> dict[str, Json]:
        """Return an entry of result.json for each name."""


def rows_at_once(estimator: Estimator, psi: Wavefunction) -> int:
    """Return the most samples for one call of `channels`."""
    n_entries = devices.planned().table_bytes // 16
    return max(1, min(psi.ansatz.chunk_size, n_entries // estimator.n_channels))


def _partners(walkers: Array, chains: Array, comm: Communicator) -> Array:
    """Return the rows of chain c ^ 1 for this rank's chains c, [chains, length, numbers]."""
    before, after = walkers[:1], walkers[-1:]
    if len(walkers) % 2:
        # Only then does a pair lie across two ranks.
        firsts, lasts = comm.concatenate((before, after))
        before, after = lasts[comm.index - 1][None], firsts[(comm.index + 1) % comm.size][None]
    is_second = (chains % 2 == 1)[:, None, None]
    padded = jnp.concatenate([before, walkers, after])
    # The two chains of a pair would otherwise compute the same numbers.
    return jnp.where(is_second, jnp.roll(padded[:-2], 1, axis=1), padded[2:])


@functools.partial(jax.jit, static_argnums=(1, 2))
def _sum_by_group(
    comm: Communicator,
    space: Space,
    n_chains: int,
    estimators: Sequence[Estimator],
    psi: Wavefunction,
    batch: Batch,
    energies: Array,
    thinning: tuple[int, int] | None,
) -> list[Array]:
    """Return this rank's sums, and then its weights. Pairs of chains are dealt out to groups.

    Args:
        thinning: A stride, and the batch's index, which moves on the rows that are taken.
    """
    psi = psi.tabulated(batch.rows).confined(space)
    chains = jnp.asarray(comm.shard(n_chains).indices)
    length, n_groups = batch.weights.shape[2], n_groups_of(n_chains)
    others = [batch.walkers[0], n_chains * length * batch.weights[0, ..., None]]
    if any(isinstance(estimator, OfPairs) for estimator in estimators):
        others = [_partners(each, chains, comm) for each in others]
    partners, their_weights = (jax.lax.collapse(each, 0, 2) for each in others)
    has_partner = ((chains ^ 1) < n_chains).repeat(length)
    rows = SampleRows(batch.rows, energies.ravel(), partners, has_partner * their_weights[:, 0])
    groups, weights = (chains // 2 % n_groups).repeat(length), batch.weights.ravel()
    if thinning is not None:
        stride, index = thinning
        places = (chains[:, None] // 2 * length + jnp.arange(length) + index).ravel()
        weights = jnp.where(places % stride == 0, weights, 0)

    def total(estimator: Estimator) -> Array:
        def add(chunk: tuple[SampleRows, Array], weights: Array) -> Array:
            terms = weights[:, None] * estimator.channels(psi, chunk[0])
            terms = jnp.where(weights[:, None] > 0, terms, 0)
            return jax.ops.segment_sum(terms, chunk[1], n_groups)

        chunk_size = rows_at_once(estimator, psi)
        if thinning is None:
            return sum_chunks(add, (rows, groups), weights, chunk_size)

        def add_taken(taken: Array, _: Array, is_real: Array) -> Array:
            chunk = jax.tree.map(lambda leaf: leaf[taken], (rows, groups))
            return add(chunk, weights[taken] * is_real)

        return sum_wanted(add_taken, weights[:, None] > 0, chunk_size)

    return [*map(total, estimators), jax.ops.segment_sum(weights, groups, n_groups)]


@jax.jit
def _reweighted(comm: Communicator, batch: Batch, psi: Wavefunction, other: Wavefunction) -> Batch:
    """Return a batch of psi as one of the other state, with the same total weight."""
    logs = 2 * (other.log_amplitudes(batch.rows) - psi.log_amplitudes(batch.rows)).real
    logs = jnp.where(batch.weights > 0, logs.reshape(batch.weights.shape), -jnp.inf)
    weights = batch.weights * jnp.exp(logs - comm.max(logs.max()))
    before, after = comm.sum((batch.weights.sum(), weights.sum()))
    return batch.replace(weights=weights * before / after)


class Pass(NamedTuple):
    """The chains of one state, for as long as `run` needs them."""

    chains: Chains
    space: Space
    """Outside it, psi is zero."""
    psi: Wavefunction
    walkers: SamplerState
    is_settled: bool
    """Whether the walkers are near this psi's distribution, so that a short burn-in will do."""
    journal: Journal
    title: str
    """For the lines of progress. With the stream, it names the phase in the journal."""
    pace: Pace = Pace()
    reweighted_to: Wavefunction | None = None
    """A state close to psi, which the estimators then measure on the samples of psi."""

    def run(
        self,
        stream: int,
        n_samples: int,
        estimators: Sequence[Estimator] = (),
        local_values: Callable[[Wavefunction, Batch], Array] | None = None,
        is_enough: Callable[[Totals], bool] | None = None,
    ) -> Totals:
        """Draw `n_samples`, or fewer once `is_enough`, or if the pace says so."""
        drawing = _Drawing(self, stream, n_samples, estimators, local_values, is_enough)
        return cast(Totals, carry_out(drawing, self.journal))

    def name_for(self, estimators: Sequence[Estimator]) -> str:
        """Return the name of a pass, for the pace. A rehearsal's streams may be others."""
        return f"{self.title}: {[type(each).__name__ for each in estimators]}"

    @property
    def n_settling(self) -> int:
        """The batches to discard."""
        training, measuring = self.chains.sampler, self.chains.measuring.sampler
        keeps_power = getattr(measuring, "power", 2) == getattr(training, "power", 2)
        return -(-measuring.burn_in_batches // (5 if self.is_settled and keeps_power else 1))


class _Drawing(Phase[Tally | Totals]):
    """The batches of one `Pass.run`. Its last state is the totals."""

    def __init__(
        self,
        walk: Pass,
        stream: int,
        n_samples: int,
        estimators: Sequence[Estimator],
        local_values: Callable[[Wavefunction, Batch], Array] | None,
        is_enough: Callable[[Totals], bool] | None,
    ) -> None:
        self._walk, self._stream, self._estimators = walk, stream, estimators
        self._local_values, self._is_enough = local_values, is_enough
        self._chains, sampler = walk.chains.measuring, walk.chains.measuring.sampler
        names = [name for estimator in estimators for name in estimator.names]
        names += ["reweighted"] * (walk.reweighted_to is not None)
        self.name = ", ".join([walk.title, f"stream {stream}", *names])
        self._wanted = Length(walk.n_settling, sampler.batches_for(n_samples))
        self._length = walk.pace.length(walk.name_for(estimators), self._wanted)
        # A part of a sum over all states would not be exact. An odd stride reaches all chains.
        stride = None if sampler.is_exact else self._length.stride
        self._stride = stride and min(stride, sampler.n_samples // _FEWEST_SAMPLES_TAKEN) | 1

    def init(self) -> Tally:
        counts = -self._length.n_settling, len(self._estimators)
        return Tally(self._chains, self._walk.walkers, *counts)

    def is_over(self, state: Tally | Totals) -> bool:
        return isinstance(state, Totals)

    def page(self, state: Tally | Totals) -> Page:
        return state.page()

    def restored(self, page: Page) -> Tally | Totals:
        if page.notes["is_finished"]:
            return Totals.from_page(page, self._chains.sampler.is_exact)
        (tally := self.init()).restore(page)
        return tally

    def step(self, state: Tally | Totals, seconds_left: float) -> tuple[Tally | Totals, Report]:
        tally = cast(Tally, state)
        walk, chains, n_batches = self._walk, self._chains, self._length.n_batches
        index, started = self._wanted.n_settling + tally.count, working_seconds()
        tally.walkers, batch = chains.sample(walk.psi, tally.walkers, self._stream, index)
        tally.count += 1
        estimating = self._add(tally, tally.on_one_scale(batch), index) if tally.count > 0 else 0.0
        jax.block_until_ready(tally.walkers)
        seconds, stride = working_seconds() - started, self._stride or 1
        is_late = walk.pace.is_hurried and seconds_left <= 0
        is_finished = tally.count >= (1 if is_late else n_batches)
        if self._is_enough and tally.count == tally.next_check:
            tally.next_check += tally.next_check // 4
            is_finished |= bool(chains.comm.world.largest(self._is_enough(tally.totals()))[0])
        if is_finished:
            parts = chains.comm.world.largest(seconds - estimating, estimating * stride)
            walk.pace.note(walk.name_for(self._estimators), Cost(self._wanted, *parts))
            totals = tally.totals(stride)
            return totals, Report(f"{walk.title}: {totals.n_samples:,} samples")
        drawn, most = (count * chains.sampler.n_samples for count in (tally.count, n_batches))
        done = f"{drawn:,} of {most:,} samples" if drawn > 0 else "the chains settle"
        return tally, Report(f"{walk.title}: {done}", (n_batches - tally.count) * (drawn > 0))

    def _add(self, tally: Tally, batch: Batch, index: int) -> float:
        """Add a batch to the tally, and return the seconds that the estimators took."""
        walk, chains, psi = self._walk, self._chains, self._walk.psi
        if walk.reweighted_to is not None:
            psi = walk.reweighted_to
            batch = _reweighted(chains.comm, batch, walk.psi, psi)
        values = batch.weights
        if self._local_values:
            values = jax.block_until_ready(self._local_values(psi, batch))
            tally.series.add(np.asarray(values)[0], np.asarray(batch.weights)[0])
        started = working_seconds()
        if self._estimators:
            thinning = None if self._stride is None else (self._stride, index)
            arguments = chains.sampler.n_chains, self._estimators, psi, batch, values, thinning
            sums = _sum_by_group(chains.comm, walk.space, *arguments)
            for segments, added in zip(tally.segments, sums, strict=True):
                segments.add(np.asarray(added))
        return working_seconds() - started
