"""The change of the parameters that comes closest to a wanted change of log psi."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.preconditioners.qgt import GeometricTensor, Method
from vmc.wavefunction.autodiff.jacobian import Jacobian

_LARGEST_SHIFT, _N_SHIFTS = 1e-3, 48
# The factor by which the squared misfit may grow.
_MORE_MISFIT = 2.0
# A sample that alone fixes a direction is fitted exactly, and must still count as noisy.
_LEAST_FREEDOM = 0.05


def _damped_inverse(values: Array, shift: Array) -> Array:
    """Unlike 1 / (values + shift), it has no bias for the values that stand well above that."""
    return (1 + (values / shift) ** 4) ** -0.25 / shift


@dataclass(frozen=True)
class Spectral:
    """Damps each eigenvector of S by how weak it is, and by how noisy its share of v is.

    Weak directions take large velocities, and so short steps. The shift that damps them is as
    large as it can be without adding more misfit than the model has anyway. The noise is that of
    what the fit leaves unexplained, so a model that can follow exactly loses nothing to it.
    """

    cutoff: float
    """The least shift, as a share of the largest eigenvalue."""
    least_signal: float
    """The standard errors at which a direction counts half; 0 for an exact sum."""
    slack: float
    """A misfit that does not matter, as a share of the rows' norm."""

    def stores(self, jacobian: Jacobian) -> bool:
        return True

    def solution(self, jacobian: Jacobian, rows: Array) -> Array:
        comm, rows = jacobian.comm, rows.ravel()
        x = jacobian.centred(jacobian.raw_matrix).reshape(len(rows), -1)
        s = GeometricTensor(jacobian, Method("dense", "pinv", group_size=1)).to_dense()
        # Eigenvectors of a degenerate level could differ from rank to rank.
        values, vectors = comm.broadcast(jnp.linalg.eigh(s, symmetrize_input=False))
        force, square = comm.sum((rows.conj() @ x, jnp.sum(jnp.abs(rows) ** 2)))
        values, signal = jnp.maximum(values, 0), (force @ vectors).conj()
        inverse = _damped_inverse(values, self._shift(values, signal, square))
        if self.least_signal:
            turned = x @ vectors
            squares = turned.real**2 + turned.imag**2
            freedom = jnp.maximum(1 - squares @ inverse, _LEAST_FREEDOM)
            unexplained = jnp.abs(rows - turned @ (inverse * signal)) / freedom
            noise = self.least_signal**2 * comm.sum(unexplained**2 @ squares)
            inverse *= jnp.where(noise > 0, 1 / (1 + noise / jnp.abs(signal) ** 2), 1)
        return vectors @ (inverse * signal)

    def _shift(self, values: Array, signal: Array, square: Array) -> Array:
        """Interpolate between shifts, so that the velocity stays smooth in time."""
        largest = jnp.where(values[-1] > 0, values[-1], 1)
        shifts = largest * np.geomspace(self.cutoff, max(_LARGEST_SHIFT, self.cutoff), _N_SHIFTS)
        inverses = _damped_inverse(values, shifts[:, None])
        gains = inverses * (2 - values * inverses)
        misfits = jnp.maximum(square - gains @ jnp.abs(signal) ** 2, 0)
        allowed = _MORE_MISFIT * misfits[0] + self.slack**2 * square
        return jnp.exp(jnp.interp(allowed, jax.lax.cummax(misfits), jnp.log(shifts)))


@dataclass(frozen=True)
class Shifted:
    """Solves with S + shift, in any form. Unlike eigenvectors, the ranks can share that work."""

    method: Method
    shift: float

    def stores(self, jacobian: Jacobian) -> bool:
        return self.method.stores(jacobian.psi, jacobian.batch)

    def solution(self, jacobian: Jacobian, rows: Array) -> Array:
        force = jacobian.comm.sum(jacobian.adjoint(rows))
        return GeometricTensor(jacobian, self.method, self.shift).solution(force, rows).x


LeastSquares = Spectral | Shifted
"""A solver whose `solution` is the v that minimises |X v - rows|^2, regularised, on all ranks.
It `stores` if it holds all of this rank's rows of X."""
