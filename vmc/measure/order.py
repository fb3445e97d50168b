"""Names the order of electrons on a lattice, by the peaks of their spins' and charges' waves."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from vmc.io.text import Json
from vmc.measure.accumulators import Blocks
from vmc.measure.observables import Waves, fixed
from vmc.measure.passes import SampleRows
from vmc.wavefunction.psi import Wavefunction

# Of the mean over all momenta. Free electrons stay below it.
_LEAST_PEAK = 2.0
_ERRORS_OF_A_PEAK = 3


@dataclass(frozen=True, eq=False)
class Momenta:
    """A lattice's momenta. Two are close if they have close phases along its nearest bonds."""

    waves: Waves
    bonds: np.ndarray
    """The distinct displacements of the nearest bonds."""

    @property
    def q(self) -> np.ndarray:
        """[momenta, dimensions]"""
        return self.waves.momenta

    def turns(self, q: np.ndarray) -> np.ndarray:
        """Return by how much of a turn a wave changes along each bond, from 0 to a half."""
        return np.abs(np.angle(np.exp(1j * q @ self.bonds.T))) / (2 * np.pi)

    def around(self, q: np.ndarray) -> tuple[int, np.ndarray]:
        """Return the place of the closest momentum, and those of the next closest."""
        distances = np.round(np.linalg.norm(self.turns(self.q - q), axis=1), 6)
        _, *others = np.unique(distances)
        return int(np.argmin(distances)), np.flatnonzero(np.isin(distances, others[:1]))


class Order(struct.PyTreeNode):
    """|sum_j exp(i q . r_j) a_j|^2 / N at each q, for the spins along z and for the charges."""

    momenta: Momenta = fixed()
    names = diagonal_names = ("order",)

    @property
    def n_channels(self) -> int:
        """Two for each momentum."""
        return 2 * len(self.momenta.q)

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        down, up = jnp.split(rows.x.astype(float), 2, axis=1)
        charges = down + up - (down + up).mean(axis=1, keepdims=True)
        waves = self.momenta.waves.parts.swapaxes(1, 2)
        return jnp.hstack([((each @ waves) ** 2).sum(axis=0) for each in (up - down, charges)])

    def results(self, blocks: Blocks) -> dict[str, Json]:
        """Return the squared moment of the spins' peak, with its momentum and the order's name."""
        momenta, count = self.momenta, len(self.momenta.q)
        spins = blocks.centred()[0][:count]
        peak = int(np.argmax(spins))
        found = blocks.estimate(lambda means: means[peak] / len(momenta.waves.positions))
        found["q"] = (q := momenta.q[peak]).tolist()
        if not spins[peak] > _LEAST_PEAK * spins.mean():
            return {"order": found | {"name": "uniform"}}
        if np.allclose(momenta.turns(q), 0.5):
            return {"order": found | {"name": "neel"}}
        # Holes gather on the walls, of which a wave of the spins has two in each period.
        walls, others = (count + each for each in momenta.around(2 * q))
        lead = blocks.estimate(lambda means: means[walls] - means[others])
        turn = momenta.turns(2 * q).max()
        if turn < 1e-6 or np.any(lead["mean"] <= _ERRORS_OF_A_PEAK * np.array(lead["error"])):
            return {"order": found | {"name": "spin_wave"}}
        return {"order": found | {"name": "stripes", "period": round(1 / turn, 3)}}
