"""Forces on the nuclei, with a finite variance.

As a nucleus A moves, the space warp takes each electron along by the share w_A, which is nearly 1
close to it. With D the derivative along that motion, and J its Jacobian,

    F_A = -<D E_loc + 2 (E_loc - E) D (log |psi| + log J / 2)>.

The shares add up to 1, so the forces on each sample add up to 0.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from vmc.io.text import Json
from vmc.measure.accumulators import Blocks
from vmc.measure.observables import fixed
from vmc.measure.passes import OfTheStateItself, SampleRows
from vmc.operators.coulomb import Coulomb
from vmc.wavefunction.psi import Wavefunction

# Both in bohr. Differences let the kernels serve, and need no third derivatives to be compiled.
_STEP = 1e-5
# The terms diverge at a node. Within this distance a polynomial damps them, at a bias of its cube.
_NEAR_A_NODE = 1e-2


def _shares(electron: Array, nuclei: Array) -> Array:
    weights = ((electron - nuclei) ** 2).sum(axis=1) ** -2
    return weights / weights.sum()


class Forces(struct.PyTreeNode, OfTheStateItself):
    """In hartree for each bohr, [atoms, 3]."""

    hamiltonian: Coulomb = fixed()

    names = ("forces",)

    @property
    def n_channels(self) -> int:
        """Three terms for each coordinate, and the energy."""
        return 9 * len(self.hamiltonian.space.charges) + 1

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        psi = psi.in_precision("double")
        space, x = self.hamiltonian.space, rows.x
        electrons, nuclei = space.split(x)
        shares = jax.vmap(jax.vmap(_shares, (0, None)))(electrons, nuclei)
        slopes = jax.vmap(jax.vmap(jax.jacfwd(_shares), (0, None)))(electrons, nuclei)
        n_atoms = nuclei.shape[1]
        own = jnp.broadcast_to(jnp.eye(n_atoms), (len(x), n_atoms, n_atoms))
        carried = jnp.concatenate([shares, own], axis=1)

        def displaced(shift: Array) -> tuple[Array, ...]:
            moved = x + (carried @ shift).reshape(x.shape)
            gradient, energy = self.hamiltonian.gradient_and_energy(psi, moved, anchors=x)
            return energy.real, psi.quick_log_amplitudes(moved).real, (gradient.real**2).sum(axis=1)

        steps = _STEP * np.eye(nuclei[0].size).reshape(-1, *nuclei.shape[1:])
        energies, logs, squares = jax.lax.map(displaced, np.concatenate([steps, -steps]))
        of_energy, of_log = (
            jnp.subtract(*jnp.split(v, 2)).T / (2 * _STEP) for v in (energies, logs)
        )
        of_weight = of_log + slopes.sum(axis=1).reshape(len(x), -1) / 2
        u_squared = jnp.minimum(1 / (_NEAR_A_NODE**2 * squares.mean(axis=0)), 1)[:, None]
        damping = u_squared * (9 - 15 * u_squared + 7 * u_squared**2)
        energy = rows.energies.real[:, None]
        terms = jnp.hstack([of_energy, energy * of_weight, of_weight])
        return jnp.hstack([damping * terms, energy])

    def results(self, blocks: Blocks) -> dict[str, Json]:
        def forces(means: np.ndarray) -> np.ndarray:
            of_energy, product, of_weight = means[:-1].reshape(3, -1, 3)
            return -(of_energy + 2 * (product - means[-1] * of_weight))

        return {"forces": blocks.estimate(forces)}
