"""Spectral functions, from all eigenstates of the sector that an operator leads to."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from benchmarks.survey.exact.basis import Basis
from benchmarks.survey.exact.states import Model

# Relative to the width of the spectrum, and to a weight of 1.
_DEGENERATE, _NO_WEIGHT = 1e-10, 1e-12


@dataclass(frozen=True, eq=False)
class Spectrum:
    """That of one site's operator on a model's ground state, which must be unique."""

    model: Model
    operator: str
    both: Basis
    """It holds the model's sector, and the one that the operator leads to."""

    @functools.cached_property
    def _ground(self) -> tuple[float, np.ndarray]:
        (state,), psi = self.model.lowest(), np.zeros(len(self.both), complex)
        psi[self.both.index_of(self.model.basis.codes)] = state.vectors[:, 0]
        return state.energy, psi

    @functools.cached_property
    def _levels(self) -> tuple[np.ndarray, np.ndarray]:
        return np.linalg.eigh(self.both.matrix(self.model.products).toarray())

    def probe(self, q: np.ndarray) -> csr_array:
        """Return A_q."""
        phases = np.exp(1j * self.model.geometry.positions @ q) / np.sqrt(self.both.sites.count)
        return self.both.matrix((c, f"{self.operator}(i)", [i]) for i, c in enumerate(phases))

    def at(self, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the poles, rising, and their weights. The ground state's own is left out."""
        (energy, psi), (levels, vectors) = self._ground, self._levels
        moved = self.probe(q) @ psi
        weights = abs(vectors.conj().T @ (moved - np.vdot(psi, moved) * psi)) ** 2
        firsts = np.flatnonzero(np.diff(levels, prepend=-np.inf) > _DEGENERATE * np.ptp(levels))
        weights = np.add.reduceat(weights, firsts)
        return levels[firsts][weights > _NO_WEIGHT] - energy, weights[weights > _NO_WEIGHT]
