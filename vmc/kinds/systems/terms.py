"""The kind of system for any sum of terms."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from vmc.config.fields import AnyCase, Count, Table, Whole, by_kind
from vmc.config.term_table import TermList
from vmc.kinds.systems.lattices import LatticeKind
from vmc.operators.sites import Sites
from vmc.spaces.sites import MAX_LEVELS
from vmc.systems.base import System
from vmc.systems.lattices import Graph
from vmc.systems.terms.assembling import SECTOR_KEYS, space_of, system_of

SpinLength = Annotated[float, Field(gt=0, lt=MAX_LEVELS / 2, multiple_of=0.5)]
MostBosons = Annotated[Count, Field(lt=MAX_LEVELS)]


class SpinSite(Table):
    """`system.site`: a spin of the length s."""

    kind: Annotated[Literal["spin"], AnyCase]
    s: SpinLength = 0.5
    """The length of the spin."""


class BosonSite(Table):
    """`system.site`: up to n_max bosons."""

    kind: Annotated[Literal["boson"], AnyCase]
    n_max: MostBosons
    """The most bosons on a site."""


class FermionSite(Table):
    """`system.site`: one fermion without spin."""

    kind: Annotated[Literal["fermion"], AnyCase]


class ElectronSite(Table):
    """`system.site`: an electron of each spin, or without double occupancy one at most."""

    kind: Annotated[Literal["electron"], AnyCase]
    double_occupancy: bool = True
    """Whether a site may hold two electrons."""


_SITES = {"spin": SpinSite, "boson": BosonSite, "fermion": FermionSite, "electron": ElectronSite}


class TermsKind(LatticeKind):
    """H = the sum of the terms, each a product of operators on sites."""

    energy_unit: ClassVar = "that of the terms' coefficients"
    observables_unit: ClassVar = "spins as sigma = 2 S, and numbers of particles"

    site: by_kind(_SITES)  # type: ignore[valid-type]
    """What each site holds."""
    terms: TermList
    """The Hamiltonian's terms."""
    total_sz: float | None = None
    n_particles: Whole | None = None
    n_fermions: Whole | None = None
    """The number of fermions."""
    n_up: Whole | None = None
    """The number of up electrons."""
    n_down: Whole | None = None
    """The number of down electrons."""

    def on_graph(self, graph: Graph) -> System:
        site: Table = self.site
        sites = Sites(n_sites=graph.n_sites, **site.model_dump())
        sector = self.model_dump(include=SECTOR_KEYS)
        parts = self.terms, sites, space_of(sites, **sector), graph
        return system_of(
            f"Terms on {sites.kind}s", *parts, key="system.terms", one_sector=self.one_sector
        )
