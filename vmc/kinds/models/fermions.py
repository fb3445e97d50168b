"""The kinds of model for fermions that start from a mean field."""

import dataclasses
from typing import Annotated, ClassVar

from flax import linen as nn
from pydantic import Field

from vmc.config.fields import Count, Depth, Positive, Width
from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.kinds.models import projecting
from vmc.kinds.models.base import BuiltModel, DType, ModelKind, Problem, wrapped
from vmc.kinds.models.surroundings import surroundings
from vmc.models.backflow import Backflow
from vmc.models.dense_backflow import DenseBackflow
from vmc.models.slater_jastrow import MeanField, SlaterJastrow
from vmc.parallel.costs import Work
from vmc.spaces.fermions import FermionSpace
from vmc.systems.base import System
from vmc.systems.fermions.derivation import lowest_orbitals
from vmc.systems.fermions.system import FermionSystem
from vmc.systems.spins.system import SpinSystem


class MeanFieldKind(ModelKind[FermionSystem]):
    """What the Slater-Jastrow state and the backflow networks share."""

    init_scale: Positive = 0.01

    @classmethod
    def suits(cls, system: System) -> bool:
        return isinstance(system, FermionSystem)

    def starts(self, system: FermionSystem) -> dict[str, MeanField]:
        """Return the mean fields to try, the usual one first, by their names for the log."""
        found = enumerate(system.orbitals(), 1)
        return {f"start {k}": MeanField(system.space, orbitals) for k, orbitals in found}


class SlaterJastrowKind(MeanFieldKind):
    """For fermions: determinants times a Jastrow factor."""

    has_layers: ClassVar = False

    @classmethod
    def check(cls, given: Model, system: FermionSystem) -> None:
        """Refuse what only the Jastrow state of spins has."""
        if given.get("dtype", "real") != "real":
            raise InputError(
                "model.dtype: the terms decide whether fermions are complex. Remove the key."
            )

    def module(self, problem: Problem[FermionSystem]) -> nn.Module:
        return SlaterJastrow(self.starts(problem.system)["start 1"], self.init_scale)


class BackflowKind(MeanFieldKind):
    """Neural backflow, with one network for all fermions."""

    width: Width
    depth: Depth = 2
    determinants: Annotated[Count, Field(le=1024)]
    """How many determinants are summed."""
    full_determinant: bool | None = None
    """Whether one determinant holds both spins, so that it can start in a higher multiplet."""

    @classmethod
    def check(cls, given: Model, system: FermionSystem) -> None:
        if given.get("full_determinant", False) and len(system.space.counts) == 1:
            raise InputError("model.full_determinant is for electrons, which have two spins.")

    def starts(self, system: FermionSystem) -> dict[str, MeanField]:
        """A full determinant can also start in a higher multiplet."""
        usual = super().starts(system)
        if not self.full_determinant:
            return usual
        higher = {f"total spin {each.spin:g}": each.along_x[None] for each in system.multiplets()}
        full = {name: field.as_full() for name, field in usual.items()}
        return full | {name: MeanField(system.space, orbitals) for name, orbitals in higher.items()}

    def module(self, problem: Problem[FermionSystem]) -> nn.Module:
        system, sizes = problem.system, (self.width, self.depth, self.determinants)
        seen = surroundings(system.graph, system.space.n_orbitals)
        return Backflow(self.starts(system)["start 1"], seen, *sizes, self.init_scale)

    def work(self, problem: Problem[FermionSystem], flops: float, precision: str) -> Work:
        """To gather each site's surroundings takes half as long again."""
        return Work(model_flops=1.5 * flops)


class DenseBackflowKind(BackflowKind):
    """Neural backflow, with one network that sees the whole configuration."""

    def module(self, problem: Problem[FermionSystem]) -> nn.Module:
        sizes = self.width, self.depth, self.determinants
        return DenseBackflow(self.starts(problem.system)["start 1"], *sizes, self.init_scale)

    def work(self, problem: Problem[FermionSystem], flops: float, precision: str) -> Work:
        return Work(dense_flops=flops)


class SpinOrbitalBackflowKind(ModelKind[SpinSystem]):
    """Dense backflow for fermions of which only the total is fixed, also among spins or bosons."""

    width: Width
    depth: Depth = 2
    determinants: Annotated[Count, Field(le=1024)]
    init_scale: Positive
    dtype: DType

    @classmethod
    def suits(cls, system: System) -> bool:
        is_loose = isinstance(system, SpinSystem) and system.has_loose_fermions
        return is_loose and bool(system.charges.get("n_fermions"))

    def module(self, problem: Problem[SpinSystem]) -> nn.Module:
        terms, count = problem.system.hamiltonian, int(problem.system.charges["n_fermions"])
        orbitals = lowest_orbitals(terms, count).astype(
            complex if self.dtype == "complex" else float
        )
        start = MeanField(FermionSpace(len(orbitals), (count,)), orbitals[None])
        sizes = self.width, self.depth, self.determinants
        return DenseBackflow(start, *sizes, self.init_scale, terms.levels)

    @classmethod
    def check(cls, given: Model, system: SpinSystem) -> None:
        if given.get("dtype", "complex") == "real" and not system.hamiltonian.is_real:
            raise InputError("model.dtype: these terms are complex. Remove the key.")

    def build(self, problem: Problem[SpinSystem]) -> BuiltModel:
        """It takes configurations as they are, and its orbitals hold any twist themselves."""
        system, sector = problem.system, problem.sector
        if system.gauge is not None:
            system = dataclasses.replace(system, sign_rule=system.gauge.conj())
        projector = sector and projecting.projector(sector, system)
        return wrapped(self.module(problem), system, projector, None)

    def work(self, problem: Problem[SpinSystem], flops: float, precision: str) -> Work:
        return Work(dense_flops=flops)
