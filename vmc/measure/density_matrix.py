"""The one-body density matrix of electrons in real space, summed over spin.

    rho_ab = sum over electrons i of < phi_a(r_i) int dr phi_b(r) psi(r_i -> r) / psi >,

in an orthonormal basis phi. A few points that are drawn about the nuclei stand for the integral.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from vmc.io.text import Json
from vmc.measure.accumulators import Blocks
from vmc.measure.observables import fixed
from vmc.measure.passes import SampleRows
from vmc.spaces.gaussians import Gaussians
from vmc.spaces.molecule import MoleculeSpace, distances, scrambled
from vmc.wavefunction.psi import Wavefunction

_N_POINTS = 4
_REACH = 1.2
"""In bohr. A point's distance from its nucleus has the density reach / (r + reach)^2."""


@dataclass(frozen=True, eq=False)
class Basis:
    """Orthonormal orbitals, with their names."""

    orbitals: Gaussians
    labels: list[str]


class DensityMatrix(struct.PyTreeNode):
    """The matrix, and its eigenvalues from the largest down."""

    space: MoleculeSpace = fixed()
    basis: Basis = fixed()

    names = ("one_body", "natural_occupations")

    @property
    def n_channels(self) -> int:
        """One for each entry."""
        return len(self.basis.labels) ** 2

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        x, (electrons, nuclei) = rows.x, self.space.split(rows.x)
        points, density = _drawn(electrons, nuclei)
        positions = jnp.broadcast_to(points[:, None], (*electrons.shape[:2], _N_POINTS, 3))
        others = self.space.with_one_moved(x, positions)
        ratios = psi.ratios(x, others, jnp.ones(others.shape[:2], bool)).real
        weights = ratios.reshape(positions.shape[:3]) / (_N_POINTS * density[:, None])
        here, there = (self.basis.orbitals(each, nuclei) for each in (electrons, points))
        return (here.swapaxes(1, 2) @ weights @ there).reshape(len(x), -1)

    def results(self, blocks: Blocks) -> dict[str, Json]:
        def matrix(means: np.ndarray) -> np.ndarray:
            square = means.reshape(len(self.basis.labels), -1)
            return (square + square.T) / 2

        return {
            "one_body": blocks.estimate(matrix) | {"basis": self.basis.labels},
            "natural_occupations": blocks.estimate(lambda m: np.linalg.eigvalsh(matrix(m))[::-1]),
        }


def _drawn(electrons: Array, nuclei: Array) -> tuple[Array, Array]:
    """Return points [n, k, 3], and the density that they are drawn from."""
    lots = scrambled(electrons.reshape(len(electrons), -1), 4 * _N_POINTS) * (1 - 1e-12)
    atom, share, height, turn = jnp.split(lots, 4, axis=1)
    cos, sin, angle = 2 * height - 1, 2 * jnp.sqrt(height * (1 - height)), 2 * np.pi * turn
    directions = jnp.stack([sin * jnp.cos(angle), sin * jnp.sin(angle), cos], axis=-1)
    centres = jnp.take_along_axis(nuclei, (atom * nuclei.shape[1]).astype(int)[..., None], axis=1)
    # Beyond this nothing is left of psi, and its logarithm would be that of 0.
    points = centres + jnp.minimum(_REACH * share / (1 - share), 50)[..., None] * directions
    r = distances(points[:, :, None] - nuclei[:, None])
    return points, (_REACH / (r + _REACH) ** 2 / (4 * np.pi * r**2)).mean(axis=2)
