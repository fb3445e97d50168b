"""Short forms for models of fermions on a lattice, and electrons in orbitals."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import Field

from vmc.config.coefficients import Coupling
from vmc.config.fields import Count, FilePath, Whole
from vmc.config.term_table import TermTable
from vmc.io.fcidump import Fcidump, read_fcidump
from vmc.io.text import read_text
from vmc.kinds.systems.base import Contents, Sources, SystemKind
from vmc.kinds.systems.lattices import ByOrder, LatticeKind
from vmc.operators.sites import Sites
from vmc.parallel import host_arrays
from vmc.parallel.world import World
from vmc.systems.base import System
from vmc.systems.fermions.integrals import from_integrals
from vmc.systems.fermions.system import FermionSystem
from vmc.systems.lattices import Graph
from vmc.systems.terms.assembling import system_of
from vmc.systems.terms.placing import by_order, term


def _hops(graph: Graph, t: Sequence[float], *species: str) -> list[TermTable]:
    orders = by_order(graph, "t", t)
    return [term(-c, f"cdag{s}(i) c{s}(j)", order, hc=True) for order, c in orders for s in species]


def _repulsion(graph: Graph, v: Sequence[float]) -> list[TermTable]:
    return [term(c, "n(i) n(j)", order) for order, c in by_order(graph, "v", v)]


class _ElectronKind(LatticeKind):
    observables_unit: ClassVar = "numbers of particles, and sigma = 2 S; spin_squared is S (S + 1)"

    t: ByOrder = Field(default=[1.0])
    n_up: Whole
    n_down: Whole

    def _system(self, name: str, sites: Sites, graph: Graph, entries: list[TermTable]) -> System:
        sector = {"n_up": self.n_up, "n_down": self.n_down}
        return system_of(name, _hops(graph, self.t, "_down", "_up") + entries, sites, sector, graph)


class HubbardKind(_ElectronKind):
    """H = -t sum (c^+ c + h.c.) + u sum n_up n_down + v sum n_i n_j."""

    energy_unit: ClassVar = "that of t and u"

    u: Coupling
    v: ByOrder | None = None
    """The interaction of the densities, for each neighbour order."""

    def on_graph(self, graph: Graph) -> System:
        entries = [term(self.u, "n_up(i) n_down(i)", "sites"), *_repulsion(graph, self.v or ())]
        return self._system("Hubbard model", Sites("electron", graph.n_sites), graph, entries)


class TJKind(_ElectronKind):
    """H = -t sum (c^+ c + h.c.) + j sum (S . S - n n / 4), with no two electrons on a site."""

    energy_unit: ClassVar = "that of t and j"

    j: ByOrder

    def on_graph(self, graph: Graph) -> System:
        orders = by_order(graph, "j", self.j)
        entries = [term(j, "S(i).S(j)", order) for order, j in orders]
        entries += [term(-j / 4, "n(i) n(j)", order) for order, j in orders]
        sites = Sites("electron", graph.n_sites, double_occupancy=False)
        return self._system("t-J model", sites, graph, entries)


class SpinlessKind(LatticeKind):
    """H = -t sum (c^+ c + h.c.) + v sum n_i n_j."""

    energy_unit: ClassVar = "that of t and v"
    observables_unit: ClassVar = "numbers of particles"

    t: ByOrder = Field(default=[1.0])
    v: ByOrder
    n_fermions: Count

    def on_graph(self, graph: Graph) -> System:
        sites = Sites("fermion", graph.n_sites)
        entries = _hops(graph, self.t, "") + _repulsion(graph, self.v)
        return system_of("t-V model", entries, sites, {"n_fermions": self.n_fermions}, graph)


class FcidumpKind(SystemKind):
    """One- and two-electron integrals from a file."""

    energy_unit: ClassVar = "that of the integrals, usually hartree; with the core energy"
    observables_unit: ClassVar = "numbers of particles; spin_squared is S (S + 1)"

    file: FilePath
    """The FCIDUMP file."""

    def read(self, ranks: World) -> Fcidump:
        parts = host_arrays.from_root(
            ranks, lambda: map(np.asarray, read_fcidump(read_text(Path(self.file)), self.file))
        )
        counts, core, one_body, two_body = parts
        return Fcidump((int(counts[0]), int(counts[1])), float(core), one_body, two_body)

    def build(self, contents: Contents | None, sources: Sources) -> FermionSystem:
        assert isinstance(contents, Fcidump)
        return from_integrals(contents)
