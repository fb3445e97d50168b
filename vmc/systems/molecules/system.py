"""Atoms and molecules in real space."""

from collections import Counter
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from vmc.errors import InputError
from vmc.io.geometry import ELEMENTS, Geometries
from vmc.io.text import Json
from vmc.operators.coulomb import Coulomb
from vmc.operators.pseudopotentials import Pseudopotentials
from vmc.spaces.molecule import MoleculeSpace
from vmc.systems.base import System
from vmc.systems.molecules import pyscf_input

MAX_ELECTRONS = 64
_SUBSHELLS = (2, 2, 6, 2, 6, 2, 10, 6, 2, 10, 6, 2, 14, 10, 6)
# In hartree. It lifts the next multiplet by twice as much or more, beyond any atom's exchange.
_SPIN_PENALTY = 0.15
_ARGON, _KRYPTON, _LANTHANIDES = 18, 36, range(57, 72)
# Cr, Nb, Mo and Pd fill their shells out of order.
_UNUSUAL_SPINS = {24: 6, 41: 5, 42: 6, 46: 0}


@dataclass(frozen=True, kw_only=True)
class Molecule(System):
    """One set of nuclei, in one geometry or several."""

    has_only_signs: ClassVar = True
    hottest_beta: ClassVar = 0.25

    space: MoleculeSpace
    hamiltonian: Coulomb
    is_spin_given: bool

    @property
    def has_open_spin(self) -> bool:
        """Whether no rule gives the spin of a lone ground state.

        Hund's does for an atom, and two electrons form a singlet. Several states take the least
        spin, since that sector holds every multiplet.
        """
        space = self.space
        return len(space.charges) > 1 and space.n_fermions > 2 and self.n_levels == 1


def _hunds_spin(n_electrons: int, charge: int) -> int:
    if n_electrons > _ARGON and charge:
        raise InputError("system.spin is needed for an ion with more electrons than argon.")
    left = n_electrons
    for room in _SUBSHELLS:
        if left <= room:
            return _UNUSUAL_SPINS.get(n_electrons, min(left, room - left))
        left -= room
    return 0


def molecule(
    geometries: Geometries,
    charge: int,
    has_cores: bool,
    spin: int | None,
    total_spin: float | None,
    laplacian: Literal["loop", "forward"] | None,
) -> Molecule:
    """Return the Coulomb problem."""
    charges, notes = geometries.charges, []
    if open_shells := [z for z in charges if z in _LANTHANIDES]:
        raise InputError(
            f"system: {ELEMENTS[open_shells[0] - 1]} is a lanthanide. The models have no f shell."
        )
    if max(charges) > _KRYPTON and not has_cores:
        raise InputError(
            f"system: {ELEMENTS[max(charges) - 1]} lies beyond krypton, where the core is "
            'relativistic. Set system.ecp = "ccecp".'
        )
    cores = tuple(map(pyscf_input.ccecp_core, charges)) if has_cores else ()
    in_cores = tuple(core.n_electrons if core else 0 for core in cores)
    n = sum(charges) - sum(in_cores) - charge
    if not 1 <= n <= MAX_ELECTRONS:
        raise InputError(
            f"system.charge = {charge} leaves {n} electrons, but there must be from 1 to "
            f"{MAX_ELECTRONS}."
        )
    key, is_spin_given = f"system.spin = {spin}", (spin, total_spin) != (None, None)
    if total_spin is not None:
        spin, key = spin or round(2 * total_spin), f"system.total_spin = {total_spin:g}"
    if spin is None:
        spin, rule = n % 2, "the lowest"
        if len(charges) == 1:
            spin, rule = _hunds_spin(n + sum(in_cores), charge), "Hund's rule"
        notes.append(f"Spin: N_up - N_down = {spin}, which is {rule}.")
    if (n + spin) % 2 or abs(spin) > n:
        raise InputError(
            f"{key} does not fit the {n} electrons that charge = {charge} leaves. N_up - N_down, "
            f"which is twice a total spin, must be {('even', 'odd')[n % 2]} and at most {n}."
        )
    counts = (n + spin) // 2, (n - spin) // 2
    space = MoleculeSpace(charges, geometries.coordinates, *counts, in_cores)
    potentials = Pseudopotentials(space, cores) if any(cores) else None
    penalty = 0.0 if total_spin is None else _SPIN_PENALTY
    formula = "".join(f"{ELEMENTS[z - 1]}{k if k > 1 else ''}" for z, k in Counter(charges).items())
    beside = ", beside ccECP cores" if potentials else ""
    several = f", {space.n_systems} geometries" if space.n_systems > 1 else ""
    return Molecule(
        description=f"{formula}, {space.n_up} + {space.n_down} electrons{several}{beside}",
        space=space,
        hamiltonian=Coulomb(space, laplacian, potentials, penalty),
        energy_scale=float(np.where(space.cusps, space.cusps, space.valences / 2).max()),
        # The Laplacian costs about as much as so many amplitudes.
        n_connected=6 * n,
        notes=notes,
        is_in_hartree=True,
        is_spin_given=is_spin_given,
        labels=_labels(space.nuclei, geometries.names) if several else [],
    )


def _labels(nuclei: np.ndarray, names: list[str]) -> list[dict[str, Json]]:
    """Place each geometry along the distance of two nuclei that varies most, if any does."""
    lengths = np.linalg.norm(nuclei[:, :, None] - nuclei[:, None], axis=3)
    spread = np.ptp(lengths, axis=0) / (lengths.mean(axis=0) + np.eye(nuclei.shape[1]))
    first, second = np.argwhere(spread >= spread.max() - 1e-9)[0]
    axis = f"Distance of atoms {first + 1} and {second + 1} (bohr)"
    values = lengths[:, first, second]
    if spread.max() < 1e-6:
        axis, values = "Geometry", np.arange(len(nuclei))
    return [
        {"name": name, "axis": axis, "coordinate": float(value), "nuclei": positions.tolist()}
        for name, value, positions in zip(names, values, nuclei, strict=True)
    ]
