"""Unrestricted Hartree-Fock from PySCF, converged and stable, as the target of pre-training."""

import functools
from typing import NamedTuple

import numpy as np

from vmc.parallel import host_arrays
from vmc.parallel.world import World
from vmc.spaces.gaussians import Gaussians
from vmc.spaces.molecule import MoleculeSpace
from vmc.systems.molecules.pyscf_input import PySCF, as_pyscf, gaussians

# Triple zeta is within some mHa of the limit, and with more electrons or geometries takes minutes.
_MOST_ELECTRONS_FOR_TRIPLE_ZETA = 20
_MOST_DESCENTS = 5


class HartreeFock(NamedTuple):
    """The solution for each geometry."""

    basis: str
    energies: np.ndarray
    orbitals: Gaussians
    """The occupied ones, with the up electrons' first."""


def _basis_for(space: MoleculeSpace) -> str:
    is_small = space.n_fermions * space.n_systems**0.5 <= _MOST_ELECTRONS_FOR_TRIPLE_ZETA
    return "cc-pvtz" if is_small else "cc-pvdz"


def solved_by_one(space: MoleculeSpace, ranks: World) -> HartreeFock:
    """Return what `solve` gives on rank 0, on all ranks."""

    def arrays() -> tuple[np.ndarray, ...]:
        return solve(space).energies, *solve(space).orbitals

    energies, *orbitals = host_arrays.from_root(ranks, arrays)
    return HartreeFock(_basis_for(space), energies, Gaussians(*orbitals))


def descended(field: PySCF) -> PySCF:
    """Leave saddle points. Across a stretched bond, a singlet is one until its spins part."""
    for _ in range(_MOST_DESCENTS):
        if field.mol.nelectron < 2:
            break
        orbitals, _, is_stable, _ = field.stability(return_status=True)
        if is_stable:
            break
        field.kernel(orbitals, field.mo_occ)
    return field


def _stable_field(molecule: PySCF) -> PySCF:
    from pyscf.scf.uhf import UHF

    field = UHF(molecule)
    field.chkfile = None
    field.kernel()
    # Newton's method converges where the usual iteration oscillates, and stays off a saddle.
    field = field.newton()
    field.kernel(field.mo_coeff, field.mo_occ)
    return descended(field)


@functools.lru_cache(maxsize=1)
def solve(space: MoleculeSpace) -> HartreeFock:
    """Return the orbitals of each geometry, turned to follow those of the one before."""
    by_geometry: list[list[np.ndarray]] = []
    basis, energies = _basis_for(space), []
    for nuclei in space.nuclei:
        field = _stable_field(as_pyscf(space, nuclei, basis))
        occupied = [c[:, n > 0] for c, n in zip(field.mo_coeff, field.mo_occ, strict=True)]
        for spin, before in enumerate(by_geometry[-1] if by_geometry else ()):
            left, _, right = np.linalg.svd(occupied[spin].T @ field.get_ovlp() @ before)
            occupied[spin] = occupied[spin] @ left @ right
        by_geometry.append(occupied)
        energies.append(field.e_tot)
    orbitals = np.array([np.hstack(occupied) for occupied in by_geometry])
    return HartreeFock(basis, np.array(energies), gaussians(space, field.mol, orbitals))
