"""The second Renyi entropy of a region, from two chains that exchange it."""

import math

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from scipy.sparse import csr_array, hstack

from vmc.io.text import Json
from vmc.measure.accumulators import Blocks
from vmc.measure.observables import fixed
from vmc.measure.passes import OfPairs, SampleRows
from vmc.wavefunction.psi import Wavefunction

_LARGEST_RELATIVE_ERROR = 0.1
_FEWEST_EFFECTIVE_SAMPLES = 200


class Renyi2(struct.PyTreeNode, OfPairs):
    """S_2 = -log Tr rho_A^2, with Tr rho_A^2 = <psi(x') psi(y') / (psi(x) psi(y))>.

    Each amplitude takes the sign of moving the region's fermions in front of all others.
    """

    region: tuple[int, ...] = fixed()
    modes: tuple[int, ...] = fixed()
    """The places of the region's sites in a configuration."""
    fermions: tuple[int, ...] = fixed()
    """The places of all fermionic modes."""
    names = ("renyi2",)
    n_channels = 4

    def _signs(self, x: Array | np.ndarray) -> Array | int:
        if not self.fermions:
            return 1
        filled, inside = x[:, self.fermions].astype(int), np.isin(self.fermions, self.modes)
        passed = jnp.cumsum(filled * ~inside, axis=1)
        return 1 - 2 * ((passed * filled * inside).sum(axis=1) % 2)

    def of_exact_states(self, x: np.ndarray, vectors: np.ndarray) -> dict[str, Json]:
        """Return the results for the even mixture of some states, [configurations, states]."""
        inside = np.isin(np.arange(x.shape[1]), self.modes)
        rows, columns = (
            np.unique(x * m, axis=0, return_inverse=True)[1] for m in (inside, ~inside)
        )
        signed = np.asarray(vectors.T * self._signs(x)) / math.sqrt(vectors.shape[1])
        matrix = hstack([csr_array((each, (rows, columns))) for each in signed], format="csr")
        # The two products have the same spectrum, and the smaller is cheaper.
        matrix = matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T
        purity = float((abs(matrix @ matrix.conj().T) ** 2).sum())
        labels = {"region": list(self.region), "purity": {"mean": purity, "error": 0.0}}
        return {"renyi2": {"mean": -math.log(purity), "error": 0.0} | labels}

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        """Return the partner's weight, the pair's weighted value, and its size and squared size."""
        inside = np.isin(np.arange(rows.x.shape[1]), self.modes)

        def ratio(this: Array, other: Array) -> Array:
            swapped = jnp.where(inside, other, this)
            found = psi.ratios(this, swapped[:, None], rows.partner_weights[:, None] > 0)[:, 0]
            return found * self._signs(this) * self._signs(swapped)

        value = (ratio(rows.x, rows.partners) * ratio(rows.partners, rows.x)).real
        value = jnp.where(rows.partner_weights > 0, rows.partner_weights * value, 0)
        return jnp.column_stack([rows.partner_weights, value, jnp.abs(value), value**2])

    def results(self, blocks: Blocks) -> dict[str, Json]:
        """Return the entropy, or the reason why the samples do not resolve it."""
        purity = blocks.estimate(lambda means: means[1] / means[0])
        _, _, size, square = blocks.sums.sum(axis=0) / blocks.weights.sum()
        n_effective = blocks.n_samples * size**2 / square if square else 0
        found = {"region": list(self.region), "purity": purity}
        if n_effective < _FEWEST_EFFECTIVE_SAMPLES:
            cause = f"it rests on about {n_effective:.0f} rare samples"
        elif not purity["error"] < _LARGEST_RELATIVE_ERROR * purity["mean"]:
            cause = f"it is {purity['mean']:.2g} +- {purity['error']:.1g}"
        else:
            return {"renyi2": blocks.estimate(lambda m: -np.log(m[1] / m[0])) | found}
        reason = (
            f"Tr rho^2 is not resolved: {cause}. Raise measure.n_samples, or shrink the region."
        )
        return {"renyi2": {"mean": math.nan, "error": math.nan, "reason": reason} | found}
