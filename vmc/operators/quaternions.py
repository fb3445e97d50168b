"""Spin operators on SU(2) walkers, where S_a = -(i/2) d/dz_a at U exp(i z . sigma)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.chunks import map_chunks
from vmc.parallel import devices
from vmc.spaces.quaternions import QuaternionSpace, turned_slightly
from vmc.wavefunction.psi import Wavefunction


class Channels(NamedTuple):
    """The parts of a local energy, whose sum is the total."""

    exchange: Array
    field: Array
    casimir: Array


def _with_gradient(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Return the gradient of a function from real numbers to a complex one."""

    def gradient(z: Array) -> Array:
        value, transpose = jax.vjp(lambda z: function(z).astype(complex), z)
        real, minus_imaginary = jax.vmap(transpose)(jnp.array([1, 1j], value.dtype))[0]
        return jax.lax.complex(real, -minus_imaginary)

    return gradient


def _around(space: QuaternionSpace, psi: Wavefunction, walker: Array) -> Callable[[Array], Array]:
    def log_psi(z: Array) -> Array:
        q = turned_slightly(space.quaternions(walker), z.reshape(-1, 3))
        return psi.log_model(space.with_quaternions(walker, q)[None])[0]

    return log_psi


def local_spins(space: QuaternionSpace, psi: Wavefunction, x: Array) -> Array:
    """Return (S psi) / psi, [n, sites, 3]."""
    origin = jnp.zeros(3 * space.n_sites)
    slopes = jax.vmap(lambda walker: _with_gradient(_around(space, psi, walker))(origin))(x)
    return -0.5j * slopes.reshape(len(x), -1, 3)


@dataclass(frozen=True, eq=False)
class SpinDerivatives:
    """H + sum_i mu_i (S_i^2 - 3/4). That penalty keeps higher spins from lowering the energy."""

    space: QuaternionSpace
    exchange: np.ndarray
    """J with both triangles, [systems, sites, sites, 3, 3]."""
    field: np.ndarray
    """[systems, sites, 3]"""

    @property
    def penalties(self) -> np.ndarray:
        """mu, [systems, sites]."""
        norms = np.linalg.norm(self.exchange, axis=(3, 4)).sum(axis=2)
        return 1.1 * (norms + np.linalg.norm(self.field, axis=2))

    def channels(self, psi: Wavefunction, x: Array) -> Channels:
        system, psi = self.space.system(x[0]), psi.tabulated(x)
        exchange, field = (jnp.asarray(table)[system] for table in (self.exchange, self.field))
        n_entries = devices.planned().table_bytes // 8
        fitting = max(1, n_entries // (256 * self.space.n_sites))
        if (contract := psi.ansatz.paths.spin_energies) is not None:
            parts = map_chunks(lambda x: contract(psi.variables, x, exchange, field), x, fitting)
            return Channels(parts[0], parts[1], jnp.zeros(len(x)))
        penalties = jnp.asarray(self.penalties)[system]

        def at(walker: Array) -> Channels:
            return _by_derivatives(_around(self.space, psi, walker), exchange, field, penalties)

        return map_chunks(jax.vmap(at), x, fitting)

    def local_values(self, psi: Wavefunction, x: Array) -> Array:
        exchange, field, casimir = self.channels(psi, x)
        return exchange + field + casimir


def _by_derivatives(
    log_psi: Callable[[Array], Array], exchange: Array, field: Array, penalties: Array
) -> Channels:
    """Contract one row of D = d^2 log psi + g g^T at a time, so that no Hessian is held."""
    size = field.size
    g, hessian_times = jax.linearize(_with_gradient(log_psi), jnp.zeros(size))

    def add(axis: Array, sums: Array) -> Array:
        row = hessian_times(jax.nn.one_hot(axis, size)) + g[axis] * g
        site, component = jnp.divmod(axis, 3)
        # Both triangles count each pair twice.
        coupled = exchange[site, :, component].ravel() @ row / 2
        return sums - jnp.stack([coupled, penalties[site] * (row[axis] + 1)]) / 4

    coupled, casimir = jax.lax.fori_loop(0, size, add, jnp.zeros(2, complex))
    return Channels(coupled, -0.5j * field.ravel() @ g, casimir)
