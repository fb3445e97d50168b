"""Mean fields of a doped antiferromagnet, whose holes gather on walls between its domains."""

from typing import NamedTuple

import numpy as np

from vmc.spaces.fermions import FermionSpace
from vmc.systems.fermions import mean_field
from vmc.systems.fermions.starts import Quadratic, neel_fields, screened_fock
from vmc.systems.lattices import Graph, Lattice

# Holes for each site of a wall. Those that are found in Hubbard models have a half to one.
_FEWEST_HOLES, _USUAL_HOLES, _MOST_HOLES = 1 / 3, 0.75, 1.25
_MOST_PERIODS, _SHORTEST_PERIOD = 3, 2


class Stripes(NamedTuple):
    """Walls across the longest axis. Without any, this is Neel order."""

    lattice: Lattice
    n_walls: int

    @property
    def name(self) -> str:
        """The value of `model.start`, with the cells from one wall to the next."""
        return f"stripes_{max(self.lattice.size) / self.n_walls:.3g}" if self.n_walls else "neel"

    def fock(self, space: FermionSpace, parts: Quadratic) -> np.ndarray:
        """Return each species' self-consistent field, [species, sites, sites]."""
        axis = np.argmax(self.lattice.size)
        cells = self.lattice.torus.points[:, axis].repeat(len(self.lattice.cell.sites))
        wave = np.cos(np.pi * self.n_walls * (cells + 0.5) / self.lattice.size[axis])
        seeded = parts.hopping + (wave * neel_fields(parts))[:, None] * np.eye(len(wave))
        fock, start = screened_fock(parts), mean_field.lowest_orbitals(seeded, space.counts)
        (orbitals,) = mean_field.hartree_fock(parts.hopping, fock, [start])
        return fock(mean_field.densities(np.hsplit(orbitals, space.counts[:1])))


def likely_stripes(space: FermionSpace, parts: Quadratic, lattice: Graph | None) -> list[Stripes]:
    """Return Neel order, and the stripes whose walls the holes could fill."""
    size = space.n_orbitals
    repels = len(space.counts) == 2 and np.trace(parts.coupling, size) > 0
    n_holes = abs(size - space.n_fermions)
    if not (repels and 0 < n_holes <= size / 3 and isinstance(lattice, Lattice)):
        return []
    if len(lattice.size) == 1:
        return []
    axis = int(np.argmax(lattice.size))
    length = lattice.size[axis]
    holes_on_one_wall = n_holes * length / size
    # Around a ring, the domains must meet in step.
    counts = [
        n
        for n in range(1, length // _SHORTEST_PERIOD + 1)
        if _FEWEST_HOLES <= holes_on_one_wall / n <= _MOST_HOLES
        and not (lattice.periodic[axis] and (n + length) % 2)
    ]
    counts.sort(key=lambda n: abs(holes_on_one_wall / n - _USUAL_HOLES))
    return [Stripes(lattice, n) for n in (*counts[:_MOST_PERIODS], 0)]
