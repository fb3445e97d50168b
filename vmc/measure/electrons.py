"""Estimators for electrons."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from vmc.io.text import Json
from vmc.measure.accumulators import Blocks
from vmc.measure.observables import fixed, one_for_each_name
from vmc.measure.passes import SampleRows
from vmc.operators.coulomb import Coulomb
from vmc.operators.integrals import double_signs, excited
from vmc.spaces.fermions import FermionSpace, positions
from vmc.spaces.molecule import MoleculeSpace
from vmc.wavefunction.psi import Wavefunction


class EnergyParts(struct.PyTreeNode):
    """The kinetic and the potential energy of a molecule."""

    hamiltonian: Coulomb = fixed()
    names = ("kinetic_energy", "potential_energy")
    n_channels = 2
    results = one_for_each_name

    @property
    def diagonal_names(self) -> tuple[str, ...]:
        """The potential energy, unless a pseudopotential moves electrons."""
        return () if self.hamiltonian.pseudopotentials else ("potential_energy",)

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        potential = self.hamiltonian.potential(psi, rows.x)
        kinetic = rows.energies - potential - self.hamiltonian.penalty(psi, rows.x)
        return jnp.column_stack([kinetic.real, potential.real])


class Dipole(struct.PyTreeNode):
    """The dipole moment in atomic units, about the centre of the nuclear charge."""

    space: MoleculeSpace = fixed()
    names = diagonal_names = ("dipole",)
    n_channels = 3

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        (electrons, nuclei), charges = self.space.split(rows.x), self.space.valences
        return ((charges / charges.sum() @ nuclei)[:, None] - electrons).sum(axis=1)

    def results(self, blocks: Blocks) -> dict[str, Json]:
        return {"dipole": blocks.estimate()}


class SpinSquared(struct.PyTreeNode):
    """S^2 = S_z (S_z + 1) + N_down - sum over opposite spins of their exchange."""

    space: MoleculeSpace | FermionSpace = fixed()
    names = ("spin_squared",)
    n_channels = 1
    results = one_for_each_name

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        space = self.space
        n_up, n_down = space.counts  # Or the other way round, which S^2 cannot tell.
        total = jnp.full(len(rows.x), (n_up - n_down) * (n_up - n_down + 2) / 4 + n_down)
        if n_up and n_down:
            up, down = np.indices((n_up, n_down)).reshape(2, -1) + np.array([[0], [n_up]])
            exchange: Any = _in_space if isinstance(space, MoleculeSpace) else _in_orbitals
            total -= exchange(space, psi, rows.x, up, down).real.sum(axis=1)
        return total[:, None]


def _in_space(
    space: MoleculeSpace, psi: Wavefunction, x: Array, up: np.ndarray, down: np.ndarray
) -> Array:
    others = space.exchanged(x, up, down)
    return psi.ratios(x, others, jnp.ones(others.shape[:2], bool))


def _in_orbitals(
    space: FermionSpace, psi: Wavefunction, x: Array, up: np.ndarray, down: np.ndarray
) -> Array:
    filled, size = positions(x, space.n_fermions), space.n_orbitals
    i, j = filled[:, up], filled[:, down]
    a, b = j - size, i + size
    is_free = jnp.take_along_axis(x, a, axis=1) + jnp.take_along_axis(x, b, axis=1) == 0
    ratios = psi.ratios(x, excited(x, i, a, j, b), is_free)
    return (i == a) + double_signs(x, i, a, j, b) * ratios


class Occupations(struct.PyTreeNode):
    """The fermions in each site or orbital, and with spin the mean of n_up n_down over them."""

    space: FermionSpace = fixed()

    @property
    def names(self) -> tuple[str, ...]:
        return ("density", "double_occupancy")[: len(self.space.counts)]

    diagonal_names = names

    @property
    def n_channels(self) -> int:
        """One for each site, and one more."""
        return self.space.n_orbitals + 1

    def channels(self, psi: Wavefunction, rows: SampleRows) -> Array:
        occupations = self.space.by_species(rows.x).astype(float)
        return jnp.column_stack([occupations.sum(axis=1), occupations.prod(axis=1).mean(axis=1)])

    def results(self, blocks: Blocks) -> dict[str, Json]:
        found = blocks.estimate(lambda means: means[:-1]), blocks.estimate(lambda means: means[-1])
        return dict(zip(self.names, found, strict=False))
