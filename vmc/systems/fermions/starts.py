"""The mean fields that the states of fermions on a lattice start from."""

import math
from typing import NamedTuple

import numpy as np

from vmc.spaces.fermions import FermionSpace
from vmc.systems.fermions import mean_field
from vmc.systems.fermions.polarisation import Polarised, lower_multiplets
from vmc.systems.lattices import Bonds
from vmc.systems.sign_rule import best_sign_rule

# Correlations screen the interaction, so plain mean-field theory orders too strongly.
_SCREENING = 0.5
# Below 1, so that two equal determinants do not cancel.
_SECOND_SHARE = 0.9
# An interaction of up to this many gaps is spread too thinly to open a closed shell.
_SAFE_SHELL = 2


class Quadratic(NamedTuple):
    """What a mean field sees of H: sum hopping_ij c_i^+ c_j + sum coupling_ij n_i n_j / 2."""

    hopping: np.ndarray
    """[species, sites, sites]"""
    coupling: np.ndarray
    """[modes, modes]"""
    constant: float
    """The energy of the empty lattice."""


def _hartree(hopping: np.ndarray, coupling: np.ndarray) -> mean_field.Fock:
    """Return the field of the densities. `coupling` is between modes, not between sites."""

    def fock(density: np.ndarray) -> np.ndarray:
        fields = coupling @ np.einsum("sii->si", density).real.ravel()
        return hopping + fields.reshape(len(density), 1, -1) * np.eye(hopping.shape[-1])

    return fock


def screened_fock(parts: Quadratic) -> mean_field.Fock:
    """Return the field that the starts are solved in."""
    return _hartree(parts.hopping, _SCREENING * parts.coupling)


def _width(parts: Quadratic) -> float:
    band = np.ptp(np.linalg.eigvalsh(parts.hopping), axis=1).max()
    return band or _SCREENING * np.abs(parts.coupling).max() or 1.0


def neel_fields(parts: Quadratic) -> np.ndarray:
    """Return a staggered field that seeds Neel order, [species, sites]."""
    hopping = parts.hopping[0]
    pairs = np.argwhere(np.triu(hopping, 1))
    signs, _ = best_sign_rule(len(hopping), Bonds(pairs, np.abs(hopping[*pairs.T])))
    return _width(parts) / 4 * signs * np.array([[1], [-1]])[: len(parts.hopping)]


def lattice_multiplets(
    space: FermionSpace, parts: Quadratic, first_start: np.ndarray
) -> list[Polarised]:
    """Return the determinants of higher spin that lie lower, for a Hubbard model."""
    if (parts.coupling <= 0).all():
        return []  # Attraction gives the least spin (Lieb, 1989).
    hopping, coupling = parts.hopping[0], parts.coupling
    usual = np.hsplit(first_start[0], [space.counts[0]])
    # The sums of two determinants that start an open shell hold a triplet already.
    fewest_flips = 2 if len(first_start) == 2 and space.counts[0] == space.counts[1] else 1
    found = lower_multiplets(hopping, _hartree(hopping, _SCREENING * coupling), usual, fewest_flips)
    bare = _hartree(hopping, coupling)
    return [
        each._replace(energy=parts.constant + mean_field.energy(hopping, bare, each.orbitals))
        for each in found
    ]


def lattice_orbitals(space: FermionSpace, parts: Quadratic) -> np.ndarray:
    """Return the starts: the free orbitals for a closed shell, and rivals of other symmetry."""
    size, n_species = space.n_orbitals, len(space.counts)
    hopping, width = parts.hopping, _width(parts)
    levels = np.linalg.eigvalsh(hopping)
    # Random fields lift a degeneracy alike on every rank.
    noise = 0.1 * width * np.random.default_rng(0).normal(size=(3, n_species, size))

    def shifted(fields: np.ndarray) -> np.ndarray:
        return hopping + fields.reshape(n_species, 1, size) * np.eye(size)

    gaps = [e[n] - e[n - 1] for e, n in zip(levels, space.counts, strict=True) if 0 < n < size]
    is_half_filled = 2 * space.n_fermions == space.size
    if min(gaps, default=1) > 1e-6 * width and not is_half_filled:
        fields = [0 * noise[0]]
        if np.abs(parts.coupling).sum(axis=1).max() > _SAFE_SHELL * min(gaps, default=math.inf):
            # Orbitals in strong random fields have a part in every symmetry sector.
            fields += [*(3 * noise[:2])]
        starts = [mean_field.lowest_orbitals(shifted(field), space.counts) for field in fields]
        return np.array([np.hstack(start) for start in starts])[:, None]

    fields = [noise[0] / 100 + neel_fields(parts), *noise]
    starts = [mean_field.lowest_orbitals(shifted(field), space.counts) for field in fields]
    best, second, *_ = mean_field.hartree_fock(hopping, screened_fock(parts), starts)
    if space.counts[1:] == space.counts[:1]:
        # A sum with the spins exchanged restores the symmetry that the mean field broke.
        second = np.roll(best, space.counts[0], axis=1)
    # Opposite weak fields fill an open shell from its two ends.
    weak = np.diag(noise[1, 0]) / 1000
    ends = [mean_field.lowest_orbitals(hopping + s * weak, space.counts) for s in (1, -1)]
    sums = [(best, second), (np.hstack(ends[0]), np.hstack(ends[1]))]
    if n_species == 2:
        sums.append((np.hstack([ends[0][0], ends[1][1]]), np.hstack([ends[1][0], ends[0][1]])))
    scales = [np.append(sign * _SECOND_SHARE, np.ones(space.n_fermions - 1)) for sign in (1, -1)]
    return np.array([(one, other * scale) for one, other in sums for scale in scales])
