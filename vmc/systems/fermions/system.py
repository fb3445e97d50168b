"""A system of fermions in a finite set of orbitals."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from vmc.parallel import host_arrays
from vmc.parallel.world import World
from vmc.spaces.fermions import FermionSpace
from vmc.systems.base import System
from vmc.systems.fermions.polarisation import Polarised
from vmc.systems.fermions.starts import Quadratic


@dataclass(frozen=True, kw_only=True)
class FermionSystem(System):
    """Fermions that hop on a graph."""

    has_only_signs: ClassVar = True

    space: FermionSpace
    orbitals: Callable[[], np.ndarray]
    """Computes the starts that mean fields suggest, [starts, determinants, sites, fermions]."""
    multiplets: Callable[[], list[Polarised]]
    """Computes the states of higher spin that mean fields put lower, with their true energies."""
    quadratic: Quadratic | None = None
    """On a graph: its hops, and the interaction of its densities."""

    def shared(self, ranks: World) -> Self:
        """Let rank 0 solve the mean fields."""
        if ranks.size == 1:
            return self

        def solved() -> Iterator[np.ndarray]:
            yield self.orbitals()
            for each in self.multiplets():
                yield from (*each.orbitals, np.asarray(each.energy))

        orbitals, *rest = host_arrays.from_root(ranks, solved)
        triples = zip(rest[::3], rest[1::3], rest[2::3], strict=True)
        multiplets = [Polarised([down, up], float(energy)) for down, up, energy in triples]
        return dataclasses.replace(self, orbitals=lambda: orbitals, multiplets=lambda: multiplets)


@dataclass(frozen=True, kw_only=True)
class OrbitalSystem(FermionSystem):
    """Electrons in molecular orbitals. One determinant may hold nearly all the weight."""

    reference: np.ndarray
    """The determinant with the lowest energy."""
