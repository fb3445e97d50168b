"""Completes two-electron integrals, of which a file lists one for each set of equal ones.

Real integrals always obey (pq|rs) = (rs|pq) = (qp|sr): they have 4-fold symmetry. Only over real
orbitals do they also obey (pq|rs) = (qp|rs), which makes it 8-fold. Plane waves, and orbitals with
a definite Lz, are complex. Few files say which they hold, but their entries nearly always show it.
"""

import numpy as np

EQUAL = 1e-7
"""Copies of one integral agree to this, in hartree."""

# Writers leave out tiny integrals. One of this size implies others that they do list.
_SURELY_LISTED = 1e-4


def _filled(integrals: np.ndarray, *orders: tuple[int, ...]) -> np.ndarray:
    for axes in orders:
        integrals = np.where(integrals != 0, integrals, integrals.transpose(axes))
    return integrals


def fourfold(listed: np.ndarray) -> np.ndarray:
    """Return (pq|rs) with the copies that hold for any orbitals."""
    return _filled(listed, (2, 3, 0, 1), (1, 0, 3, 2))


def eightfold(listed: np.ndarray) -> np.ndarray:
    """Return (pq|rs) with the copies that hold for real orbitals."""
    return _filled(listed, (1, 0, 2, 3), (0, 1, 3, 2), (2, 3, 0, 1))


def contradicts_real_orbitals(listed: np.ndarray) -> bool:
    """Return whether both (pq|rs) and (qp|rs) are listed somewhere, with different values."""
    four = fourfold(listed)
    swapped = four.transpose(1, 0, 2, 3)
    return bool((np.abs(four - swapped)[(four != 0) & (swapped != 0)] > EQUAL).any())


def symmetry_of(listed: np.ndarray) -> int | None:
    """Return 4 or 8, or None if the entries could mean either of two Hamiltonians."""
    if contradicts_real_orbitals(listed):
        return 4
    four = fourfold(listed)
    if np.abs(four - eightfold(listed)).max() < EQUAL or not _suits_complex_orbitals(four):
        return 8
    p, q, r, s = np.nonzero(np.abs(four) > EQUAL)
    # Coulomb and exchange integrals alone show nothing of the orbitals.
    is_plain = ((p == q) & (r == s)) | ((p == s) & (q == r))
    return None if is_plain.all() else 4


def _suits_complex_orbitals(four: np.ndarray) -> bool:
    """Return whether the integrals are whole without the copies that real orbitals would add."""
    is_large = np.abs(four) > _SURELY_LISTED
    # A product p* q that repels any other repels itself: (pq|qp) is not 0.
    lacks_exchange = is_large.any(axis=(2, 3)) & (np.einsum("pqqp->pq", four) == 0)
    # One that repels a density carries no momentum, so (pq|pq) is not 0 either.
    repels_a_density = np.einsum("pqrr->pqr", is_large).any(axis=2)
    lacks_its_twin = repels_a_density & (np.einsum("pqpq->pq", four) == 0)
    is_pair = ~np.eye(len(four), dtype=bool)
    return not (is_pair & (lacks_exchange | lacks_its_twin)).any()
