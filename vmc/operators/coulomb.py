"""Electrons among fixed nuclei, in hartree."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.chunks import map_chunks
from vmc.operators.local_terms import LocalTerms
from vmc.operators.pseudopotentials import Pseudopotentials
from vmc.spaces.molecule import MoleculeSpace, distances
from vmc.wavefunction.autodiff.laplacian import Laplacian, gradient_and_laplacian
from vmc.wavefunction.psi import Wavefunction

_FEWEST_WALKERS_AT_ONCE = 8
# The jets of their features then stay in a core's cache.
_WALKERS_IN_A_CALL_OF_A_KERNEL = 16
# From so many electrons on, the forward Laplacian is the faster: see docs/benchmarks.md.
_FEWEST_FOR_FORWARD = 8


@dataclass(frozen=True)
class Coulomb:
    """H = -1/2 sum_i laplacian_i + sum over all pairs of q q' / r."""

    space: MoleculeSpace
    laplacian: Laplacian | None = None
    """Left out, it is the model's kernel, or else the faster for so many electrons."""
    pseudopotentials: Pseudopotentials | None = None
    spin_penalty: float = 0.0
    """Adds so much of S^2 - S_z (S_z + 1), which vanishes only at the least total spin."""

    def local_values(self, psi: Wavefunction, x: Array) -> Array:
        return self.gradient_and_energy(psi, x)[1]

    def gradient_and_energy(
        self, psi: Wavefunction, x: Array, anchors: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the gradient of log psi, and the local energy. `anchors` are for `potential`."""
        gradient, kinetic = self._gradient_and_kinetic_energy(psi, x)
        return gradient, kinetic + self.potential(psi, x, anchors) + self.penalty(psi, x)

    def gradient_and_terms(
        self, psi: Wavefunction, x: Array, keys: Array
    ) -> tuple[Array, LocalTerms]:
        """Return `gradient_and_energy` for one chunk, with a pseudopotential's terms apart."""
        gradient, kinetic = self._gradient_and_kinetic_energy(psi, x)
        local = kinetic + self._coulomb_energy(x) + self.penalty(psi, x)
        if self.pseudopotentials is None:
            return gradient, LocalTerms(local, none := jnp.zeros((len(x), 0)), none, lambda c: x)
        terms = self.pseudopotentials.local_terms(psi, x, keys)
        return gradient, terms._replace(diagonal=terms.diagonal + local)

    def chunk_size(self, psi: Wavefunction) -> int:
        """Return the most walkers for `gradient_and_terms`."""
        sizes = psi.ansatz, self.pseudopotentials or psi.ansatz
        return min(each.chunk_size for each in sizes)

    def potential(self, psi: Wavefunction, x: Array, anchors: Array | None = None) -> Array:
        """Return the potential energy, that of the nuclei among themselves included.

        Args:
            anchors: Walkers nearby, whose random quadratures to use in place of these walkers'.
        """
        if self.pseudopotentials is None:
            return self._coulomb_energy(x)
        anchors = x if anchors is None else anchors
        return self._coulomb_energy(x) + self.pseudopotentials.local_values(psi, x, anchors)

    def _coulomb_energy(self, x: Array) -> Array:
        charges = np.append(np.full(self.space.n_fermions, -1.0), self.space.valences)
        first, second = np.triu_indices(len(charges), 1)
        points = x.reshape(len(x), -1, 3)
        r = distances(points[:, first] - points[:, second])
        return (charges[first] * charges[second] / r).sum(axis=1)

    def penalty(self, psi: Wavefunction, x: Array) -> Array | float:
        """By antisymmetry, one electron of the rarer spin can stand for all of them."""
        space = self.space
        if not (self.spin_penalty and min(space.counts)):
            return 0.0
        many, few = sorted(space.spins, key=lambda spin: spin.start - spin.stop)
        exchanged = space.exchanged(x, np.arange(many.start, many.stop), few.start)
        ratios = psi.ratios(x, exchanged, jnp.ones(exchanged.shape[:2], bool)).sum(axis=1)
        excess = min(space.counts) * (1 - ratios)
        return self.spin_penalty * (excess.real if psi.ansatz.mode == "real" else excess)

    def _gradient_and_kinetic_energy(self, psi: Wavefunction, x: Array) -> tuple[Array, Array]:
        gradient, laplacian = self._gradient_and_laplacian(psi, x)
        return gradient, -(laplacian + (gradient**2).sum(axis=1)) / 2

    def _gradient_and_laplacian(self, psi: Wavefunction, x: Array) -> tuple[Array, Array]:
        if self.laplacian is None and (kernel := psi.electron_kernel) is not None:
            return map_chunks(kernel.gradient_and_laplacian, x, _WALKERS_IN_A_CALL_OF_A_KERNEL)
        is_large = self.space.n_fermions >= _FEWEST_FOR_FORWARD
        method: Laplacian = self.laplacian or ("forward" if is_large else "loop")
        n_coordinates = 3 * self.space.n_fermions

        def derivatives(part: Callable[[Array], Array], walker: Array) -> tuple[Array, Array]:
            def log_psi(electrons: Array) -> Array:
                moved = jnp.concatenate([electrons, walker[n_coordinates:]])
                return part(psi.log_model(moved[None])[0])

            return gradient_and_laplacian(log_psi, walker[:n_coordinates], method)

        def at(walker: Array) -> tuple[Array, Array]:
            found = derivatives(jnp.real, walker)
            if psi.ansatz.mode != "real":
                found = jax.tree.map(jax.lax.complex, found, derivatives(jnp.imag, walker))
            return found

        # A forward pass holds each value once for each coordinate.
        copies = n_coordinates + 2 if method == "forward" else 4
        chunk_size = psi.ansatz.gradient_chunk_size
        fitting = max(chunk_size // copies, min(chunk_size, _FEWEST_WALKERS_AT_ONCE))
        return map_chunks(jax.vmap(at), x, fitting)
