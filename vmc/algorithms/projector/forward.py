"""Observables by forward walking: Barnett, Reynolds and Lester, J. Comput. Phys. 96, 258 (1991).

Walkers follow psi phi, for the guide psi and the projected state phi. That gives the mixed estimate
<psi|A|phi>. Weighted by the number of their descendants some time later, they follow phi^2. That
gives <phi|A|phi> for a diagonal A, and for any other up to the second order in phi - psi.

So the walkers of each block wait for their descendants, which are counted after several delays.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.algorithms.projector.walkers import Walkers
from vmc.kernels.chunks import sum_chunks
from vmc.measure.passes import Estimator, SampleRows, rows_at_once
from vmc.parallel.shard import Shard
from vmc.spaces.base import Space
from vmc.wavefunction.psi import Wavefunction

DELAYS = (0, 1, 2, 4, 8, 16, 32)
"""In blocks."""
N_WAITING = DELAYS[-1]
# The growth that removes the population bias reaches back as far as forward, and at least so far.
_SHORTEST_WINDOW = 4


class Ancestors(NamedTuple):
    """This rank's walkers at the ends of the last blocks, [walkers, N_WAITING, ...] in a ring."""

    x: np.ndarray
    energy: np.ndarray
    descendants: np.ndarray
    """Their number after each of the delays, or 0 until that has passed."""

    @classmethod
    def like(cls, walkers: Walkers) -> "Ancestors":
        """Return a ring in which none waits yet."""
        ring = len(walkers.x), N_WAITING
        x = np.zeros((*ring, walkers.x.shape[1]), walkers.x.dtype)
        return cls(x, np.zeros(ring), np.zeros((*ring, len(DELAYS)), np.int32))

    def count_descendants(self, block: int, lineages: np.ndarray, shard: Shard) -> None:
        """Note the descendants of those for which this block ends a delay.

        Args:
            lineages: The slot of each walker's ancestor, for all ranks, [N_WAITING, walkers].
        """
        for column, delay in enumerate(DELAYS):
            if 0 < delay <= block:
                place = (block - delay) % N_WAITING
                counts = np.bincount(lineages[place], minlength=shard.total)
                self.descendants[:, place, column] = counts[shard.indices]

    def enter(self, block: int, walkers: Walkers, lineages: np.ndarray) -> None:
        """Put the walkers at the end of a block in the place of the oldest."""
        place = block % N_WAITING
        self.x[:, place], self.energy[:, place] = walkers.x, walkers.energy
        self.descendants[:, place] = np.equal(DELAYS, 0)
        lineages[place] = np.arange(lineages.shape[1])

    def sums(
        self,
        block: int,
        estimators: Sequence[Estimator],
        psi: Wavefunction,
        space: Space,
        shard: Shard,
    ) -> np.ndarray:
        """Return this rank's sums over a block, [delays, channels], by their descendants.

        Two further channels come first: 1, and the number of descendants.
        """
        x, energy, counts = (each[:, block % N_WAITING] for each in self)
        weights = counts * shard.is_real[:, None].astype(float)
        of_counts = np.column_stack([weights.sum(axis=0), (weights**2).sum(axis=0)])
        return np.hstack([of_counts, *_sums(space, estimators, psi, x, energy, weights)])


@functools.partial(jax.jit, static_argnums=0)
def _sums(
    space: Space,
    estimators: Sequence[Estimator],
    psi: Wavefunction,
    x: Array,
    energies: Array,
    weights: Array,
) -> list[Array]:
    psi, rows = psi.confined(space), SampleRows(x, energies, x, jnp.zeros(len(x)))

    def total(estimator: Estimator) -> Array:
        def add(chunk: SampleRows, weights: Array) -> Array:
            return weights.T @ estimator.channels(psi, chunk)

        return sum_chunks(add, rows, weights, rows_at_once(estimator, psi))

    return [*map(total, estimators)]


def corrections(block: int, log_growth: np.ndarray) -> np.ndarray:
    """Return for each delay the growth that resampling has discarded around the end of a block."""
    end = block + 1
    spans = (slice(max(end - max(d, _SHORTEST_WINDOW), 0), end + d) for d in DELAYS)
    return np.exp([log_growth[span].sum() for span in spans])
