"""Atoms and molecules in real space."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from vmc.config.fields import AnyCase, FilePath, Integer
from vmc.config.schema import Config
from vmc.errors import InputError
from vmc.io.geometry import ELEMENTS, Geometries, from_config, from_xyz
from vmc.io.text import Json, read_text
from vmc.measure.electrons import Dipole, EnergyParts, SpinSquared
from vmc.measure.final import Findings
from vmc.measure.passes import Estimator
from vmc.operators.coulomb import Coulomb
from vmc.parallel.world import World
from vmc.samplers.electrons import ElectronMoves
from vmc.spaces.molecule import MoleculeSpace
from vmc.systems.base import Rules, System
from vmc.systems.kinds import Contents, Sources, SystemKind
from vmc.systems.molecules import hartree_fock
from vmc.systems.molecules.defaults import DEFAULTS
from vmc.wavefunction.autodiff.laplacian import Laplacian

MAX_ELECTRONS = 64
_SUBSHELLS = (2, 2, 6, 2, 6, 2, 10, 6)
# From here on the forward Laplacian is the faster: see docs/benchmarks.md.
_FEWEST_FOR_FORWARD = 8
_ARGON, _CHROMIUM = 18, 24


@dataclass(frozen=True, kw_only=True)
class Molecule(System):
    """One set of nuclei, in one geometry or several."""

    defaults: ClassVar = DEFAULTS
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

    @property
    def derivatives_per_sample(self) -> int:
        """The Laplacian holds a derivative for each coordinate."""
        return 3 * self.space.n_fermions + 2

    def rules(self) -> Rules:
        """Return steps of all electrons, which may drift up the gradient."""
        return {
            "gaussian": lambda: ElectronMoves(self.space),
            "langevin": lambda: ElectronMoves(self.space, langevin=True),
        }

    def estimators(self) -> dict[str, Estimator]:
        """Return the parts of the energy, the total spin and the dipole."""
        return {
            "energy_parts": EnergyParts(self.hamiltonian),
            "spin_squared": SpinSquared(self.space),
            "dipole": Dipole(self.space),
        }

    def caveats(self, config: Config, findings: Findings) -> list[str]:
        """Warn where the spin was assumed."""
        spin, least = self.space.n_up - self.space.n_down, self.space.n_fermions % 2
        if self.is_spin_given:
            return []
        if self.n_levels > 1 and spin > least:
            return [
                f"These states have Hund's N_up - N_down = {spin}, so those of a lower total spin "
                f"are missing, and may lie between them. Run system.spin = {least} too."
            ]
        if not self.has_open_spin:
            return []
        cause = "no mean field has ruled out a higher one"
        cause = cause if hartree_fock.is_available() else "comparing spins needs PySCF"
        return [
            f"The least spin was assumed, and {cause}. Run system.spin = {least + 2} too, or "
            f"set system.spin = {least} if that is known to be the lowest."
        ]


def _unit(name: object) -> object:
    spellings = {"\u00e5ngstr\u00f6m": "angstrom", "angstroms": "angstrom", "bohrs": "bohr"}
    return spellings.get(name, name) if isinstance(name, str) else name


class MoleculeKind(SystemKind):
    """Electrons in real space."""

    energy_unit: ClassVar = "hartree, with the nuclei's repulsion"
    observables_unit: ClassVar = "atomic units; spin_squared is S (S + 1)"

    atoms: Annotated[list[Json], Field(min_length=1)] | None = None
    unit: Annotated[Literal["bohr", "angstrom"], BeforeValidator(_unit), AnyCase] | None = None
    file: FilePath | None = None
    charge: Integer | None = None
    spin: Integer | None = None
    laplacian: Annotated[Literal["loop", "forward"], AnyCase] | None = None

    @model_validator(mode="after")
    def _nuclei_with_a_unit(self) -> Self:
        if (self.atoms is None) == (self.file is None):
            raise ValueError("needs either atoms or an xyz file, and not both")
        if self.atoms and self.unit is None:
            raise ValueError('has atoms without a unit. Add unit = "bohr" or unit = "angstrom"')
        return self

    def read(self, ranks: World) -> Geometries:
        if (file := self.file) is None:
            return from_config(self.atoms or [], str(self.unit))
        return from_xyz(ranks.from_root(lambda: read_text(Path(file))), file, self.unit)

    def completed(self, contents: Contents | None) -> Self:
        """Fill in the charge and the spin of the file, unless the table has its own."""
        assert isinstance(contents, Geometries)
        stated = contents.charge or 0
        # With another charge, the file's multiplicity is that of another molecule.
        return self.filled(
            charge=stated, spin=contents.spin if self.charge in (None, stated) else None
        )

    def build(self, contents: Contents | None, sources: Sources) -> Molecule:
        assert isinstance(contents, Geometries)
        return molecule(contents, self.charge or 0, self.spin, self.laplacian)


def _hunds_spin(n_electrons: int, charge: int) -> int:
    if n_electrons > _ARGON and charge:
        raise InputError("system.spin is needed for an ion with more electrons than argon.")
    left = n_electrons
    for room in _SUBSHELLS:
        if left <= room:
            return min(left, room - left) + 2 * (n_electrons == _CHROMIUM)
        left -= room
    return 0


def molecule(
    geometries: Geometries, charge: int, spin: int | None, laplacian: Laplacian | None
) -> Molecule:
    """Return the Coulomb problem, with `spin` more up electrons than down ones."""
    charges, notes, is_spin_given = geometries.charges, [], spin is not None
    n = sum(charges) - charge
    if not 1 <= n <= MAX_ELECTRONS:
        raise InputError(
            f"system.charge = {charge} leaves {n} electrons, but there must be from 1 to "
            f"{MAX_ELECTRONS}."
        )
    if spin is None:
        spin, rule = (
            (n % 2, "the lowest") if len(charges) > 1 else (_hunds_spin(n, charge), "Hund's rule")
        )
        notes.append(f"Spin: N_up - N_down = {spin}, which is {rule}.")
    if (n + spin) % 2 or abs(spin) > n:
        raise InputError(
            f"system.spin = {spin} does not fit the {n} electrons that charge = {charge} leaves. "
            f"It is N_up - N_down, so it must be {('even', 'odd')[n % 2]} and at most {n}."
        )
    space = MoleculeSpace(charges, geometries.coordinates, (n + spin) // 2, (n - spin) // 2)
    formula = "".join(f"{ELEMENTS[z - 1]}{k if k > 1 else ''}" for z, k in Counter(charges).items())
    several = f", {space.n_systems} geometries" if space.n_systems > 1 else ""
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
        is_in_hartree=True,
        is_spin_given=is_spin_given,
        labels=_labels(space.nuclei, geometries.names) if several else [],
    )


def _labels(nuclei: np.ndarray, names: list[str]) -> list[dict[str, Json]]:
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
        {"name": name, "axis": axis, "coordinate": float(value), "nuclei": positions.tolist()}
        for name, value, positions in zip(names, values, nuclei, strict=True)
    ]
