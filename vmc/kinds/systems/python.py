"""The kind of system for an operator that a user's function returns."""

import collections
import dataclasses
import hashlib
import itertools
from typing import ClassVar, Self

import numpy as np

from vmc.config.fields import Factory, Whole
from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.io.factories import call_factory
from vmc.io.text import Json
from vmc.kinds.systems.base import Contents, Sources, SystemKind
from vmc.operators.conversion import as_terms
from vmc.operators.sites import Sites
from vmc.operators.terms import Terms
from vmc.spaces.base import LocalSpace, is_local
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.foreign import local_space
from vmc.spaces.levels import LevelSpace
from vmc.spaces.sites import FERMIONS
from vmc.systems.base import System
from vmc.systems.fermions.derivation import fermion_system
from vmc.systems.geometry import recognised
from vmc.systems.lattices import Bonds, EdgeGraph, Graph
from vmc.systems.spins import black_box
from vmc.systems.spins.derivation import spin_system
from vmc.systems.spins.recognition import graph_of
from vmc.systems.terms.assembling import SECTOR_KEYS, space_of
from vmc.systems.terms.placing import keeps_sums

_MOST_SITES_OF_A_BOND = 4


class PythonSystemKind(SystemKind):
    """Any discrete NetKet operator, or `vmc.Terms`."""

    energy_unit: ClassVar = "that of the operator"

    factory: Factory
    """"file.py:function", which returns the operator."""
    args: dict[str, Json] | None = None
    """That function's arguments."""
    as_terms: bool | None = None
    """With false, no sector, sign rule or symmetry is derived from a NetKet operator."""
    total_sz: float | None = None
    n_particles: Whole | None = None
    n_fermions: Whole | None = None
    n_up: Whole | None = None
    n_down: Whole | None = None

    def completed(self, contents: Contents | None) -> Self:
        """A run stores the key, which tells it from one of 0.1.0: see `job.resume.migrations`."""
        return self.updated(as_terms=self.as_terms is not False)

    def build(self, contents: Contents | None, sources: Sources) -> System:
        return self.build_for(Model(), contents, sources)

    def build_for(self, model: Model, contents: Contents | None, sources: Sources) -> System:
        """A user's model may hold the signs already, and a model of spins may be for fermions."""
        operator = call_factory(self.factory, sources[self.factory], self.args or {}, {})
        if isinstance(operator, Terms):
            return self._derived(operator, self._space_of(operator), "Terms from Python", model)
        probed = black_box.probed(operator)
        terms, space = as_terms(operator) if self.as_terms else None, local_space(operator.hilbert)
        if not (terms and is_local(space) and _is_the_same(terms, space, probed)):
            if keys := [*self._sector]:
                raise InputError(
                    f"system.{keys[0]}: put the sector into the operator's Hilbert space."
                )
            return black_box.system_of(operator, probed, is_coded=bool(self.as_terms))
        space = _in_sector(space, self._sector) if self._sector else space
        system = self._derived(terms, space, f"NetKet operator on {operator.hilbert}", model)
        return dataclasses.replace(system, given_hilbert=operator.hilbert, digest=probed.digest)

    @property
    def _sector(self) -> dict[str, float]:
        return self.model_dump(include=SECTOR_KEYS, exclude_none=True)

    def _space_of(self, terms: Terms) -> LocalSpace:
        whole = LevelSpace(terms.n_sites, terms.levels)
        sites = terms.sites or Sites.of(whole)
        return space_of(sites, **self._sector) if sites else whole

    def _derived(self, terms: Terms, space: LocalSpace, name: str, model: Model) -> System:
        if not terms.is_hermitian:
            raise InputError(black_box.NOT_HERMITIAN)
        if not keeps_sums(terms, space):
            raise InputError(
                f"The operator from system.factory does not conserve system.{min(self._sector)}."
            )
        has_keys_of_spins = {"alpha", "bias", "dtype"} & model.kinds_keys
        is_for_spins = model.kind in ("rbm", "jastrow") or has_keys_of_spins
        system: System
        if isinstance(space, FermionSpace) and not (is_for_spins and space.double_occupancy):
            system = fermion_system(name, terms, space, _graph(terms, space.n_orbitals))
        else:
            if isinstance(space, FermionSpace):
                space = LevelSpace(space.size, FERMIONS, space.sums)
            use_sign_rule = bool(model.sign_rule) or not model.has("factory")
            options = {"one_sector": self.one_sector, "use_sign_rule": use_sign_rule}
            graph = _graph(terms, terms.sites.n_sites if terms.sites else space.size)
            system = spin_system(name, terms, space, graph, **options)
        text = repr(sorted(terms.strings.items(), key=lambda item: item[0]))
        digest = hashlib.sha256(text.encode()).hexdigest()
        return dataclasses.replace(system, digest=digest, understood=recognised(system.graph))


def _in_sector(space: LocalSpace, sector: dict[str, float]) -> LocalSpace:
    sites = Sites.of(space)
    if sites is None or space.sums or not space.has_only_sums:
        raise InputError(
            f"system.{min(sector)} is for an operator on like sites, without a constraint."
        )
    if sites.kind == "fermion" and {"n_up", "n_down"} & sector.keys() and space.size % 2 == 0:
        sites = Sites("electron", space.size // 2)
    return space_of(sites, **sector)


def _is_the_same(terms: Terms, space: LocalSpace, probed: black_box.Probed) -> bool:
    """Return whether terms have the operator's rows, and are a Hamiltonian in every sector."""
    return probed.agrees_with(terms) and terms.is_hermitian and keeps_sums(terms, space)


def _graph(terms: Terms, n_sites: int) -> Graph | None:
    """Return the lattice or the graph of the terms on two sites, or else of those on a few."""
    sizes = collections.defaultdict[int, collections.Counter[tuple[int, int]]](collections.Counter)
    for string, weight in terms.strings.items():
        if len(sites := sorted({i % n_sites for i, _ in string})) <= _MOST_SITES_OF_A_BOND:
            pairs = dict.fromkeys(itertools.combinations(sites, 2), abs(weight))
            sizes[len(sites) > 2].update(pairs)  # type: ignore[arg-type]
    if not (bonds := sorted((sizes[False] or sizes[True]).items())):
        return None
    weights = np.array([float(f"{size:.9g}") for _, size in bonds])
    edges = Bonds(np.array([pair for pair, _ in bonds]), weights)
    return graph_of(n_sites, edges) if sizes[False] else EdgeGraph(n_sites, edges)
