"""Multiplets of higher spin, which a sector of electrons holds but its usual starts do not.

The Hamiltonian does not see the spin's direction. So a determinant with more unpaired electrons
than the sector has, turned to point along x, has a part in the sector with the same energy.
"""

from typing import NamedTuple

import numpy as np

from vmc.systems.fermions import mean_field
from vmc.systems.fermions.mean_field import Fock

_MOST_RIVALS, _N_UNPAIRED_STARTS = 2, 12
_NEGLIGIBLE = 1e-6


class Polarised(NamedTuple):
    """A mean field with some spins flipped."""

    orbitals: list[np.ndarray]
    """The orbitals of each species, [orbitals, fermions]."""
    energy: float

    @property
    def spin(self) -> float:
        """No part of it has a lower total spin than this."""
        return abs(self.orbitals[0].shape[1] - self.orbitals[1].shape[1]) / 2

    @property
    def along_x(self) -> np.ndarray:
        """The determinant with its spins turned, [modes, fermions]."""
        first, second = self.orbitals
        return np.block([[first, second], [first, -second]]) / np.sqrt(2)


def lower_multiplets(
    one_body: np.ndarray, fock: Fock, usual: list[np.ndarray], fewest_flips: int = 1
) -> list[Polarised]:
    """Return the mean fields of higher spin that lie below the sector's own, the lowest first.

    Hartree-Fock favours high spin, since it keeps only equal spins apart. So one that it puts
    higher is no rival.
    """
    counts = [each.shape[1] for each in usual]
    most_flips = min(min(counts), len(one_body) - max(counts))
    field = fock(mean_field.densities(usual)).mean(axis=0)
    tolerance = _NEGLIGIBLE * np.abs(field).max()
    to_beat, found = mean_field.energy(one_body, fock, usual) - tolerance, []
    for n_flips in sorted({1, 2, most_flips // 2, most_flips}):
        if fewest_flips <= n_flips <= most_flips:
            flipped = max(counts) + n_flips, min(counts) - n_flips
            found.append(_relaxed(one_body, fock, mean_field.lowest_orbitals([field] * 2, flipped)))
    found = sorted((each for each in found if each.energy < to_beat), key=lambda p: p.energy)
    # A stretched bond makes such a rival too, until its two spins may part in the sector as well.
    for start in _with_spins_flipped_back(found[0], min(counts)) if found else ():
        to_beat = _relaxed(one_body, fock, start).energy - tolerance
        if not (found := [each for each in found if each.energy < to_beat]):
            break
    return found[:_MOST_RIVALS]


def _relaxed(one_body: np.ndarray, fock: Fock, start: list[np.ndarray]) -> Polarised:
    (joined,) = mean_field.hartree_fock(one_body, fock, [start])
    orbitals = np.hsplit(joined, [start[0].shape[1]])
    return Polarised(orbitals, mean_field.energy(one_body, fock, orbitals))


def _with_spins_flipped_back(polarised: Polarised, n_minority: int) -> list[list[np.ndarray]]:
    """Return starts in which random mixtures of the unpaired orbitals change their species."""
    majority, minority = polarised.orbitals
    n_paired, n_flips = minority.shape[1], n_minority - minority.shape[1]
    # These are ordered by their overlap with the minority's, so the unpaired ones come last.
    ordered = majority @ np.linalg.eigh(-majority.T @ minority @ minority.T @ majority)[1]
    paired, unpaired = np.hsplit(ordered, [n_paired])
    rng, starts = np.random.default_rng(0), []
    for _ in range(_N_UNPAIRED_STARTS):
        # Projecting makes the mixtures free of the basis that rounding chose among the unpaired.
        noise = rng.normal(size=unpaired.shape)
        flipped, kept = np.hsplit(np.linalg.qr(unpaired @ unpaired.T @ noise)[0], [n_flips])
        starts.append([np.hstack([paired, kept]), np.hstack([minority, flipped])])
    return starts
