"""Short forms for models of fermions on a lattice."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

from vmc.config.fields import Count, Whole
from vmc.config.term_table import Coupling, TermTable
from vmc.operators.sites import Sites
from vmc.systems.base import System
from vmc.systems.lattice_tables import ByOrder, LatticeKind
from vmc.systems.lattices import Graph
from vmc.systems.terms.kind import space_of, system_of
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
        space = space_of(sites, n_up=self.n_up, n_down=self.n_down)
        return system_of(name, _hops(graph, self.t, "_down", "_up") + entries, sites, space, graph)


class HubbardKind(_ElectronKind):
    """H = -t sum (c^+ c + h.c.) + u sum n_up n_down + v sum n_i n_j."""

    energy_unit: ClassVar = "that of t and u"

    u: Coupling
    v: ByOrder | None = None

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
        return self._system(
            "t-J model", Sites("electron", graph.n_sites, double_occupancy=False), graph, entries
        )


class SpinlessKind(LatticeKind):
    """H = -t sum (c^+ c + h.c.) + v sum n_i n_j."""

    energy_unit: ClassVar = "that of t and v"
    observables_unit: ClassVar = "numbers of particles"

    t: ByOrder = Field(default=[1.0])
    v: ByOrder
    n_fermions: Count

    def on_graph(self, graph: Graph) -> System:
        sites, entries = (
            Sites("fermion", graph.n_sites),
            _hops(graph, self.t, "") + _repulsion(graph, self.v),
        )
        return system_of(
            "t-V model", entries, sites, space_of(sites, n_fermions=self.n_fermions), graph
        )
