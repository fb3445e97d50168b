"""What the spins' correlations say of their order: parts of S(q), and ratios that cross at it."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from vmc.io.text import Json
from vmc.measure.accumulators import Blocks
from vmc.measure.joint import OfMeans
from vmc.measure.observables import Waves, fixed
from vmc.measure.passes import SampleRows
from vmc.wavefunction.psi import Wavefunction


@dataclass(frozen=True, eq=False)
class SpinWaves:
    """What turns a configuration into m_q = sum over j of exp(i q . r_j) sigma^z_j / sqrt N."""

    waves: Waves
    along_z: np.ndarray
    """From a configuration's values to sigma^z, [modes, sites]."""

    @cached_property
    def table(self) -> np.ndarray:
        """The real and the imaginary part, [2, modes, momenta]."""
        return self.along_z @ self.waves.parts.swapaxes(1, 2)


class OrderParameter(struct.PyTreeNode):
    """|m_q|^2, and then |m_q|^4, at each momentum."""

    spins: SpinWaves = fixed()

    @property
    def n_channels(self) -> int:
        """Two for each momentum."""
        return 2 * len(self.spins.waves.momenta)

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        table = self.spins.table
        squares = ((rows.x[:, : table.shape[1]].astype(float) @ table) ** 2).sum(axis=0)
        return jnp.hstack([squares, squares**2])


@dataclass(frozen=True)
class MagneticOrder:
    """Results from the means of a pass."""

    waves: Waves
    steps: np.ndarray
    """The shortest momenta that the lattice resolves."""
    matrix: OfMeans
    """<sigma_i . sigma_j>"""
    powers: OfMeans
    """The channels of `OrderParameter`."""
    magnetization: OfMeans
    """The mean of sigma^x, sigma^y and sigma^z."""

    def _zz(self, means: np.ndarray) -> np.ndarray:
        return np.split(self.powers(means), 2)[0]

    def structure_factor_zz(self, blocks: Blocks) -> dict[str, Json]:
        """Return the part of S(q) along z."""
        return blocks.estimate(self._zz) | self.waves.labels

    def structure_factor_xy(self, blocks: Blocks) -> dict[str, Json]:
        """Return the rest of S(q)."""
        found = blocks.estimate(lambda m: self.waves.transform(self.matrix(m)) - self._zz(m))
        return found | self.waves.labels

    def _peak(self, blocks: Blocks) -> int:
        """A transverse field polarises the spins, which makes a peak at q = 0 that is no order."""
        means, waves = blocks.centred()[0], self.waves
        uniform = np.outer(waves.is_counted, waves.is_counted)
        polarised = (self.magnetization(means)[:2] ** 2).sum() * uniform
        return int(np.argmax(waves.transform(self.matrix(means) - polarised).round(10)))

    def binder(self, blocks: Blocks) -> dict[str, Json]:
        """Return 1 - <|m|^4> / 3 <|m|^2>^2 at the peak (Binder, Z. Phys. B 43, 119 (1981))."""
        peak = self._peak(blocks)

        def cumulant(means: np.ndarray) -> float:
            second, fourth = self.powers(means).reshape(2, -1)[:, peak]
            return 1 - fourth / (3 * second**2)

        return blocks.estimate(cumulant) | {"peak": self.waves.momenta[peak].tolist()}

    def correlation_ratio(self, blocks: Blocks) -> dict[str, Json]:
        """Return 1 - S(Q + step) / S(Q) at the peak Q, with the mean over the shortest steps."""
        peak = self.waves.momenta[self._peak(blocks)]
        around = self.waves.at(np.vstack([peak, peak + self.steps]))

        def ratio(means: np.ndarray) -> float:
            values = around.transform(self.matrix(means))
            return 1 - values[1:].mean() / values[0]

        return blocks.estimate(ratio) | {"peak": peak.tolist()}
