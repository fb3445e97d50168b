"""Products of B = sigma_i . sigma_j on two bonds, for spins one half."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from vmc.measure.observables import fixed
from vmc.measure.passes import SampleRows
from vmc.wavefunction.psi import Wavefunction


@dataclass(frozen=True, eq=False)
class BondPairs:
    """The pairs of bonds a <= b, sorted by how many sites they share."""

    bonds: np.ndarray

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        pairs = np.column_stack(np.triu_indices(len(self.bonds)))
        sites = self.bonds[pairs].reshape(-1, 4)
        is_single = (sites[:, :, None] == sites[:, None]).sum(axis=2) == 1
        n_single = is_single.sum(axis=1)
        return (
            pairs[n_single == 4],
            pairs[n_single == 2],
            sites[is_single & (n_single == 2)[:, None]],
        )

    @property
    def apart(self) -> np.ndarray:
        """The numbers of two bonds that share no site, [n, 2]."""
        return self._sorted[0]

    @property
    def exchanged(self) -> np.ndarray:
        """The sites of each bond, and then the far ends of each two that touch."""
        return np.vstack([self.bonds, self._sorted[2].reshape(-1, 2)]).astype(np.int32)

    def connected(self, means: np.ndarray) -> np.ndarray:
        """Return Re <B_a B_b> - <B_a> <B_b> from the means of `Dimers`."""
        (apart, touching, _), count = self._sorted, len(self.bonds)
        own, of_ends, products = np.split(means, [count, count + len(touching)])
        upper = np.diag(1.5 - own)  # B^2 = 3 - 2 B
        # Two bonds that touch leave the exchange of their far ends.
        upper[*touching.T], upper[*apart.T] = of_ends, products
        return upper + upper.T - np.outer(own, own)


class Dimers(struct.PyTreeNode):
    """B on each of `exchanged`, and then B_a B_b for the bonds that lie apart.

    A product of two local values would be cheaper. But it misses what B psi has where psi is 0.
    """

    pairs: BondPairs = fixed()

    @property
    def n_channels(self) -> int:
        """One for each pair a <= b."""
        return len(self.pairs.exchanged) + len(self.pairs.apart)

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        """B is twice the exchange P of the two spins, less 1."""
        sites, (a, b) = self.pairs.exchanged, self.pairs.apart.T
        differ = rows.x[:, sites[:, 0]] != rows.x[:, sites[:, 1]]
        one = jnp.where(differ, psi.flip_ratios(rows.x, sites, differ).real, 1)
        if not len(a):
            return 2 * one - 1
        both_differ = differ[:, a] & differ[:, b]
        both = psi.flip_ratios(rows.x, np.hstack([sites[a], sites[b]]), both_differ).real
        both = jnp.where(both_differ, both, one[:, a] * one[:, b])
        return jnp.hstack([2 * one - 1, 4 * both - 2 * one[:, a] - 2 * one[:, b] + 1])
