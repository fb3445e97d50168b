"""A molecule as PySCF takes it, and PySCF's pseudopotentials and bases as this engine does."""

import importlib.util
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from vmc.errors import InputError
from vmc.io.geometry import ELEMENTS
from vmc.measure.density_matrix import Basis
from vmc.operators.pseudopotentials import Channel, Core
from vmc.spaces.gaussians import Gaussians
from vmc.spaces.molecule import MoleculeSpace

PySCF = Any
"""One of its objects. It has no types, and is imported only where it is needed."""

_HELIUM, _POTASSIUM = 2, 19
_LOCAL = -1


def is_available() -> bool:
    """Return whether PySCF is installed."""
    return importlib.util.find_spec("pyscf") is not None


def require_pyscf(key: str) -> None:
    """Refuse a key of the config if PySCF is not installed."""
    if not is_available():
        raise InputError(
            f"{key} needs PySCF. Install it by `pip install pyscf`, or remove the key."
        )


def ccecp_core(charge: int) -> Core | None:
    """Return the correlation-consistent pseudopotential of an element that has a core."""
    require_pyscf("system.ecp")
    from pyscf.gto.basis import load_ecp

    if charge <= _HELIUM:
        return None
    if not (table := load_ecp("ccecp", ELEMENTS[charge - 1])):
        raise InputError(f"system.ecp: PySCF has no ccECP for {ELEMENTS[charge - 1]}.")
    # It lists the pairs (exponent, coefficient) of each power of r, from r^-2 on.
    channels = {
        momentum: Channel(tuple((c, k - 2, a) for k, terms in enumerate(powers) for a, c in terms))
        for momentum, powers in table[1]
    }
    projected = (channels.get(momentum, Channel()) for momentum in range(max(channels) + 1))
    return Core(table[0], channels[_LOCAL], tuple(projected))


def as_pyscf(
    space: MoleculeSpace, nuclei: np.ndarray, basis: str, spin: int | None = None
) -> PySCF:
    """Return one geometry in a basis cc-pVXZ, or under a pseudopotential in that which matches."""
    from pyscf import gto

    has_core = {z: valence < z for z, valence in zip(space.charges, space.valences, strict=True)}

    def basis_of(charge: int) -> str:
        if has_core[charge]:
            return f"ccecp-{basis}"
        # That family lacks potassium.
        return ("def2-tzvp" if "tz" in basis else "def2-svp") if charge == _POTASSIUM else basis

    return gto.M(
        atom=list(zip(space.charges, nuclei.tolist(), strict=True)),
        unit="bohr",
        basis={ELEMENTS[z - 1]: basis_of(z) for z in has_core},
        ecp={ELEMENTS[z - 1]: "ccecp" for z in has_core if has_core[z]},
        charge=int(space.valences.sum()) - space.n_fermions,
        spin=space.n_up - space.n_down if spin is None else spin,
        verbose=0,
    )


def gaussians(space: MoleculeSpace, molecule: PySCF, orbitals: np.ndarray) -> Gaussians:
    """Return orbitals [geometries, PySCF's basis, orbitals] by their primitives."""
    from pyscf import gto

    primitives, contraction = [], []
    for shell in range(molecule.nbas):
        degree, exponents = molecule.bas_angular(shell), molecule.bas_exp(shell)
        powers = [
            (i, j, degree - i - j) for i in range(degree, -1, -1) for j in range(degree - i, -1, -1)
        ]
        primitives += [(molecule.bas_atom(shell), p, a) for a in exponents for p in powers]
        radial = gto.gto_norm(degree, exponents)[:, None] * molecule.bas_ctr_coeff(shell)
        contraction.append(np.kron(radial, gto.cart2sph(degree)))
    atoms, all_powers, all_exponents = map(np.array, zip(*primitives, strict=True))
    coefficients = block_diag(*contraction) @ orbitals
    return Gaussians(atoms, all_powers, all_exponents, coefficients, space.nuclei)


def orthonormal_basis(space: MoleculeSpace) -> Basis:
    """Return cc-pVDZ, made orthonormal in Loewdin's way, which stays closest to the atoms."""
    require_pyscf("measure.observables: one_body")
    molecules = [as_pyscf(space, nuclei, "cc-pvdz") for nuclei in space.nuclei]
    values, vectors = np.linalg.eigh([each.intor("int1e_ovlp") for each in molecules])
    inverse_roots = vectors / np.sqrt(values)[:, None] @ vectors.swapaxes(1, 2)
    labels = [label.strip() for label in molecules[0].ao_labels()]
    return Basis(gaussians(space, molecules[0], inverse_roots), labels)
