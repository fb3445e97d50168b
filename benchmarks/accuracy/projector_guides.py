"""Poor guides with fixed shapes, for `model.factory`. Their one parameter is only a norm."""

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array


class SquareJastrow(nn.Module):
    """exp(-0.1 sum over nearest neighbours of sigma^z sigma^z) on the periodic 4x4 lattice."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi, before Marshall's sign."""
        spins = x.reshape(-1, 4, 4).astype(float)
        bonds = spins * (jnp.roll(spins, 1, axis=1) + jnp.roll(spins, 1, axis=2))
        return self.param("norm", nn.initializers.zeros, (), float) - 0.1 * bonds.sum(axis=(1, 2))


class TwoElectrons(nn.Module):
    """Orbitals of bare nuclei, with a weak factor for the electrons' cusp."""

    exponents: tuple[float, float]
    """Unequal ones make a triplet, whose node is r1 = r2."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for two electrons and their nuclei, [n, coordinates]."""
        electrons, nuclei = jnp.split(x.reshape(len(x), -1, 3), [2], axis=1)
        r = jnp.linalg.norm(electrons[:, :, None] - nuclei[:, None], axis=3)
        apart = jnp.linalg.norm(electrons[:, 0] - electrons[:, 1], axis=1)
        inner, outer = (jnp.exp(-z * r).sum(axis=2) for z in self.exponents)
        norm = self.param("norm", nn.initializers.zeros, (), float)
        if self.exponents[0] == self.exponents[1]:
            return norm + jnp.log(inner[:, 0] * outer[:, 1]) + apart / (2 + apart)
        outer *= 1 - (self.exponents[0] - self.exponents[1]) * r[..., 0]
        psi = inner[:, 0] * outer[:, 1] - inner[:, 1] * outer[:, 0]
        return norm + jnp.log(abs(psi)) + 1j * np.pi * (psi < 0)


def square_jastrow() -> nn.Module:
    """Return the guide of the 4x4 lattice."""
    return SquareJastrow()


def two_electrons(exponents: list[float]) -> nn.Module:
    """Return the guide of helium or of H2."""
    return TwoElectrons((exponents[0], exponents[1]))
