"""What a pass has gathered so far, in a form from which another job can go on."""

import dataclasses
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from vmc.io.trees import named_arrays
from vmc.measure.accumulators import Blocks, Segments, Series
from vmc.parallel.communicator import compiled_sum
from vmc.phase import Page
from vmc.samplers.base import SamplerState
from vmc.samplers.chains import Chains, all_rows, own_chains, own_rows
from vmc.stats import Stats
from vmc.wavefunction.batch import Batch

MOST_BLOCKS = 64
_FEWEST_BLOCKS = 32
_FIRST_CHECK = 16


def n_groups_of(n_chains: int) -> int:
    """Return among how many blocks the pairs of chains are dealt out."""
    return min(MOST_BLOCKS, -(-n_chains // 2))


class Totals(NamedTuple):
    """What a pass has found, the same on all ranks."""

    values: Stats | None
    blocks: list[Blocks]
    n_samples: int
    acceptance: float
    variance_error: float | None

    def page(self) -> Page:
        """Return the page of a finished pass."""
        notes = self._asdict() | {
            "is_finished": True,
            "values": self.values and dataclasses.asdict(self.values),
            "blocks": len(self.blocks),
        }
        return Page(notes, named_arrays([(each.sums, each.weights) for each in self.blocks]))

    @classmethod
    def from_page(cls, page: Page, is_exact: bool) -> Self:
        """Invert `page`."""
        notes, arrays = page
        blocks = [
            Blocks(arrays[f"{k}/0"], arrays[f"{k}/1"], notes["n_samples"], is_exact)
            for k in range(notes["blocks"])
        ]
        values = notes["values"] and Stats(**notes["values"])
        return cls(values, blocks, notes["n_samples"], notes["acceptance"], notes["variance_error"])


class Tally:
    """The sums of a pass. Each rank has those of its own chains.

    Args:
        count: The batches that have been added. It is below 0 while the chains settle.
    """

    def __init__(
        self, chains: Chains, walkers: SamplerState, count: int, n_estimators: int
    ) -> None:
        self._chains, self.walkers, self.count = chains, walkers, count
        self.next_check = _FIRST_CHECK
        """The count at which to ask again whether the errors are small enough."""
        self._first_log_norm: float | None = None
        self.series = Series(chains.total)
        # Few chains give too few blocks for an error, so they are cut in time as well.
        n_groups = n_groups_of(chains.sampler.n_chains)
        most = 1 if n_groups >= _FEWEST_BLOCKS else 2 * math.ceil(_FEWEST_BLOCKS / n_groups)
        self.segments = [Segments(most) for _ in range(n_estimators + 1)]
        """For each estimator, and then for the weights."""

    def on_one_scale(self, batch: Batch) -> Batch:
        """Weights that are normalised batch by batch would bias the mean."""
        if batch.log_norm is None:
            return batch
        if self._first_log_norm is None:
            self._first_log_norm = batch.log_norm.item()
        return batch.replace(weights=batch.weights * jnp.exp(batch.log_norm - self._first_log_norm))

    def totals(self, stride: int = 1) -> Totals:
        """Return the results so far, if the estimators saw every n-th sample. All ranks call it."""
        chains, sampler, blocks = self._chains, self._chains.sampler, []
        n_samples = self.count * sampler.n_samples
        if self.segments[0].count:
            parts = [np.concatenate(each.sums) for each in self.segments]
            *sums, weights = jax.device_get(compiled_sum(chains.comm, parts))
            blocks = [Blocks(each, weights, n_samples // stride, sampler.is_exact) for each in sums]
        stats = variance_error = None
        if self.series.length:
            stats = self.series.stats(sampler.statistics)
            variance_error = self.series.variance_error(sampler.statistics)
        return Totals(stats, blocks, n_samples, chains.acceptance(self.walkers), variance_error)

    def page(self) -> Page:
        """Return the page of an unfinished pass. All ranks must call it."""
        first = self.segments[0]
        notes = {
            "is_finished": False,
            "count": self.count,
            "next_check": self.next_check,
            "first_log_norm": self._first_log_norm,
            "series": [self.series.length, self.series.span, self.series.origin],
            "segments": [first.most, first.span, first.count],
        }
        by_chain = {"sums": self.series.sums.swapaxes(0, 1)} if self.series.length else {}
        parts = [np.stack(each.sums) for each in self.segments if each.count]
        arrays = {
            "chains": all_rows(self.walkers, self._chains),
            "series": {"chains": all_rows(by_chain, self._chains)},
            "segments": compiled_sum(self._chains.comm, parts),
        }
        return Page(notes, named_arrays(arrays))

    def restore(self, page: Page) -> None:
        """Invert `page`. Rank 0 takes the sums of all ranks as its own part."""
        (notes, arrays), is_root = page, self._chains.comm.world.is_root
        self.count, self.next_check = notes["count"], notes["next_check"]
        self._first_log_norm = notes["first_log_norm"]
        self.walkers = own_chains(arrays, self._chains)[0]
        if (stored := arrays.get("series/chains/sums")) is not None:
            is_real = self._chains.comm.shard(self._chains.sampler.n_chains).is_real
            sums = is_real[:, None] * own_rows(stored, self._chains).swapaxes(0, 1)
            self.series = Series(self._chains.total, sums, *notes["series"])
        most, span, count = notes["segments"]
        for k in range(len(self.segments) if count else 0):
            self.segments[k] = Segments(most, span, count, [*(is_root * arrays[f"segments/{k}"])])
