"""The kind `pair_product`."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, ClassVar

import jax
import numpy as np
from jax import Array
from pydantic import Field

from vmc.config.fields import AnyCase, Count, NonNegative, OneOrMany, Positive, Whole
from vmc.config.schema import Model
from vmc.errors import InputError, suggest
from vmc.kinds.known_states import KnownState
from vmc.kinds.models import projecting
from vmc.kinds.models.base import BuiltModel, DType, ModelKind, Problem, wrapped
from vmc.kinds.models.pairs.pairings import has_pairs, pairing_of, require_consistent, sample_work
from vmc.kinds.models.pairs.starts import PairStarts
from vmc.kinds.models.pairs.sublattices import invariances
from vmc.models.pairs.model import PairCorrelations, PairProduct
from vmc.models.pairs.pairing import Form
from vmc.models.projection import Projector
from vmc.parallel.costs import Work
from vmc.systems.base import System
from vmc.systems.fermions.system import OrbitalSystem
from vmc.systems.sectors import Sector
from vmc.wavefunction.psi import Params, Wavefunction


class PairProductKind(ModelKind[System]):
    """Determinants or Pfaffians of pairs, times a Jastrow factor and an RBM."""

    is_as_traced: ClassVar = True
    has_layers: ClassVar = False
    # An accepted move rewrites the tableau.
    ratios_in_a_proposal: ClassVar = 10.0
    can_lose_amplitudes: ClassVar = False
    pairing: Annotated[Form, AnyCase]
    """`antiparallel` pairs opposite spins, `singlet` does so symmetrically, `general` any modes."""
    total_spin: NonNegative | None = None
    """Projects on this S."""
    sublattice: Annotated[list[Count], OneOrMany]
    """The pairs repeat after so many cells along each axis."""
    antiperiodic: bool
    """Whether a mean field of spins changes its sign across the first boundary."""
    start: Annotated[str, AnyCase] = "auto"
    """`d_wave`, `s_wave`, `neel`, `stripes_8`, `orbitals_1` and so on, or `random`; `auto`: all."""
    jastrow: bool
    """Whether it has a Jastrow factor, which for electrons includes Gutzwiller's."""
    units: Annotated[Whole, Field(le=2**16)]
    """The hidden units of its RBM. With a sublattice, its filters."""
    dtype: DType
    init_scale: Positive

    @classmethod
    def suits(cls, system: System) -> bool:
        return has_pairs(system) and not isinstance(system, OrbitalSystem)

    @classmethod
    def check(cls, given: Model, system: System) -> None:
        require_consistent(given, system)

    @classmethod
    def sectors_filter(cls, given: Model, system: System) -> Callable[[Sector], bool]:
        """A sublattice fixes what its own translations do to psi."""
        group, characters = invariances(pairing_of(given, system), system)

        def has_a_part(sector: Sector) -> bool:
            elements = sector.group.find(group)
            return np.allclose(sector.characters[elements], characters) or elements.min() < 0

        return has_a_part

    @property
    def product(self) -> "PairProductKind":
        """The pair product that a search trains."""
        return self

    def starts(self, system: System) -> PairStarts:
        """Return the starts that suit the system."""
        pairing = pairing_of(Model().updated(**dict(self)), system)
        return PairStarts(system, pairing, self.antiperiodic)

    def module(self, problem: Problem[System]) -> PairProduct:
        starts = self.starts(problem.system)
        if self.start not in (names := ["auto", *starts.names]):
            raise InputError(f"model.start cannot be '{self.start}'. {suggest(self.start, names)}")
        start = starts.named(starts.names[0] if self.start == "auto" else self.start)
        correlations = PairCorrelations(starts.pairing, self.jastrow, self.units)
        dtype = np.dtype(float if self.dtype == "real" else complex)
        return PairProduct(correlations, start, dtype, self.init_scale)

    def projector(self, sector: Sector, system: System) -> Projector:
        """Leave out the images that the sublattice makes equal."""
        group, _ = invariances(self.starts(system).pairing, system)
        is_inside = sector.group.find(group).min() >= 0
        return projecting.projector(sector, system, group if is_inside else None)

    def build(self, problem: Problem[System]) -> BuiltModel:
        """Return the model in the physical basis: it holds its own signs."""
        system, sector, projector = without_signs(problem.system), problem.sector, None
        if sector is not None and len(sector.group) > 1:
            has_only_signs = self.dtype == "real" and np.isrealobj(sector.characters)
            projector = self.projector(sector, system)
            projector = dataclasses.replace(projector, has_only_signs=has_only_signs)
        return wrapped(self.module(problem), system, projector, None)

    def work(self, problem: Problem[System], flops: float, precision: str) -> Work:
        """Nearly all of a sample's time goes into its tableaus."""
        system, factor = problem.system, 3 if self.dtype == "complex" else 1
        return sample_work(self.starts(system).pairing).times(factor / max(system.n_connected, 1))

    def holding(self, state: KnownState, psi: Wavefunction, problem: Problem[System]) -> Params:
        """A basis state is the determinant of orbitals on single sites."""
        if state.configuration is None or "pairs" not in psi.params:
            return super().holding(state, psi, problem)
        start = self.starts(problem.system).of_configuration(state.configuration)
        return psi.params | {"pairs": start.drawn(jax.random.key(0), psi.params["pairs"].dtype)}

    def after_search(self, psi: Wavefunction, won: Params) -> Wavefunction:
        """The trials are of this model. Of several states, the first takes the winner's place."""

        def taken(own: Array, won: Array) -> Array:
            return won.astype(own.dtype) if own.shape == won.shape else own.at[0].set(won)

        # The leaves are in the same order whether or not a projection nests them.
        leaves, structure = jax.tree.flatten(psi.params)
        taken_leaves = map(taken, leaves, jax.tree.leaves(won))
        return psi.replace(params=jax.tree.unflatten(structure, taken_leaves))


def without_signs(system: System) -> System:
    """Return the system for a model that holds its own signs."""
    return dataclasses.replace(system, sign_rule=None)
