"""A Jacobian in float16, whose Gram matrix a GPU's tensor cores take ten times as fast."""

import jax.numpy as jnp
from jax import Array

from vmc.kernels.products import padded_length
from vmc.wavefunction.autodiff.jacobian import Jacobian
from vmc.wavefunction.precision import to_half

# Summing in float32 moves the eigenvalues of a Gram matrix by a tenth of this share of its trace.
_LEAST_SHIFT = 1e-7
# Half of the largest float16.
_LARGEST_ENTRY = 2.0**15


class Moments:
    """The mean and the variance of each column of a real O that is held in float32."""

    def __init__(self, jacobian: Jacobian) -> None:
        self.raw = jacobian.raw_matrix
        terms = jacobian.weights[..., None] * self.raw
        self.means, squares = jacobian.comm.sum((terms.sum(axis=1), (terms * self.raw).sum(axis=1)))
        self.variances = jnp.maximum(squares - self.means**2, 0).sum(axis=0)
        """The diagonal of S."""

    def resolved(self, shift: Array | float) -> Array:
        """Return the least multiple of a shift, from 1 on, that stands above the rounding of S."""
        if jnp.ndim(shift) == 0:
            return jnp.maximum(shift, _LEAST_SHIFT * self.variances.sum())
        return shift * jnp.maximum(1, _LEAST_SHIFT * (self.variances / shift).sum())


class NarrowJacobian:
    """Holds this rank's rows of X column_scale as `unit` times `matrix`.

    The rounded rows define X, for every product. If the Gram matrix had other rows than the
    products around it, its inverse would magnify the difference.
    """

    def __init__(self, jacobian: Jacobian, moments: Moments, column_scale: Array | None) -> None:
        scale = 1.0 if column_scale is None else column_scale
        # No entry exceeds the length of its column, so none can overflow.
        largest = jnp.max(jnp.sqrt(moments.variances) * scale)
        self.unit = jnp.where(largest > 0, largest, 1) / _LARGEST_ENTRY
        self._units, self._size = self.unit / scale, jacobian.coordinates.size
        means, roots, inverse_units = (
            each.astype(jnp.float32)
            for each in (moments.means, jnp.sqrt(jacobian.weights), 1 / self._units)
        )
        rows = (moments.raw - means[:, None]) * roots[..., None] * inverse_units
        self._padding = 0, padded_length(self._size) - self._size
        self.matrix = to_half(jnp.pad(rows, ((0, 0), (0, 0), self._padding)))
        """[groups, samples, coordinates and some zeros], in float16."""

    def times(self, vector: Array) -> Array:
        """Return this rank's rows of X v."""
        return (self.matrix * jnp.pad(self._units * vector, self._padding)).sum(axis=2)

    def adjoint(self, rows: Array) -> Array:
        """Return this rank's part of X^T y."""
        return self._units * (rows[..., None] * self.matrix).sum(axis=(0, 1))[: self._size]
