"""A Jacobian in float16, whose Gram matrix a GPU's tensor cores take ten times as fast."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from vmc.kernels.padding import pad_to
from vmc.kernels.products import padded_length
from vmc.parallel.communicator import Communicator
from vmc.wavefunction.precision import to_half

# Summing in float32 moves the eigenvalues of a Gram matrix by a tenth of this share of its trace.
_LEAST_SHIFT = 1e-7
_LARGEST_EXPONENT = 15


class NarrowJacobian(NamedTuple):
    """This rank's rows of a real X, as `units` times `matrix` times `column_units`.

    The rounded rows define X, for every product. If the Gram matrix had other rows than the
    products around it, its inverse would magnify the difference.
    """

    matrix: Array
    """[groups, samples, coordinates and some zeros], in float16."""
    units: Array
    """A power of two for each sample, which is the same throughout a block of samples."""
    column_units: Array
    variances: Array
    """This rank's part of the diagonal of S."""

    @classmethod
    def of(cls, raw: Array, weights: Array, comm: Communicator) -> "NarrowJacobian":
        """Centre O [groups, samples, coordinates] over some ranks, weight it, and round it."""
        weights = weights.astype(float)
        terms, size = weights[..., None] * raw, raw.shape[2]
        totals, sums, squares = comm.sum(
            (weights.sum(axis=1, keepdims=True), terms.sum(axis=1), (terms * raw).sum(axis=1))
        )
        means = sums / jnp.where(totals > 0, totals, 1)
        variances = jnp.maximum(squares - means * sums, 0).sum(axis=0)
        # No entry exceeds the length of its column, so none can overflow.
        unit = jnp.ldexp(1.0, jnp.frexp(jnp.sqrt(variances.max()))[1] - _LARGEST_EXPONENT)
        factors = (jnp.sqrt(weights) / unit).astype(raw.dtype)
        rows = factors[..., None] * (raw - means.astype(raw.dtype)[:, None])
        matrix = to_half(pad_to(rows, padded_length(size)))
        return cls(matrix, jnp.full(raw.shape[1], unit), jnp.ones(size), variances / comm.size)

    @classmethod
    def joined(cls, blocks: "NarrowJacobian") -> "NarrowJacobian":
        """Return the rows of blocks that are stacked along a first axis."""
        matrix = jax.lax.collapse(blocks.matrix.swapaxes(0, 1), 1, 3)
        return cls(matrix, blocks.units.ravel(), blocks.column_units[0], blocks.variances.sum(0))

    def with_columns_times(self, scale: Array) -> "NarrowJacobian":
        """Return the same X, rounded so that its `matrix` is that of X scale, up to a factor."""
        shrunk = scale / scale.max()
        matrix = to_half(self.matrix * self._padded(shrunk).astype(jnp.float32))
        return self._replace(matrix=matrix, units=self.units * scale.max(), column_units=1 / scale)

    def resolved(self, shift: Array | float, comm: Communicator) -> Array:
        """Return the shift, or the least multiple of it that stands above the rounding of S."""
        if jnp.ndim(shift) == 0:
            return jnp.maximum(shift, _LEAST_SHIFT * comm.sum(self.variances.sum()))
        return shift * jnp.maximum(1, _LEAST_SHIFT * comm.sum((self.variances / shift).sum()))

    def times(self, vector: Array) -> Array:
        """Return this rank's rows of X v."""
        return self.units * (self.matrix * self._padded(self.column_units * vector)).sum(axis=2)

    def adjoint(self, rows: Array) -> Array:
        """Return this rank's part of X^T y."""
        sums = ((self.units * rows)[..., None] * self.matrix).sum(axis=(0, 1))
        return self.column_units * sums[: len(self.column_units)]

    def _padded(self, vector: Array) -> Array:
        return pad_to(vector, self.matrix.shape[2])
