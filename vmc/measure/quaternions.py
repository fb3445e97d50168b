"""Estimators on SU(2) walkers."""

import jax.numpy as jnp
from flax import struct
from jax import Array

from vmc.io.text import Json
from vmc.measure.accumulators import Blocks
from vmc.measure.observables import fixed, one_for_each_name
from vmc.measure.passes import SampleRows
from vmc.operators.quaternions import SpinDerivatives, local_spins
from vmc.spaces.quaternions import QuaternionSpace
from vmc.wavefunction.psi import Wavefunction


class EnergyChannels(struct.PyTreeNode):
    """The parts of the energy."""

    hamiltonian: SpinDerivatives = fixed()
    names = ("exchange_energy", "field_energy", "casimir_energy")
    n_channels = 3
    results = one_for_each_name

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        return jnp.column_stack(self.hamiltonian.channels(psi, rows.x)).real


class LocalSpins(struct.PyTreeNode):
    """<sigma_i> for each site, by derivatives. That traces out the row of U, for any model."""

    space: QuaternionSpace = fixed()
    names: tuple[str, ...] = fixed()

    @property
    def n_channels(self) -> int:
        """Three for each site."""
        return 3 * self.space.n_sites

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        return 2 * local_spins(self.space, psi, rows.x).real.reshape(len(rows.x), -1)

    def results(self, blocks: Blocks) -> dict[str, Json]:
        """Return the vectors, or their mean's three components."""
        if self.names == ("local_spins",):
            return {"local_spins": blocks.estimate(lambda means: means.reshape(-1, 3))}
        means = blocks.sums.reshape(len(blocks.sums), -1, 3).mean(axis=1)
        return one_for_each_name(self, blocks._replace(sums=means))
