"""Hartree-Fock orbitals in real space, from PySCF, as a target for pre-training."""

import dataclasses
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import block_diag

from vmc.models.molecular import Determinants
from vmc.parallel import host_arrays
from vmc.parallel.world import World
from vmc.spaces.molecule import MoleculeSpace
from vmc.wavefunction.psi import Wavefunction

_BASIS = "cc-pvdz"
_POTASSIUM = 19  # That basis lacks it.


def is_available() -> bool:
    """Return whether PySCF is installed."""
    return importlib.util.find_spec("pyscf") is not None


@dataclass(frozen=True, eq=False)
class GaussianOrbitals:
    """Sums of the primitives x^i y^j z^k exp(-a r^2) around the nuclei."""

    space: MoleculeSpace
    atoms: np.ndarray
    powers: np.ndarray
    exponents: np.ndarray
    coefficients: np.ndarray
    """[geometries, primitives, orbitals], with the up electrons' orbitals first."""

    def __call__(self, x: Array) -> Array:
        """Return [n, electrons, orbitals], with 0 for an orbital of the other spin."""
        space, (electrons, nuclei) = self.space, self.space.split(x)
        geometry = jnp.abs(nuclei[:, None] - space.nuclei).sum(axis=(2, 3)).argmin(axis=1)
        d = electrons[:, :, None] - nuclei[:, None, self.atoms]
        primitives = (d**self.powers).prod(axis=3) * jnp.exp(-self.exponents * (d**2).sum(axis=3))
        is_up = np.arange(space.n_fermions) < space.n_up
        return (is_up[:, None] == is_up) * (primitives @ jnp.asarray(self.coefficients)[geometry])

    def with_coefficients(self, coefficients: np.ndarray) -> "GaussianOrbitals":
        return dataclasses.replace(self, coefficients=coefficients)

    def deviations(self, psi: Wavefunction, x: Array, labels: None) -> Array:
        """Return the model's orbitals less these, [n, determinants, electrons, orbitals]."""
        matrices, _ = psi.ansatz.model.apply(psi.variables, x, method=Determinants.orbitals)
        return matrices - self(x)[:, None]

    def losses(self, *_: object) -> Callable[[Array], Array]:
        return lambda deviations: (deviations**2).sum(axis=3).mean(axis=(1, 2))


def solved_by_one(space: MoleculeSpace, ranks: World) -> GaussianOrbitals:
    """Return what `solve` gives on rank 0, on all ranks."""
    arrays = attrgetter(*(field.name for field in dataclasses.fields(GaussianOrbitals)[1:]))
    return GaussianOrbitals(space, *host_arrays.from_root(ranks, lambda: arrays(solve(space))))


def solve(space: MoleculeSpace) -> GaussianOrbitals:
    """Return the occupied orbitals of each geometry, turned to follow those of the one before."""
    from pyscf import gto, scf

    by_geometry: list[list[np.ndarray]] = []
    for nuclei in space.nuclei:
        mol = gto.M(
            atom=list(zip(space.charges, nuclei.tolist(), strict=True)),
            unit="bohr",
            basis={z: "def2-svp" if z == _POTASSIUM else _BASIS for z in space.charges},
            cart=True,
            charge=sum(space.charges) - space.n_fermions,
            spin=space.n_up - space.n_down,
            verbose=0,
        )
        field = scf.UHF(mol)
        field.chkfile = None
        field.kernel()
        occupied = [field.mo_coeff[spin][:, :count] for spin, count in enumerate(space.counts)]
        for spin, before in enumerate(by_geometry[-1] if by_geometry else ()):
            left, _, right = np.linalg.svd(occupied[spin].T @ field.get_ovlp() @ before)
            occupied[spin] = occupied[spin] @ left @ right
        by_geometry.append(occupied)

    primitives, contraction = [], []
    for shell in range(mol.nbas):
        degree, exponents = mol.bas_angular(shell), mol.bas_exp(shell)
        # PySCF puts the norm of the spherical harmonic only into its s and p functions.
        angular = np.sqrt((2 * degree + 1) / (4 * np.pi)) if degree < 2 else 1
        norms = angular * gto.gto_norm(degree, exponents)
        powers = [
            (i, j, degree - i - j) for i in range(degree, -1, -1) for j in range(degree - i, -1, -1)
        ]
        primitives += [(mol.bas_atom(shell), p, a) for a in exponents for p in powers]
        contraction.append(np.kron(norms[:, None] * mol.bas_ctr_coeff(shell), np.eye(len(powers))))
    coefficients = block_diag(*contraction) @ np.array(
        [np.hstack(occupied) for occupied in by_geometry]
    )
    atoms, all_powers, all_exponents = map(np.array, zip(*primitives, strict=True))
    return GaussianOrbitals(space, atoms, all_powers, all_exponents, coefficients)
