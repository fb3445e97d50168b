"""Atoms and molecules in real space."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from vmc.errors import InputError
from vmc.io.geometry import ELEMENTS, Geometries
from vmc.operators.coulomb import Coulomb
from vmc.spaces.molecule import MoleculeSpace
from vmc.systems.base import System

MAX_ELECTRONS = 64
_SUBSHELLS = (2, 2, 6, 2, 6, 2, 10, 6)
# From here on the forward Laplacian is the faster: see docs/benchmarks.md.
_FEWEST_FOR_FORWARD = 8
_ARGON, _CHROMIUM = 18, 24


@dataclass(frozen=True, kw_only=True)
class Molecule(System):
    """One set of nuclei, in one geometry or several."""

    space: MoleculeSpace
    hamiltonian: Coulomb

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
            return min(left, room - left) + 2 * (n_electrons == _CHROMIUM)
        left -= room
    return 0


def molecule(geometries: Geometries, charge: int, spin: int | None, laplacian: Any) -> Molecule:
    """Return the Coulomb problem, with `spin` more up electrons than down ones."""
    charges, notes = geometries.charges, []
    n = sum(charges) - charge
    if not 1 <= n <= MAX_ELECTRONS:
        raise InputError(
            f"system.charge = {charge} leaves {n} electrons, but there must be from 1 to "
            f"{MAX_ELECTRONS}."
        )
    if spin is None:
        spin, rule = (
            (n % 2, "the lowest") if charges[1:] else (_hunds_spin(n, charge), "Hund's rule")
        )
        notes.append(f"Spin: N_up - N_down = {spin}, which is {rule}.")
    if (n + spin) % 2 or abs(spin) > n:
        raise InputError(
            f"system.spin = {spin} does not fit the {n} electrons that charge = {charge} leaves. "
            f"It is N_up - N_down, so it must be {('even', 'odd')[n % 2]} and at most {n}."
        )
    space = MoleculeSpace(charges, geometries.coordinates, (n + spin) // 2, (n - spin) // 2)
    formula = "".join(f"{ELEMENTS[z - 1]}{k if k > 1 else ''}" for z, k in Counter(charges).items())
    several = f", {space.n_systems} geometries" * (space.n_systems > 1)
    return Molecule(
        description=f"{formula}, {space.n_up} + {space.n_down} electrons{several}",
        space=space,
        hamiltonian=Coulomb(
            space, laplacian or ("forward" if n >= _FEWEST_FOR_FORWARD else "loop")
        ),
        energy_scale=float(max(charges)),
        # The Laplacian costs about as much as so many amplitudes.
        n_connected=6 * n,
        notes=notes,
        labels=_labels(space.nuclei, geometries.names) if several else [],
    )


def _labels(nuclei: np.ndarray, names: list[str]) -> list[dict[str, Any]]:
    """Place each geometry along the distance of two nuclei that varies most, if any does."""
    lengths = np.linalg.norm(nuclei[:, :, None] - nuclei[:, None], axis=3)
    spread = np.ptp(lengths, axis=0) / (lengths.mean(axis=0) + np.eye(nuclei.shape[1]))
    first, second = np.argwhere(spread >= spread.max() - 1e-9)[0]
    axis, values = (
        f"Distance of atoms {first + 1} and {second + 1} (bohr)",
        lengths[:, first, second],
    )
    if spread.max() < 1e-6:
        axis, values = "Geometry", np.arange(len(nuclei))
    return [
        {"name": name, "axis": axis, "coordinate": float(value), "nuclei": own.tolist()}
        for name, value, own in zip(names, values, nuclei, strict=True)
    ]
