"""Electrons in the orbitals of an FCIDUMP file."""

import functools
import math

import jax
import numpy as np

from vmc.errors import InputError
from vmc.io.fcidump import Fcidump
from vmc.operators.integrals import Integrals
from vmc.spaces.fermions import FermionSpace
from vmc.systems.fermions import mean_field
from vmc.systems.fermions.polarisation import Polarised, lower_multiplets
from vmc.systems.fermions.system import FermionSystem, OrbitalSystem

MAX_EXCITATIONS = 500_000
# In hartree. By about so much, correlation may lower one state more than another.
_REACH_OF_CORRELATION = 0.1
_MOST_RIVALS = 4


def from_integrals(file: Fcidump) -> FermionSystem:
    """Return a molecule in second quantisation."""
    space, (_, core, one_body, eri) = FermionSpace(len(file.one_body), file.counts[::-1]), file
    hamiltonian = Integrals(space, core, one_body, eri)
    if hamiltonian.n_connected > MAX_EXCITATIONS:
        raise InputError(
            f"system.file: each determinant has {hamiltonian.n_connected:,} excitations, and the "
            f"limit is {MAX_EXCITATIONS:,}. Choose a smaller active space."
        )
    reference = _lowest_determinant(hamiltonian, np.diag(one_body))

    def fock(density: np.ndarray) -> np.ndarray:
        direct = np.einsum("pqrs,rs->pq", eri, density.sum(axis=0))
        return one_body + direct - np.einsum("prsq,xrs->xpq", eri, density)

    def filled(determinant: np.ndarray) -> list[np.ndarray]:
        return [np.eye(space.n_orbitals)[:, species > 0] for species in determinant.reshape(2, -1)]

    levels = np.linalg.eigvalsh(fock(mean_field.densities(filled(reference))))

    @functools.cache
    def orbitals() -> np.ndarray:
        (usual,) = mean_field.hartree_fock(one_body, fock, [filled(reference)])
        energy = core + mean_field.energy(one_body, fock, np.hsplit(usual, [space.counts[0]]))
        rivals = _of_other_symmetry(hamiltonian, file, reference, energy + _REACH_OF_CORRELATION)
        return np.stack([usual, *(np.hstack(filled(each)) for each in rivals)])[:, None]

    def multiplets() -> list[Polarised]:
        found = lower_multiplets(one_body, fock, np.hsplit(orbitals()[0, 0], [space.counts[0]]))
        return [each._replace(energy=each.energy + core) for each in found]

    return OrbitalSystem(
        description=f"{file.counts[0]} + {file.counts[1]} electrons in {space.n_orbitals} orbitals",
        space=space,
        hamiltonian=hamiltonian,
        energy_scale=float(np.ptp(levels) + np.abs(eri).max()) / 4 or 1.0,
        n_connected=hamiltonian.n_connected,
        orbitals=orbitals,
        multiplets=functools.cache(multiplets),
        reference=reference,
        is_in_hartree=True,
    )


def _hops(space: FermionSpace, pairs: np.ndarray) -> np.ndarray:
    """Return a mask of the two modes for each pair of orbitals and each spin, [hops, modes]."""
    masks = np.eye(space.size, dtype=np.int8)[space.for_each_species(pairs)]
    return masks.sum(axis=1, dtype=np.int8)


def _of_other_symmetry(
    hamiltonian: Integrals, file: Fcidump, reference: np.ndarray, ceiling: float
) -> np.ndarray:
    """Return the lowest single excitations that change the spatial symmetry, which H keeps."""
    space, eri = hamiltonian.space, np.abs(file.two_body)
    links = np.abs(file.one_body) + np.einsum("pqkk->pq", eri) + np.einsum("pkkq->pq", eri)
    moves = _hops(space, np.argwhere(np.triu(links < 1e-7, 1)))
    others = reference ^ moves[moves @ reference == 1]
    # Those of one energy are partners under a larger group.
    energies, firsts = np.unique(np.round(hamiltonian.diagonal(others), 6), return_index=True)
    return others[firsts[energies < ceiling][:_MOST_RIVALS]]


def _lowest_determinant(hamiltonian: Integrals, levels: np.ndarray) -> np.ndarray:
    """Descend by single excitations. Not all programs list the orbitals by their energy."""
    space, energies = hamiltonian.space, jax.jit(hamiltonian.diagonal)
    counts = np.array(space.counts)[:, None]
    moves = _hops(space, np.transpose(np.triu_indices(space.n_orbitals, 1)))
    found = []
    for ranks in (np.arange(len(levels)), levels.argsort(kind="stable").argsort()):
        x, energy = (ranks < counts).astype(np.int8).ravel(), math.inf
        while True:
            others = np.vstack([x, np.where(moves @ x[:, None] == 1, x ^ moves, x)]).astype(np.int8)
            values = np.asarray(energies(others)).round(9)
            if values.min() >= energy:
                break
            x, energy = others[values.argmin()], values.min()
        found.append((energy, x))
    return min(found, key=lambda pair: pair[0])[1]
