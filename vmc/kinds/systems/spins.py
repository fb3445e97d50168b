"""Short forms for models of spins and bosons. Spins are in Pauli matrices, sigma = 2 S."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from vmc.config.coefficients import Coupling
from vmc.config.fields import Count, Positive
from vmc.errors import InputError
from vmc.kinds.systems.lattices import ByOrder, LatticeKind
from vmc.kinds.systems.terms import MostBosons, SpinLength
from vmc.operators.sites import Sites
from vmc.spaces.sites import MAX_LEVELS
from vmc.systems.base import System
from vmc.systems.lattices import Graph, Lattice
from vmc.systems.terms.assembling import system_of
from vmc.systems.terms.placing import by_order, term


class HeisenbergKind(LatticeKind):
    """H = sum j (sigma^x sigma^x + sigma^y sigma^y + delta sigma^z sigma^z) - h sum sigma^z."""

    energy_unit: ClassVar = "that of j, in H = sum j sigma.sigma; divide by 4 for S.S"

    j: ByOrder = Field(default=[1.0])
    """The coupling of each neighbour order."""
    delta: Coupling | None = None
    """The anisotropy along z."""
    h: Coupling | None = None
    """The field."""
    s: SpinLength | None = None
    """The length of a spin: 1/2, if left out."""
    total_sz: float | None = None
    """Fixes the magnetisation. If left out, it is derived or searched."""
    sign_rule: bool = True
    """Whether the model gets the signs that can be derived."""

    def on_graph(self, graph: Graph) -> System:
        if not (any(self.j) or self.h):
            raise InputError("system.j makes every coupling zero, so there is nothing to solve.")
        sites = Sites("spin", graph.n_sites, s=self.s or 0.5)
        delta = 1 if self.delta is None else self.delta
        entries = [term(-2 * (self.h or 0), "Sz(i)", "sites")]
        for order, j in by_order(graph, "j", self.j):
            entries.append(term(2 * j, "Sp(i) Sm(j)", order, hc=True))
            entries.append(term(4 * j * delta, "Sz(i) Sz(j)", order))
        name = "Heisenberg model" + (f" of spin {sites.s:g}" if sites.s > 0.5 else "")
        parts = entries, sites, {"total_sz": self.total_sz}, graph
        return system_of(name, *parts, one_sector=self.one_sector, use_sign_rule=self.sign_rule)


class IsingKind(LatticeKind):
    """H = sum j sigma^z sigma^z - h sum sigma^x."""

    energy_unit: ClassVar = "that of j and h, which multiply Pauli matrices"

    j: ByOrder = Field(default=[1.0])
    h: Coupling
    total_sz: float | None = None

    @model_validator(mode="after")
    def _no_sector(self) -> Self:
        if self.total_sz is not None:
            raise ValueError(
                "sets total_sz, which the transverse field does not conserve. Remove it"
            )
        return self

    def on_graph(self, graph: Graph) -> System:
        if not (any(self.j) or self.h):
            raise InputError("system.j and system.h are both zero, so there is nothing to solve.")
        sites = Sites("spin", graph.n_sites)
        entries = [term(j, "Z(i) Z(j)", order) for order, j in by_order(graph, "j", self.j)]
        entries.append(term(-self.h, "X(i)", "sites"))
        return system_of("Ising model", entries, sites, {}, graph, one_sector=False)


class RydbergKind(LatticeKind):
    """H = sum (omega X / 2 - detuning n) + omega sum over all pairs of (radius / r)^6 n n."""

    energy_unit: ClassVar = "that of omega and the detuning"
    observables_unit: ClassVar = "Pauli matrices, and n, the projector on up"

    omega: Coupling = 1.0
    """The Rabi frequency."""
    detuning: Coupling
    """The detuning."""
    radius: Annotated[Positive, Field(le=1e6)]
    """The blockade radius, in lattice units."""

    def on_graph(self, graph: Graph) -> System:
        if not isinstance(graph, Lattice):
            raise InputError(
                'system.lattice: atoms need positions. List them in a lattice of the kind "cell".'
            )
        sites = Sites("spin", graph.n_sites)
        entries = [
            term(self.omega / 2, "X(i)", "sites"),
            term(-self.detuning, "n(i)", "sites"),
            term(self.omega * self.radius**6, "n(i) n(j)", "pairs", power=6),
        ]
        return system_of("Rydberg atoms", entries, sites, {}, graph, one_sector=False)


class BoseHubbardKind(LatticeKind):
    """H = -t sum (b^+ b + h.c.) + u / 2 sum n (n - 1)."""

    energy_unit: ClassVar = "that of t and u"
    observables_unit: ClassVar = "numbers of particles"

    t: ByOrder = Field(default=[1.0])
    """The hopping of each neighbour order."""
    u: Coupling
    """The interaction on a site."""
    n_particles: Count
    """The number of bosons."""
    n_max: MostBosons | None = None
    """The most bosons on a site."""

    def on_graph(self, graph: Graph) -> System:
        """Without n_max, a site may hold all the bosons."""
        if self.n_max is None and self.n_particles >= MAX_LEVELS:
            raise InputError(f"system.n_max is needed for {MAX_LEVELS} bosons or more. Add it.")
        sites = Sites("boson", graph.n_sites, n_max=self.n_max or self.n_particles)
        orders = by_order(graph, "t", self.t)
        entries = [term(-t, "bdag(i) b(j)", order, hc=True) for order, t in orders]
        entries.append(term(self.u / 2, "bdag(i) bdag(i) b(i) b(i)", "sites"))
        sector = {"n_particles": self.n_particles}
        return system_of("Bose-Hubbard model", entries, sites, sector, graph)
