"""SU(2) walkers: a unit quaternion for each spin."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from vmc.spaces.base import Continuum


def first_rows(q: Array) -> Array:
    """Return the first row (a, b) of U = [[a, b], [-b*, a*]], for q = (Re a, Im a, Re b, Im b)."""
    return jax.lax.complex(q[..., ::2], q[..., 1::2])


def times_generator(q: Array, z: Array) -> Array:
    """Return U (i z . sigma), for q [..., 4] and z [..., 3]."""
    (p, r, s, t), (x, y, w) = jnp.moveaxis(q, -1, 0), jnp.moveaxis(z, -1, 0)
    parts = [
        -t * x - s * y - r * w,
        s * x - t * y + p * w,
        -r * x + p * y + t * w,
        p * x + r * y - s * w,
    ]
    return jnp.stack(parts, axis=-1)


def turned(q: Array, z: Array) -> Array:
    """Return U exp(i z . sigma), for z that is not zero."""
    angle = jnp.linalg.norm(z, axis=-1, keepdims=True)
    return unit(jnp.cos(angle) * q + jnp.sin(angle) / angle * times_generator(q, z))


def turned_slightly(q: Array, z: Array) -> Array:
    """Return `turned` to second order in z, which is all that two derivatives at 0 see."""
    return (1 - (z**2).sum(axis=-1, keepdims=True) / 2) * q + times_generator(q, z)


def unit(vectors: Array) -> Array:
    """Normalise the last axis."""
    return vectors / jnp.linalg.norm(vectors, axis=-1, keepdims=True)


def of_basis_states(spins: Array) -> Array:
    """Return the walkers at which a model that is linear in each first row gives <s|psi>."""
    up = (spins > 0).astype(float)
    return jax.lax.collapse(jnp.stack([up, 0 * up, 1 - up, 0 * up], axis=-1), spins.ndim - 1)


@dataclass(frozen=True)
class QuaternionSpace(Continuum):
    """Four numbers for each spin. In a family, the index of the walker's system follows them."""

    n_sites: int
    n_systems: int = 1

    @property
    def size(self) -> int:
        """The length of a walker."""
        return 4 * self.n_sites + (self.n_systems > 1)

    def quaternions(self, x: Array) -> Array:
        """[..., size] -> [..., sites, 4]"""
        return x[..., : 4 * self.n_sites].reshape(*x.shape[:-1], self.n_sites, 4)

    def system(self, x: Array) -> Array:
        """Return each walker's system."""
        return x[..., -1].astype(int) * (self.n_systems > 1)

    def with_quaternions(self, x: Array, q: Array) -> Array:
        """Return the walkers of the same systems with other quaternions."""
        return jnp.concatenate([jax.lax.collapse(q, q.ndim - 2), x[..., 4 * self.n_sites :]], -1)

    def random_state(self, key: Array, system: Array | int = 0) -> Array:
        """Draw from the Haar measure."""
        q = unit(jax.random.normal(key, (self.n_sites, 4)))
        return self.with_quaternions(jnp.full(self.size, system, float), q)

    def contains(self, x: Array) -> Array:
        return (jnp.abs(jnp.linalg.norm(self.quaternions(x), axis=-1) - 1) < 1e-6).all(axis=-1)
