"""What the kinds of system on a lattice share: the key `lattice`, and its graph."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from vmc.config.fields import AnyCase, Count, FilePath, OneOrMany, Table, by_kind
from vmc.errors import InputError
from vmc.io.edge_list import EdgeList, read_edge_list
from vmc.parallel.world import World
from vmc.systems.base import System
from vmc.systems.kinds import Contents, Sources, SystemKind
from vmc.systems.lattices import UNIT_CELLS, Bonds, EdgeGraph, Graph, Lattice

MAX_SITES = 20_000
MAX_ORDERS = 64

# A variance's error holds its fourth power.
Coupling = Annotated[float, Field(ge=-1e50, le=1e50)]
ByOrder = Annotated[list[Coupling], Field(min_length=1, max_length=MAX_ORDERS), OneOrMany]
LatticeName = Literal["chain", "square", "cubic", "triangular", "honeycomb", "kagome"]


class RegularLattice(Table):
    """`system.lattice`, built from a unit cell."""

    kind: Annotated[LatticeName, AnyCase]
    size: Annotated[list[Count], OneOrMany]
    periodic: Annotated[list[bool], OneOrMany] = Field(default=[True])

    @model_validator(mode="after")
    def _one_entry_for_each_axis(self) -> Self:
        sites_in_a_cell, n_axes = UNIT_CELLS[self.kind].sites.shape
        for key in ("size", "periodic"):
            values = getattr(self, key)
            if len(values) not in (1, n_axes):
                raise ValueError(
                    f"is a {self.kind} lattice: '{key}' needs {n_axes} entries, or one for all axes"
                )
            values[:] = values * (n_axes // len(values))
        if not 2 <= (n_sites := sites_in_a_cell * math.prod(self.size)) <= MAX_SITES:
            raise ValueError(f"has {n_sites:,} sites, but 'size' must give from 2 to {MAX_SITES:,}")
        return self


class EdgeLattice(Table):
    """`system.lattice`, read from an edge list."""

    kind: Annotated[Literal["edges"], AnyCase]
    file: FilePath
    n_sites: Annotated[Count, Field(le=MAX_SITES)] | None = None


class LatticeKind(SystemKind):
    """A kind of system on a lattice or on a list of edges. It needs `on_graph`."""

    lattice: by_kind(dict.fromkeys(UNIT_CELLS, RegularLattice) | {"edges": EdgeLattice})  # type: ignore[valid-type]

    def read(self, ranks: World) -> EdgeList | None:
        if not isinstance(table := self.lattice, EdgeLattice):
            return None
        edges = EdgeList(*ranks.from_root(lambda: read_edge_list(Path(table.file), table.n_sites)))
        if edges.n_sites > MAX_SITES:
            raise InputError(f"{table.file}: more sites than the limit of {MAX_SITES:,}.")
        return edges

    def build(self, contents: Contents | None, sources: Sources) -> System:
        if not isinstance(contents, EdgeList):
            table: RegularLattice = self.lattice
            return self.on_graph(Lattice(table.kind, table.size, table.periodic))
        bonds = Bonds(np.array(contents.pairs), np.array(contents.weights))
        system = self.on_graph(EdgeGraph(contents.n_sites, bonds))
        if contents.first_label:
            system.notes.append(
                "The edge list has no site 0, so its sites are taken to count from 1."
            )
        return system

    def on_graph(self, graph: Graph) -> System:
        """Return the system."""
        raise NotImplementedError
