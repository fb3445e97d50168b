"""The pencil of a listed state, in the basis of A_q psi and of H applied to that again and again.

Once H leads to nothing new, the basis is complete, and every pole is exact.
"""

import numpy as np

from vmc.algorithms.spectrum.poles import Limits, Pencil
from vmc.algorithms.spectrum.subspace import Subspace
from vmc.operators.matrices import matrix_of, reached_from
from vmc.operators.terms import Terms

_MOST_VECTORS, _MOST_ENTRIES = 1024, 2**25


class Lanczos:
    """The matrices of one state.

    Args:
        amplitudes: Those of the `states`, with any norm.
        size: The most vectors of a basis, if not as many as there is room for.
    """

    def __init__(
        self,
        hamiltonian: Terms,
        subspace: Subspace,
        states: np.ndarray,
        amplitudes: np.ndarray,
        size: int | None,
    ) -> None:
        self._subspace, self._states = subspace, states
        self._psi, self._targets = amplitudes / np.linalg.norm(amplitudes), states
        self._matrix = matrix_of(hamiltonian, states, states)
        self._energy = np.vdot(self._psi, self._matrix @ self._psi).real
        if not subspace.keeps_the_sector:
            self._targets = reached_from(subspace.probe_at(0).H, states, then=hamiltonian)
            self._matrix = matrix_of(hamiltonian, self._targets, self._targets)
        room = _MOST_ENTRIES // max(len(self._targets), 1)
        self._size = min(size or min(_MOST_VECTORS, max(room, 32)), len(self._targets))

    def pencil(self, momentum: int, limits: Limits) -> tuple[Pencil, float, bool]:
        """Return the pencil, the weight of psi itself, and whether the basis is complete."""
        probe = matrix_of(self._subspace.probe_at(momentum), self._targets, self._states)
        start, elastic = probe @ self._psi + 0j, 0j
        basis, first = np.zeros((self._size + 1, len(start)), complex), 0
        if self._subspace.keeps_the_sector:
            basis[0], first, elastic = self._psi, 1, np.vdot(self._psi, start)
            start -= elastic * self._psi
        norm, vector = np.linalg.norm(start), start
        energies, count = np.zeros((self._size + 1,) * 2, complex), first
        is_complete = bool(norm**2 <= limits.rounding)
        while not is_complete and count < first + self._size:
            basis[count] = vector / np.linalg.norm(vector)
            vector = self._matrix @ basis[count] - self._energy * basis[count]
            count += 1
            # Rounding would bring back what has been found, so all of that is taken out twice.
            for _ in range(2):
                parts = (basis[:count] @ vector.conj()).conj()
                vector -= parts @ basis[:count]
                energies[:count, count - 1] += parts
            is_complete = count == len(start) or bool(np.linalg.norm(vector) < limits.gap)
        upper = energies[first : max(count, first + 1), first : max(count, first + 1)]
        sizes = np.append(norm, np.ones(len(upper) - 1))
        hermitian = np.outer(sizes, sizes) * (np.triu(upper) + np.triu(upper, 1).conj().T)
        pencil = Pencil(np.diag(sizes**2)[None], hermitian.real[None], np.zeros(0))
        return pencil, abs(elastic) ** 2, is_complete
