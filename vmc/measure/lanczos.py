"""One Lanczos step: the best state (1 + alpha H) psi, from the first four moments of H.

For a ground state that is the one with the lowest energy. For an excited state it is the one with
the least <(H - E)^2>, since the lowest would be whatever part of a lower state psi holds.
"""

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from vmc.io.text import Json
from vmc.kernels.chunks import map_wanted
from vmc.measure.accumulators import Blocks
from vmc.measure.convergence import Residual
from vmc.measure.observables import fixed
from vmc.measure.passes import Rows
from vmc.operators.base import DiscreteOperator
from vmc.wavefunction.psi import Wavefunction

_ROUNDING = 1e-9


def _powers(
    hamiltonian: DiscreteOperator, shift: float, psi: Wavefunction, x: Array
) -> tuple[Array, Array]:
    """Return the local values of H - shift, and of its square."""
    x, others, elements = hamiltonian.connections(x)
    wanted = elements != 0

    def excess(walkers: Array, slots: Array) -> Array:
        return hamiltonian.local_values(psi, others[walkers, slots]) - shift

    terms = elements * psi.ratios(x, others, wanted)
    first = terms.sum(axis=1) - shift
    further = jnp.where(terms != 0, terms * map_wanted(excess, wanted, psi.ansatz.chunk_size), 0)
    second = further.sum(axis=1) - shift * first
    return first, second


class ResidualMoments(struct.PyTreeNode):
    """What (H - shift) psi holds, for a shift near the energy: see `Residual`."""

    hamiltonian: DiscreteOperator = fixed()
    shift: float = 0.0
    is_excited: bool = struct.field(pytree_node=False, default=False)
    names = ("residual",)
    n_channels = 3

    def channels(self, psi: Wavefunction, rows: Rows) -> Array:
        """Return local values of the variance that samples miss, and see, and the third moment."""
        first, second = _powers(self.hamiltonian, self.shift, psi, rows.x)
        seen = first.conj() * first
        return jnp.column_stack([second - seen, seen, first.conj() * second]).real

    def results(self, blocks: Blocks) -> dict[str, Json]:
        found = blocks.estimate(lambda moments: moments)
        (hidden, seen, third), margins = np.array(found["mean"]), 3 * np.array(found["error"])
        hidden = float(hidden) if hidden > margins[0] else 0.0
        variance = seen - margins[1]
        if not variance > (_ROUNDING * self.shift) ** 2:
            return {"residual": Residual(hidden)}
        # How far the residual lies above psi. Below 0, psi is close to a level that is not the
        # lowest, which is no fault only in an excited state.
        gap = ((abs(third) if self.is_excited else third) + margins[2]) / variance
        return {"residual": Residual(hidden, float(np.sqrt(gap**2 / 4 + variance) - gap / 2))}


class Lanczos(struct.PyTreeNode):
    """The moments of H - shift. With the shift near the energy, far less noise cancels in them."""

    hamiltonian: DiscreteOperator = fixed()
    shift: float = 0.0
    is_excited: bool = struct.field(pytree_node=False, default=False)
    names = ("lanczos",)
    n_channels = 4

    def channels(self, psi: Wavefunction, rows: Rows) -> Array:
        first, second = _powers(self.hamiltonian, self.shift, psi, rows.x)
        moments = first, first.conj() * first, first.conj() * second, second.conj() * second
        return jnp.column_stack(moments).real

    def results(self, blocks: Blocks) -> dict[str, Json]:
        """Return the energy after the step, its variance, and their line to variance 0."""
        found = blocks.estimate(self._step)
        energy, variance, extrapolated = ({k: found[k][i] for k in found} for i in range(3))
        extrapolated["variational"] = False
        energy["variational"] = not self.is_excited
        return {"lanczos": energy | {"variance": variance, "zero_variance": extrapolated}}

    def _step(self, moments: np.ndarray) -> np.ndarray:
        m1, m2, m3, m4 = moments
        variance = m2 - m1**2
        if variance <= 1e-24 * self.shift**2:
            return np.array([self.shift + m1, 0, self.shift + m1])
        # An orthonormal basis of psi and H psi, by its coefficients.
        basis = np.array([[1, 0], [-m1 / np.sqrt(variance), 1 / np.sqrt(variance)]])
        matrix = basis @ np.array([[m1, m2], [m2, m3]]) @ basis.T
        square = basis @ np.array([[m2, m3], [m3, m4]]) @ basis.T
        minimised = square - 2 * m1 * matrix if self.is_excited else matrix
        if not np.isfinite(minimised).all():
            return np.full(3, np.nan)
        best = np.linalg.eigh(minimised)[1][:, 0]
        energy = best @ matrix @ best
        after = best @ square @ best - energy**2
        # A line is no guide to variance 0 unless the variance has fallen.
        at_zero = (
            energy - after * (m1 - energy) / (variance - after) if after < variance else np.nan
        )
        return np.array([self.shift + energy, after, self.shift + at_zero])
