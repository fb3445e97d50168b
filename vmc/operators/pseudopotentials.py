"""What the cores of atoms do to the other electrons, beyond their charge.

An electron at the distance r from such an atom adds

    v_local(r) + sum over l of v_l(r) (2 l + 1) <P_l(cos angle) psi(electron moved) / psi>,

where the mean is over its sphere about the nucleus. A few points stand for the sphere. They are
turned at random, so that their mean has no bias whatever psi is.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import legendre

from vmc.kernels.chunks import map_chunks
from vmc.operators.local_terms import LocalTerms
from vmc.spaces.molecule import MoleculeSpace, distances, scrambled
from vmc.wavefunction.psi import Wavefunction

_GOLDEN = (1 + 5**0.5) / 2
_OCTAHEDRON = np.vstack([np.eye(3), -np.eye(3)])
_ICOSAHEDRON = np.array(
    [np.roll([0, a, b * _GOLDEN], k) for a, b, k in itertools.product((1, -1), (1, -1), range(3))]
) / np.hypot(1, _GOLDEN)
# In hartree. A weaker sphere is taken only by chance, and then counts for more. That has no bias,
# adds a variance of less than the square of this, and spares most of them.
_WEAK = 0.02
_MOST_COORDINATES_AT_ONCE = 2**21
# For each electron: three that turn its points, and one that decides on weak spheres.
_N_LOTS = 4


class Channel(NamedTuple):
    """v(r) = sum of c r^power exp(-exponent r^2), from triples (c, power, exponent)."""

    terms: tuple[tuple[float, int, float], ...] = ()

    def __call__(self, r: Array) -> Array:
        """Return v at these distances."""
        return sum((c * r**k * jnp.exp(-a * r * r) for c, k, a in self.terms), jnp.zeros_like(r))


class Core(NamedTuple):
    """The pseudopotential of one atom."""

    n_electrons: int
    local: Channel
    by_momentum: tuple[Channel, ...]


def _rotations(lots: Array) -> Array:
    """Return matrices [..., 3, 3] that are spread evenly over all rotations, if lots are."""
    height, first, second = lots[..., 0], 2 * np.pi * lots[..., 1], 2 * np.pi * lots[..., 2]
    cos, sin = 2 * height - 1, 2 * jnp.sqrt(height * (1 - height))
    axis = jnp.stack([sin * jnp.cos(first), sin * jnp.sin(first), cos], axis=-1)
    across = jnp.stack([-jnp.sin(first), jnp.cos(first), 0 * cos], axis=-1)
    third = jnp.cross(axis, across)
    turned = jnp.cos(second)[..., None] * across + jnp.sin(second)[..., None] * third
    return jnp.stack([turned, jnp.cross(axis, turned), axis], axis=-2)


@dataclass(frozen=True)
class Pseudopotentials:
    """The pseudopotentials of a molecule."""

    space: MoleculeSpace
    cores: tuple[Core | None, ...]
    """For each atom."""

    @property
    def _atoms(self) -> list[tuple[int, Core]]:
        return [(atom, core) for atom, core in enumerate(self.cores) if core is not None]

    @property
    def points(self) -> np.ndarray:
        """The quadrature: exact up to the degree 3 if only s waves are projected, else up to 5."""
        has_only_s = all(len(core.by_momentum) == 1 for _, core in self._atoms)
        return _OCTAHEDRON if has_only_s else _ICOSAHEDRON

    @property
    def chunk_size(self) -> int:
        """The most walkers for `local_terms`."""
        n_others = self.space.n_fermions * len(self._atoms) * len(self.points)
        return max(_MOST_COORDINATES_AT_ONCE // (n_others * self.space.size), 1)

    def local_values(self, psi: Wavefunction, x: Array, anchors: Array) -> Array:
        """Return V psi / psi at walkers x, with the random numbers and chances of `anchors`."""

        def of_chunk(rows: tuple[Array, Array]) -> Array:
            lots = scrambled(self.space.split(rows[1])[0], _N_LOTS)
            return self._terms(psi, *rows, lots).total

        return map_chunks(of_chunk, (x, anchors), self.chunk_size)

    def local_terms(self, psi: Wavefunction, x: Array, keys: Array) -> LocalTerms:
        """Return the parts of `local_values`, with each walker's random numbers from its key."""
        lots = jax.vmap(lambda key: jax.random.uniform(key, (self.space.n_fermions, _N_LOTS)))(keys)
        return self._terms(psi, x, x, lots)

    def _terms(self, psi: Wavefunction, x: Array, anchors: Array, lots: Array) -> LocalTerms:
        (electrons, nuclei), (still, still_nuclei) = map(self.space.split, (x, anchors))
        directions = self.points @ _rotations(lots)
        total, positions, weights = jnp.zeros(len(x)), [], []
        for atom, core in self._atoms:
            vectors = electrons - nuclei[:, None, atom]
            r, r_anchor = distances(vectors), distances(still - still_nuclei[:, None, atom])
            total += core.local(r).sum(axis=1)
            cosines = (directions * (vectors / r[..., None])[:, :, None]).sum(axis=-1)
            kernel = sum(
                (2 * degree + 1) * channel(r)[..., None] * _legendre(degree, cosines)
                for degree, channel in enumerate(core.by_momentum)
            )
            chance = jnp.minimum(sum(jnp.abs(v(r_anchor)) for v in core.by_momentum) / _WEAK, 1)
            factor = jnp.where(lots[..., 3] < chance, 1 / chance, 0) / len(self.points)
            weights.append(factor[..., None] * kernel)
            positions.append(nuclei[:, None, None, atom] + r[..., None, None] * directions)
        others = self.space.with_one_moved(x, jnp.concatenate(positions, axis=2))
        joined = jnp.concatenate(weights, axis=2).reshape(len(x), -1)
        ratios = psi.ratios(x, others, joined != 0)
        ratios = ratios.real if psi.ansatz.mode == "real" else ratios
        return LocalTerms(total, joined, ratios, lambda chosen: others[jnp.arange(len(x)), chosen])


def _legendre(degree: int, x: Array) -> Array:
    return jnp.polyval(legendre.leg2poly(np.eye(degree + 1)[degree])[::-1], x)
