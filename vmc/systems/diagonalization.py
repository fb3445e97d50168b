"""The exact low states of a small system."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array, triu
from scipy.sparse.csgraph import breadth_first_order
from scipy.sparse.linalg import LinearOperator, eigsh

from vmc.errors import InputError
from vmc.objectives.examples import Examples
from vmc.operators.matrices import matrix_of
from vmc.spaces.base import MAX_LISTED_STATES, Continuum
from vmc.systems.base import System
from vmc.systems.orbits import sector_basis
from vmc.systems.sectors import Sector

_MOST_STATES_FOR_A_DENSE_SOLVE = 512
_MOST_ELEMENTS = 300_000_000
MOST_CLOSE_STATES = 12
# Gaps, as shares of the spectrum's width. Lanczos leaves a residual of 1e-11 and rounding one of
# 1e-16, so beyond these gaps each mixes two levels by an angle of less than 1e-5.
_CLOSE, _UNRESOLVED = 1e-6, 1e-11


def _width(matrix: csr_array) -> float:
    """Return a bound on the width of the spectrum."""
    return 2 * abs(matrix).sum(axis=1).max() or 1.0


def _eigenstates(matrix: csr_array) -> Iterator[tuple[float, np.ndarray]]:
    """Yield energies with their vectors, from the lowest up.

    Lanczos would miss the copies of a level, so each state is lifted away once it is found.
    """
    if (size := matrix.shape[0]) <= _MOST_STATES_FOR_A_DENSE_SOLVE:
        energies, vectors = eigh(matrix.toarray())
        yield from zip(energies, vectors.T, strict=True)
        return
    rng, width = np.random.default_rng(0), _width(matrix)
    vectors = np.zeros((size, 0), matrix.dtype)

    def lifted(v: np.ndarray) -> np.ndarray:
        # ARPACK loses an eigenvalue of exactly 0, so all are moved below it.
        return matrix @ v + width * (vectors @ (v.conj() @ vectors).conj() - v)

    for _ in range(size):
        operator = LinearOperator(matrix.shape, lifted, dtype=matrix.dtype)
        _, found = eigsh(operator, 1, which="SA", v0=rng.normal(size=size), tol=1e-11)
        vectors = np.hstack([vectors, found])
        yield np.vdot(found, matrix @ found).real, found[:, 0]


def _close_levels(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest energies that Lanczos cannot tell apart, and their unmixed vectors."""
    states = itertools.islice(_eigenstates(matrix), MOST_CLOSE_STATES)
    lowest, first = next(states)
    highest = lowest + _CLOSE * _width(matrix)
    close = itertools.takewhile(lambda state: state[0] < highest, states)
    basis = np.linalg.qr(np.column_stack([first, *(vector for _, vector in close)]))[0]
    above, mixtures = eigh(basis.conj().T @ (matrix @ basis - lowest * basis))
    return lowest + above, basis @ mixtures


def _perron_phases(matrix: csr_array) -> np.ndarray | None:
    """Return phases under which the matrix is connected, and negative beside its diagonal.

    By Perron and Frobenius, its ground state is then unique, and has just these phases.
    """
    upper = triu(matrix, 1, format="coo")
    order, parents = breadth_first_order(abs(upper), 0, directed=False)
    if len(order) < matrix.shape[0]:
        return None
    phases, links = np.ones(len(order), matrix.dtype), matrix[order[1:], parents[order[1:]]]
    for state, link in zip(order[1:], links, strict=True):
        phases[state] = -link / abs(link) * phases[parents[state]]
    turned = phases[upper.row].conj() * upper.data * phases[upper.col]
    return phases if np.allclose(turned / abs(turned), -1) else None


class GroundLevel(NamedTuple):
    """The lowest level of a system."""

    state: Examples
    """A row's weight is |amplitude|, between what fidelity and energy would ask."""
    degeneracy: int
    """The states that rounding cannot tell from that one, itself too, up to MOST_CLOSE_STATES."""


def _lowest_level(matrix: csr_array) -> np.ndarray:
    """Part the levels of an ordered phase, which may lie within rounding."""
    energies, vectors = _close_levels(matrix)
    level = vectors[:, energies < energies[0] + _UNRESOLVED * _width(matrix)]
    if 1 < level.shape[1] < MOST_CLOSE_STATES and (phases := _perron_phases(matrix)) is not None:
        # The phases have all the symmetries of the ground state, which its partners lack.
        vector = level @ (level.conj().T @ phases)
        return vector[:, None] / np.linalg.norm(vector)
    return level


def ground_level(system: System) -> GroundLevel:
    """Return one state of the lowest level."""
    states = system.space.all_states()
    level = _lowest_level(matrix_of(system.hamiltonian, states, states))
    vector, degeneracy = level[:, 0], level.shape[1]
    kept = (sizes := np.abs(vector)) > 1e-9 * np.abs(vector).max()
    return GroundLevel(Examples(states[kept], np.log(vector[kept] + 0j), sizes[kept]), degeneracy)


def require_diagonalisable(system: System) -> None:
    """Refuse a system without a matrix, or with one that is too large."""
    space = system.space
    if isinstance(space, Continuum) or system.is_density_matrix:
        raise InputError(
            "Exact energies are for a closed system on basis states, with one Hamiltonian."
        )
    if space.n_states > MAX_LISTED_STATES or space.n_states * system.n_connected > _MOST_ELEMENTS:
        raise InputError(
            f"This system is too large to diagonalise: the limits are {MAX_LISTED_STATES:,} states "
            f"and about {_MOST_ELEMENTS:,} matrix elements."
        )


class Diagonalization:
    """A system's matrix, within a symmetry sector if one is given."""

    def __init__(self, system: System, sector: Sector | None = None) -> None:
        require_diagonalisable(system)
        states = system.space.all_states()
        self.sector, self._matrix = sector, matrix_of(system.hamiltonian, states, states)
        self._basis = None if sector is None else sector_basis(system, sector, states)
        if self._basis is not None:
            self._matrix = csr_array(self._basis.conj().T @ self._matrix @ self._basis)
        self.size: int = self._matrix.shape[0]

    def energies(self, count: int) -> list[float]:
        """Return the lowest, rising."""
        return sorted(float(e) for e, _ in itertools.islice(_eigenstates(self._matrix), count))

    def lowest_level(self) -> np.ndarray:
        """Return the states that rounding cannot tell apart, [configurations, states]."""
        level = _lowest_level(self._matrix)
        return level if self._basis is None else self._basis @ level


def lowest_energies(system: System) -> list[float]:
    """Return an energy for each of the system's wanted states, rising."""
    return Diagonalization(system).energies(system.n_levels)
