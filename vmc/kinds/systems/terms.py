"""The kind of system for any sum of terms."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Discriminator, Field, Tag

from vmc.config.coefficients import Parameters
from vmc.config.fields import AnyCase, Count, Table, Whole, by_kind
from vmc.config.term_table import TermList
from vmc.errors import InputError
from vmc.kinds.systems.lattices import LatticeKind
from vmc.operators.mixed_sites import sites_of
from vmc.operators.sites import Sites
from vmc.spaces.sites import MAX_LEVELS
from vmc.systems.base import System
from vmc.systems.lattices import Graph, Lattice
from vmc.systems.terms.assembling import SECTOR_KEYS, system_of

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
_Site: Any = by_kind(_SITES)
_OneOrEach: Any = Annotated[
    Annotated[_Site, Tag("<one>")] | Annotated[list[_Site], Field(min_length=1), Tag("<each>")],
    Discriminator(lambda value: "<each>" if isinstance(value, list) else "<one>"),
]


class TermsKind(LatticeKind):
    """H = the sum of the terms, each a product of operators on sites."""

    energy_unit: ClassVar = "that of the terms' coefficients"
    observables_unit: ClassVar = "spins as sigma = 2 S, and numbers of particles"

    site: _OneOrEach
    """What each site holds, or a list with an entry for each site of the cell."""
    parameters: Parameters | None = None
    """Couplings by name, for the coefficients. They can be scanned and ramped."""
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
        tables: list[Table] = self.site if isinstance(self.site, list) else [self.site]
        in_a_cell = len(graph.cell.sites) if isinstance(graph, Lattice) else graph.n_sites
        if len(tables) not in (1, in_a_cell):
            raise InputError(
                f"system.site has {len(tables)} entries, but the "
                f"{'cell' if isinstance(graph, Lattice) else 'graph'} has {in_a_cell} "
                f"site{'s' * (in_a_cell > 1)}. Give one for each, or one for all."
            )
        sites = sites_of([Sites(n_sites=1, **each.model_dump()) for each in tables], graph.n_sites)
        return system_of(
            f"Terms on {sites.nouns.replace(' and', 's and')}s",
            self.terms,
            sites,
            self.model_dump(include=SECTOR_KEYS),
            graph,
            parameters=self.parameters,
            key="system.terms",
            one_sector=self.one_sector,
        )
