"""What the kinds of system on a lattice share: the key `lattice`, and its graph."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated, Literal, Self, TypeGuard

import numpy as np
from pydantic import Field, model_validator

from vmc.config.coefficients import Coupling
from vmc.config.fields import AnyCase, Count, FilePath, Integer, OneOrMany, Table, by_kind
from vmc.config.term_table import MAX_ORDERS
from vmc.errors import InputError
from vmc.io.edge_list import EdgeList, read_edge_list
from vmc.kinds.systems.base import Contents, Sources, SystemKind
from vmc.parallel.world import World
from vmc.systems.base import System
from vmc.systems.lattices import Bonds, EdgeGraph, Graph, Lattice
from vmc.systems.unit_cells import PRECISION, UNIT_CELLS, UnitCell

MAX_SITES = 20_000
_MOST_SITES_IN_A_CELL = 256

ByOrder = Annotated[list[Coupling], Field(min_length=1, max_length=MAX_ORDERS), OneOrMany]
LatticeName = Literal[
    "chain", "square", "cubic", "triangular", "honeycomb", "kagome", "shuriken", "pyrochlore"
]
Vector = Annotated[
    list[Annotated[float, Field(ge=-1e6, le=1e6)]], Field(min_length=1, max_length=3), OneOrMany
]
Period = Annotated[list[Annotated[Integer, Field(ge=-MAX_SITES, le=MAX_SITES)]], OneOrMany]


class RegularLattice(Table):
    """`system.lattice`, built from a unit cell that has a name."""

    kind: Annotated[LatticeName, AnyCase]
    """The unit cell."""
    size: Annotated[list[Count], OneOrMany] | None = None
    """The cells along each axis, or one number for all."""
    supercell: list[Period] | None = None
    """Instead, the periods of a tilted torus, in unit vectors."""
    periodic: Annotated[list[bool], OneOrMany] = Field(default=[True])
    """Whether each axis is, or one value for all."""
    twist: Vector | None = None
    """The phase across each boundary, in turns."""
    repeated_bonds: bool | None = None
    """Whether a bond counts once for each way in which it goes round a small torus."""

    _flux: list[float] | None = None

    def differs_only_in_its_twist_from(self, other: object) -> TypeGuard["RegularLattice"]:
        """Return whether another table has the same sites and bonds, but another twist."""
        if not isinstance(other, RegularLattice) or other.twist == self.twist:
            return False
        return other.model_dump(exclude={"twist"}) == self.model_dump(exclude={"twist"})

    def twisted_as(self, other: "RegularLattice") -> Self:
        """Return the table with the rest of the way to another's twist as a flux on all bonds."""
        table, zero = self.model_copy(), np.zeros(len(self.periodic))
        table._flux = (zero + (other.twist or 0) - (self.twist or 0)).tolist()
        return table

    def unit_cell(self) -> UnitCell:
        return UNIT_CELLS[self.kind]

    def lattice(self) -> Lattice:
        shape = self.kind, self.size or self.supercell or [], self.periodic, self.twist
        repeats = bool(self.repeated_bonds) and any(self.periodic)
        return Lattice(*shape, repeats_bonds=repeats, flux=self._flux)

    @model_validator(mode="after")
    def _one_entry_for_each_axis(self) -> Self:
        cell = self.unit_cell()
        n_axes, prefix = len(cell.vectors), f"is a {self.kind} lattice"
        if (self.size is None) == (self.supercell is None):
            raise ValueError("needs either 'size' or 'supercell', and not both")
        for key in ("size", "periodic", "twist"):
            if (values := getattr(self, key)) is not None:
                if len(values) not in (1, n_axes):
                    raise ValueError(
                        f"{prefix}: '{key}' needs {n_axes} entries, or one for all axes"
                    )
                values[:] = values * (n_axes // len(values))
        n_cells = math.prod(self.size or ())
        if self.supercell is not None:
            if {len(self.supercell), *map(len, self.supercell)} != {n_axes}:
                raise ValueError(
                    f"{prefix}: 'supercell' needs {n_axes} vectors of {n_axes} entries"
                )
            if not (n_cells := round(abs(np.linalg.det(self.supercell)))):
                raise ValueError("has a 'supercell' whose vectors are not independent")
            if not all(self.periodic):
                raise ValueError("has a 'supercell', which is a torus: remove 'periodic'")
        if not 2 <= (n_sites := len(cell.sites) * n_cells) <= MAX_SITES:
            raise ValueError(f"has {n_sites:,} sites, but 'size' must give from 2 to {MAX_SITES:,}")
        if any(t and not wraps for t, wraps in zip(self.twist or (), self.periodic, strict=False)):
            raise ValueError("has a 'twist' on an open axis. Set that entry to 0")
        return self


class CellLattice(RegularLattice):
    """`system.lattice`, built from any unit cell. Its vectors and sites are Cartesian."""

    kind: Annotated[Literal["cell"], AnyCase]  # type: ignore[assignment]
    vectors: Annotated[list[Vector], Field(min_length=1, max_length=3)]
    """The unit vectors, in Cartesian coordinates."""
    sites: Annotated[list[Vector], Field(min_length=1, max_length=_MOST_SITES_IN_A_CELL)] | None = (
        None
    )
    """The positions in a cell, in Cartesian coordinates."""
    distorted: bool | None = None
    """Whether bond lengths that differ by under 4% are meant to."""

    def lattice(self) -> Lattice:
        return dataclasses.replace(
            super().lattice(), own_cell=self.unit_cell(), may_be_rounded=not self.distorted
        )

    def unit_cell(self) -> UnitCell:
        """Return the cell, or say what is wrong with it."""
        if len({*map(len, [*self.vectors, *(self.sites or ())])}) > 1:
            raise ValueError("needs the same number of coordinates in all 'vectors' and 'sites'")
        vectors = np.array(self.vectors)
        cell = UnitCell(vectors, np.array(self.sites or 0 * vectors[:1]))
        lengths = np.linalg.norm(vectors, axis=1)
        if np.linalg.det(vectors @ vectors.T) <= (PRECISION * lengths.prod()) ** 2:
            raise ValueError("has 'vectors' that are not independent")
        apart = cell.sites[:, None] - cell.sites
        gaps = np.linalg.norm(apart - np.rint(cell.in_cells(apart)) @ vectors, axis=2)
        if (gaps < PRECISION * lengths.min()).sum() > len(gaps):
            raise ValueError("has two 'sites' at one place, or a whole number of cells apart")
        return cell


class EdgeLattice(Table):
    """`system.lattice`, read from an edge list."""

    kind: Annotated[Literal["edges"], AnyCase]
    """It names a list of edges."""
    file: FilePath
    """Two sites and an optional weight on each line."""
    n_sites: Annotated[Count, Field(le=MAX_SITES)] | None = None
    """The number of sites, if some have no edge."""
    directed: bool | None = None
    """With false, each edge leads from its lower site to its higher."""


_LATTICES = dict.fromkeys(UNIT_CELLS, RegularLattice) | {"cell": CellLattice, "edges": EdgeLattice}


class LatticeKind(SystemKind):
    """A kind of system on a lattice or on a list of edges. It needs `on_graph`."""

    lattice: by_kind(_LATTICES)  # type: ignore[valid-type]
    """The sites and their bonds."""

    def read(self, ranks: World) -> EdgeList | None:
        if not isinstance(table := self.lattice, EdgeLattice):
            return None
        edges = EdgeList(*ranks.from_root(lambda: read_edge_list(Path(table.file), table.n_sites)))
        if edges.n_sites > MAX_SITES:
            raise InputError(f"{table.file}: more sites than the limit of {MAX_SITES:,}.")
        # An empty array adds nothing to the digest that a run has stored.
        backward = np.array(() if table.directed is False else edges.backward, int)
        return edges._replace(backward=backward)  # type: ignore[arg-type]

    def build(self, contents: Contents | None, sources: Sources) -> System:
        if not isinstance(contents, EdgeList):
            return self.on_graph(self.lattice.lattice())
        bonds = Bonds(np.array(contents.pairs), np.array(contents.weights))
        system = self.on_graph(EdgeGraph(contents.n_sites, bonds, contents.backward))
        if contents.first_label:
            system.notes.append(
                "The edge list has no site 0, so its sites are taken to count from 1."
            )
        return system

    def on_graph(self, graph: Graph) -> System:
        """Return the system."""
        raise NotImplementedError
