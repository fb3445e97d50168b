"""Whether terms stay the same when their sites are permuted or turned.

Put an arbitrary matrix R_i on each site. Then the sum over the strings of their weight times the
product of sum(R_i o letter) is a polynomial, which tells any two operators apart. So one random
choice of the R_i decides a symmetry, for strings of any length.
"""

import numpy as np

from vmc.operators import letters
from vmc.operators.terms import Terms
from vmc.spaces.sites import FERMION

_TOLERANCE = 1e-11


class Invariance:
    """The test, for one operator.

    Args:
        gauge: If given, G^H A G is tested, where G has that factor for each level below a top.
    """

    def __init__(self, terms: Terms, gauge: np.ndarray | None = None) -> None:
        levels, size = terms.levels, terms.levels.width + 1
        self._levels, self._n_sites = levels, terms.n_sites
        alphabet = {(levels[0], letters.IDENTITY): 0}
        shape = len(terms.strings), max(map(len, terms.strings), default=0)
        self._sites, self._letters = np.zeros((2, *shape), int)
        for row, string in enumerate(terms.strings):
            for place, (i, letter) in enumerate(string):
                number = alphabet.setdefault((levels[i], letter), len(alphabet))
                self._sites[row, place], self._letters[row, place] = i, number
        is_odd = np.array([site == FERMION and k[0] > 0 for site, k in alphabet])
        self._is_odd = is_odd[self._letters]
        self._matrices = np.array(
            [np.pad(letters.matrix(site, k), (0, size - site.n_levels)) for site, k in alphabet]
        ).reshape(len(alphabet), -1)
        self._weights = np.array([*terms.strings.values()], complex)
        self._weights[~self._letters.any(axis=1)] = 0  # A constant would only blunt the test.
        real, imaginary = np.random.default_rng(0).normal(size=(2, terms.n_sites, size, size))
        self._random = (real + 1j * imaginary) / size**0.5
        self._gauge = self._phases(np.ones(terms.n_sites) if gauge is None else gauge)
        self._unchanged = self._summands(self._random, np.arange(terms.n_sites))

    def under_permutation(self, permutation: np.ndarray, flips: bool = False) -> bool:
        """Return whether the operator stays the same. `flips` also reverses each site's levels."""
        moved = self._random[permutation]
        return self._agrees(moved[:, ::-1, ::-1] if flips else moved, permutation)

    def conserves(self, first: int, end: int) -> bool:
        """Return whether the operator keeps the sum of the levels of some sites."""
        weights = np.zeros(self._n_sites)
        weights[first:end] = 1
        return self.conserves_weighted(weights)

    def conserves_weighted(self, weights: np.ndarray) -> bool:
        """Return whether the operator keeps the sum of each site's level times its weight."""
        return self._agrees(self._random * self._phases(np.exp(1j * weights)))

    def under_rotation(self, unitary: np.ndarray) -> bool:
        """Return whether the operator commutes with one matrix on all sites."""
        return self._agrees(unitary.conj() @ self._random @ unitary.T)

    def _phases(self, factors: np.ndarray) -> np.ndarray:
        by_level = factors[:, None] ** -np.arange(self._levels.width + 1.0)
        return by_level.conj()[:, :, None] * by_level[:, None]

    def _agrees(self, random: np.ndarray, places: np.ndarray | None = None) -> bool:
        found = self._summands(random, np.arange(self._n_sites) if places is None else places)
        size = np.linalg.norm(self._unchanged) + np.linalg.norm(found)
        return bool(abs((found - self._unchanged).sum()) <= _TOLERANCE * size)

    def _summands(self, random: np.ndarray, places: np.ndarray) -> np.ndarray:
        values = (random * self._gauge).reshape(self._n_sites, -1) @ self._matrices.T
        values[:, 0] = 1
        summands = self._weights * values[self._sites, self._letters].prod(axis=1)
        if self._is_odd.any():
            moved = places[self._sites]
            is_swapped = self._is_odd[:, :, None] & self._is_odd[:, None]
            is_swapped &= moved[:, :, None] > moved[:, None]
            summands *= (-1) ** np.triu(is_swapped, 1).sum(axis=(1, 2))
        return summands
