"""Molecules with two electrons, for which PySCF's CISD is exact in its basis."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

_STEP = 0.005
"""In bohr, for the slope of the energy."""

Atom = tuple[str, float, float, float]
"""An element and its position in bohr."""


@dataclass(frozen=True, eq=False)
class Molecule:
    """A singlet ground state. Its properties are computed on demand, in uncontracted cc-pVTZ."""

    atoms: Sequence[Atom]
    charge: int = 0
    has_ecp: bool = False
    kind = "level"

    @functools.cached_property
    def energy(self) -> float:
        """The energy in the limit of a complete basis, to about 0.3 mHa."""
        small, large = self._solved, self._cisd("cc-pvqz")
        # Correlation energies converge as the cube of the cardinal number.
        return float(large.e_tot + (large.e_corr - small.e_corr) * 3**3 / (4**3 - 3**3))

    @property
    def span(self) -> float:
        """The way to the energy of free electrons and nuclei."""
        return -self.energy

    def forces(self) -> np.ndarray:
        """Return minus the slope of the energy, [atoms, 3]."""
        places = np.array([position for _, *position in self.atoms], float)

        def energy(shift: np.ndarray) -> float:
            moved = [(atom[0], *at) for atom, at in zip(self.atoms, places + shift, strict=True)]
            return replace(self, atoms=moved)._solved.e_tot

        steps = _STEP * np.eye(places.size).reshape(-1, *places.shape)
        falls = [energy(-step) - energy(step) for step in steps]
        return np.reshape(falls, places.shape) / (2 * _STEP)

    def kinetic_energy(self) -> float:
        """Return <T>."""
        return float(np.vdot(self._solved.mol.intor("int1e_kin"), self._density))

    def dipole(self) -> np.ndarray:
        """Return the dipole about the centre of the nuclear charge, to which nuclei add nothing."""
        molecule = self._solved.mol
        centre = np.average(molecule.atom_coords(), axis=0, weights=molecule.atom_charges())
        with molecule.with_common_origin(centre):
            return -np.einsum("xij,ij->x", molecule.intor("int1e_r"), self._density)

    def one_body(self) -> np.ndarray:
        """Return the density matrix in Loewdin's orthonormal cc-pVDZ orbitals."""
        from pyscf import gto, lo

        small = self._in_basis("cc-pvdz", prefix="")
        orbitals = lo.orth.lowdin(small.intor("int1e_ovlp"))
        overlaps = orbitals.T @ gto.intor_cross("int1e_ovlp", small, self._solved.mol)
        return overlaps @ self._density @ overlaps.T

    @functools.cached_property
    def _solved(self) -> Any:
        return self._cisd("cc-pvtz")

    @functools.cached_property
    def _density(self) -> np.ndarray:
        return self._solved.make_rdm1(ao_repr=True)

    def _cisd(self, basis: str) -> Any:
        from pyscf import ci, scf

        solved = ci.CISD(scf.RHF(self._in_basis(basis)).run()).run()
        if not solved.converged:
            raise ArithmeticError(f"CISD did not converge in {basis}.")
        return solved

    def _in_basis(self, basis: str, prefix: str = "unc-") -> Any:
        """Contracted for free atoms, these sets would leave LiH 2 mHa above their limit."""
        # The other families do without PySCF, which is an optional dependency.
        from pyscf import gto

        elements = {element for element, *_ in self.atoms}
        with_core = elements - {"H", "He"} if self.has_ecp else set()
        return gto.M(
            atom=[(element, position) for element, *position in self.atoms],
            unit="bohr",
            charge=self.charge,
            basis={each: f"{prefix}{'ccecp-' * (each in with_core)}{basis}" for each in elements},
            ecp=dict.fromkeys(with_core, "ccecp"),
            verbose=0,
        )
