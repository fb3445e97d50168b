"""Pairs that repeat after a few cells, so that a projection needs only the shifts within those."""

import itertools
import math

import numpy as np

from vmc.errors import InputError
from vmc.kinds.models.pairs.exchanges import exchange_matrix
from vmc.models.pairs.pairing import Pairing, Sublattice, parities
from vmc.spaces.groups import Group
from vmc.systems.base import System
from vmc.systems.lattices import Lattice
from vmc.systems.space_group import lattice_group
from vmc.systems.symmetries import on_modes

# Of the lowest classical energy. Quantum fluctuations choose among orders that are so close.
_NEARLY_DEGENERATE = 0.02


def sublattice_of(lattice: object, lengths: list[int], is_antiperiodic: bool) -> Sublattice:
    """Return the translations by multiples of so many cells along each axis."""
    if not isinstance(lattice, Lattice) or not fits(lattice, lengths):
        raise InputError(
            "model.sublattice needs a lattice, and one divisor of each of its lengths."
        )
    symmetry = lattice_group(lattice, with_point_group=False)
    is_kept = ~(symmetry.torus.points % lengths).any(axis=1)
    cells = lattice.torus.points.repeat(len(lattice.cell.sites), axis=0)
    moved = cells + symmetry.torus.points[is_kept, None]
    n_crossings = np.rint(lattice.torus.shares(moved - lattice.torus.wrapped(moved)))[..., 0]
    gauges = np.where(is_antiperiodic & (n_crossings % 2 == 1), -1, 1)
    return Sublattice(symmetry.group.permutations[is_kept], gauges)


def fits(lattice: Lattice, lengths: list[int]) -> bool:
    """Return whether a cell of these lengths tiles the lattice."""
    return len(lengths) == len(lattice.size) and not (lattice.torus.matrix % lengths).any()


def invariances(pairing: Pairing, system: System) -> tuple[Group, np.ndarray]:
    """Return the sublattice's translations, and the factor that each gives the pair product."""
    permutations, gauges = pairing.sublattice.permutations, pairing.sublattice.gauges
    group = Group(on_modes(permutations, system.space), np.ones(len(gauges), np.int8))
    if not pairing.is_of_spins:
        return group, gauges[:, 0]
    # Each site holds one of the electrons that stand for spins.
    return group, parities(permutations) * gauges.prod(axis=1)


def cells_that_hold_the_order(system: System, lattice: Lattice) -> list[list[int]]:
    """Return the lengths after which the spins' classical order repeats, the smallest first."""
    exchanges = exchange_matrix(system, lattice.n_sites)
    lowest = np.linalg.eigvalsh(exchanges)[0]

    def holds_it(lengths: list[int]) -> bool:
        orbits = sublattice_of(lattice, lengths, False).permutations.min(axis=0)
        waves = orbits[:, None] == np.unique(orbits)
        waves = waves / np.sqrt(waves.sum(axis=0))
        energy = np.linalg.eigvalsh(waves.T @ exchanges @ waves)[0]
        return energy <= (1 - _NEARLY_DEGENERATE) * lowest

    # A length of 1 would leave no room for dimers, or for a flux.
    axes = [
        [d for d in range(min(2, length), length + 1) if length % d == 0] if wraps else [length]
        for length, wraps in zip(lattice.size, lattice.periodic, strict=True)
    ]
    fitting = (list(each) for each in itertools.product(*axes) if fits(lattice, list(each)))
    cells = sorted(filter(holds_it, fitting), key=lambda each: (math.prod(each), -max(each)))
    # Of degenerate orders, a larger cell must not lose one that the smallest holds.
    return [cell for cell in cells if not np.mod(cell, cells[0]).any()]
