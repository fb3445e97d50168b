"""One Lanczos step: the best state (1 + alpha H) psi, from the first four moments of H.

For a ground state that is the one with the lowest energy. For an excited state it is the one with
the least <(H - E)^2>, since the lowest would be whatever part of a lower state psi holds.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from vmc.io.text import Json
from vmc.kernels.chunks import map_wanted
from vmc.measure.accumulators import Blocks
from vmc.measure.convergence import Residual
from vmc.measure.observables import fixed
from vmc.measure.passes import SampleRows
from vmc.operators.base import DiscreteOperator
from vmc.wavefunction.psi import Wavefunction

_ROUNDING = 1e-9
# In standard deviations of the local energy.
_CLIPPING = 3
# A direction must have the weight of so many clipped samples, or else the missed ones may hold it.
_FEWEST_SAMPLES = 10
# The squared cosine between r and (H - shift) r.
_PURITY_OF_A_LEVEL = 0.8
_MOST_SKEW = 10


def _applied(
    hamiltonian: DiscreteOperator, shift: float, psi: Wavefunction, x: Array
) -> tuple[Array, Callable[[Callable[[Array], Array]], Array]]:
    """Return the local values e of H - shift, and what gives (H - shift) f(e) psi / psi."""
    x, others, elements = hamiltonian.connections(x)
    wanted = elements != 0

    def excess(walkers: Array, slots: Array) -> Array:
        return hamiltonian.local_values(psi, others[walkers, slots]) - shift

    terms = elements * psi.ratios(x, others, wanted)
    here, there = terms.sum(axis=1) - shift, map_wanted(excess, wanted, psi.ansatz.chunk_size)
    # At a node of a projection, one program gives psi as rounding and the next as 0.
    counts = (terms != 0) & jnp.isfinite(there)

    def applied_to(f: Callable[[Array], Array]) -> Array:
        return jnp.where(counts, terms * f(there), 0).sum(axis=1) - shift * f(here)

    return here, applied_to


class ResidualMoments(struct.PyTreeNode):
    """What (H - shift) psi holds, for a shift near the energy: see `Residual`.

    A Lanczos step goes along the residual r = e psi, for the local values e. But as the variance
    falls, r moves to where psi is too small to be sampled, and its sampled moments mean nothing.
    So the step goes along s = clip(e) psi. Any direction gives a true gain, and this one has no
    weight where psi has none. r itself counts only if the samples show that it is one level.
    """

    hamiltonian: DiscreteOperator = fixed()
    shift: float = 0.0
    deviation: float = 0.0
    """The root of the energy's variance."""
    is_excited: bool = struct.field(pytree_node=False, default=False)
    names = ("residual",)
    n_channels = 7

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        """Return the missed variance, and, with h = H - shift, ss, sr, shs, rr, rhr and rhhr."""

        def clipped(e: Array) -> Array:
            return e * jnp.minimum(1, _CLIPPING * self.deviation / (jnp.abs(e) + 1e-300))

        r, applied_to = _applied(self.hamiltonian, self.shift, psi, rows.x)
        s, hs, hr = clipped(r), applied_to(clipped), applied_to(lambda e: e)
        pairs = (s, s), (s, r), (s, hs), (r, r), (r, hr), (hr, hr)
        return jnp.column_stack([hr - r.conj() * r, *(a.conj() * b for a, b in pairs)]).real

    def results(self, blocks: Blocks) -> dict[str, Json]:
        found = blocks.estimate(lambda m: [*m, m[3] / m[1]])
        hidden, ss, sr, _, rr, rhr, rhhr, gap = found["mean"]
        hidden_margin, *_, gap_margin = 3 * np.array(found["error"])
        hidden = hidden if hidden > hidden_margin else 0.0
        least = _FEWEST_SAMPLES * (_CLIPPING * self.deviation) ** 2 / blocks.n_samples
        if not ss > max(least, (_ROUNDING * self.shift) ** 2):
            return {"residual": Residual(hidden)}
        gain = self._gain(gap, sr**2 / ss, gap_margin)
        is_one_level = ss > rr / 2 and rhr**2 > _PURITY_OF_A_LEVEL * rr * rhhr
        return {"residual": Residual(hidden, self._gain(rhr / rr, rr) if is_one_level else gain)}

    def _gain(self, gap: float, squared_coupling: float, margin: float = 0.0) -> float:
        """Return the gain from a direction that lies so far above psi."""
        # Below 0, psi is close to a level that is not the lowest: no fault in an excited state.
        gap = (abs(gap) if self.is_excited else gap) + margin
        return float(np.sqrt(gap**2 / 4 + squared_coupling) - gap / 2)


class Lanczos(struct.PyTreeNode):
    """The moments of H - shift. With the shift near the energy, far less noise cancels in them."""

    hamiltonian: DiscreteOperator = fixed()
    shift: float = 0.0
    is_excited: bool = struct.field(pytree_node=False, default=False)
    names = ("lanczos",)
    n_channels = 4

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        first, applied_to = _applied(self.hamiltonian, self.shift, psi, rows.x)
        second = applied_to(lambda e: e)
        moments = first, first.conj() * first, first.conj() * second, second.conj() * second
        return jnp.column_stack(moments).real

    def results(self, blocks: Blocks) -> dict[str, Json]:
        """Return the energy after the step, its variance, and their line to variance 0."""
        energy, variance, extrapolated = blocks.estimates(self._step)
        extrapolated["variational"] = False
        energy["variational"] = not self.is_excited
        return {"lanczos": energy | {"variance": variance, "zero_variance": extrapolated}}

    def _step(self, moments: np.ndarray) -> np.ndarray:
        m1, m2, m3, m4 = moments
        variance = m2 - m1**2
        # At a tiny variance, samples miss most of the residual, and may put it far below psi.
        is_unresolved = (
            m3 < -_MOST_SKEW * abs(variance) ** 1.5 and m3**2 < _PURITY_OF_A_LEVEL * m2 * m4
        )
        if variance <= (_ROUNDING * self.shift) ** 2 or is_unresolved:
            return np.array([self.shift + m1, max(variance, 0), self.shift + m1])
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
        fall_left = after * (m1 - energy) / (variance - after) if after < variance else np.nan
        return np.array([self.shift + energy, after, self.shift + (energy - fall_left)])
