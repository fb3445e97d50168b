"""Electrons among fixed nuclei, in hartree."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.chunks import map_chunks
from vmc.spaces.molecule import MoleculeSpace, distances
from vmc.wavefunction.autodiff.laplacian import Laplacian, gradient_and_laplacian
from vmc.wavefunction.psi import Wavefunction

_FEWEST_WALKERS_AT_ONCE = 8


@dataclass(frozen=True)
class Coulomb:
    """H = -1/2 sum_i laplacian_i + sum over all pairs of q q' / r."""

    space: MoleculeSpace
    laplacian: Laplacian = "loop"

    def potential(self, x: Array) -> Array:
        """Return the potential energy, that of the nuclei among themselves included."""
        charges = np.append(np.full(self.space.n_fermions, -1.0), self.space.charges)
        first, second = np.triu_indices(len(charges), 1)
        points = x.reshape(len(x), -1, 3)
        r = distances(points[:, first] - points[:, second])
        return (charges[first] * charges[second] / r).sum(axis=1)

    def kinetic(self, psi: Wavefunction, x: Array) -> Array:
        """Return -1/2 (laplacian log psi + (grad log psi)^2)."""
        n_coordinates = 3 * self.space.n_fermions

        def derivatives(part: Callable[[Array], Array], walker: Array) -> tuple[Array, Array]:
            def log_psi(electrons: Array) -> Array:
                moved = jnp.concatenate([electrons, walker[n_coordinates:]])
                return part(psi.log_model(moved[None])[0])

            return gradient_and_laplacian(log_psi, walker[:n_coordinates], self.laplacian)

        def at(walker: Array) -> Array:
            found = derivatives(jnp.real, walker)
            if psi.ansatz.mode != "real":
                found = jax.tree.map(jax.lax.complex, found, derivatives(jnp.imag, walker))
            gradient, laplacian = found
            return -(laplacian + gradient @ gradient) / 2

        # A forward pass holds each value once for each coordinate.
        copies = n_coordinates + 2 if self.laplacian == "forward" else 4
        chunk_size = psi.ansatz.gradient_chunk_size
        fitting = max(chunk_size // copies, min(chunk_size, _FEWEST_WALKERS_AT_ONCE))
        return map_chunks(jax.vmap(at), x, fitting)

    def local_values(self, psi: Wavefunction, x: Array) -> Array:
        return self.kinetic(psi, x) + self.potential(x)
