"""Hartree-Fock orbitals, as a start for the models."""

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

Fock = Callable[[np.ndarray], np.ndarray]
"""From each species' density matrix to its Fock matrix, [species, orbitals, orbitals]."""

_ITERATIONS, _MIXING, _TOLERANCE = 300, 0.3, 1e-7
# An iteration diagonalises matrices, so large systems get fewer.
_MOST_WORK = 2e10


def lowest_orbitals(matrices: Iterable[np.ndarray], counts: Sequence[int]) -> list[np.ndarray]:
    """Return the lowest eigenvectors of each species' matrix."""
    return [np.linalg.eigh(m)[1][:, :count] for m, count in zip(matrices, counts, strict=True)]


def densities(orbitals: Sequence[np.ndarray]) -> np.ndarray:
    """Return each species' density matrix."""
    return np.array([filled @ filled.conj().T for filled in orbitals])


def energy(one_body: np.ndarray, fock: Fock, orbitals: Sequence[np.ndarray]) -> float:
    """Return the energy of a determinant, from each species' orthonormal orbitals."""
    density = densities(orbitals)
    return float(np.sum((one_body + fock(density)) * density.conj()).real / 2)


def hartree_fock(
    one_body: np.ndarray, fock: Fock, starts: Sequence[list[np.ndarray]]
) -> list[np.ndarray]:
    """Return a determinant from each start, [orbitals, fermions], with the lowest first."""
    energy_of = functools.partial(energy, one_body, fock)
    counts, found = [filled.shape[1] for filled in starts[0]], []
    for start in starts:
        mixed = densities(start)
        for _ in range(int(np.clip(_MOST_WORK / one_body.shape[-1] ** 3, 3, _ITERATIONS))):
            orbitals = lowest_orbitals(fock(mixed), counts)
            mixed += _MIXING * (change := densities(orbitals) - mixed)
            if np.abs(change).max() < _TOLERANCE:
                break
        found.append(orbitals if energy_of(orbitals) < energy_of(start) - 1e-9 else start)
    # Among equals, the order decides and rounding does not.
    return [
        np.hstack(each) for each in sorted(found, key=lambda filled: round(energy_of(filled), 6))
    ]
