"""From `evolve.system` to the Hamiltonian at each time."""

import dataclasses
import functools
import hashlib
from typing import NamedTuple

import numpy as np

from vmc.config.evolve_table import EvolveTable
from vmc.config.reading import validated
from vmc.config.schema import Config, Model
from vmc.errors import InputError
from vmc.kinds.sectors import sector_choices
from vmc.kinds.systems.base import Sources
from vmc.kinds.systems.building import build_system, read_inputs, system_kind
from vmc.kinds.systems.lattices import RegularLattice
from vmc.operators.drives import Constant, Drive, Interpolated
from vmc.operators.terms import Terms
from vmc.parallel.world import World
from vmc.spaces.base import Continuum, is_local, levels_of
from vmc.systems.base import System
from vmc.systems.terms.placing import keeps_sums


class Quench(NamedTuple):
    """H(t), from t = 0 on."""

    drive: Drive
    systems: list[System]
    """The systems at the times that determine all others."""

    @property
    def energy_scale(self) -> float:
        """The largest energy scale at any time."""
        return max(each.energy_scale for each in self.systems)

    @property
    def digest(self) -> np.ndarray:
        """A hash that shows an edit of a file that `evolve.system` names, but no rounding."""

        def described(system: System) -> object:
            if not isinstance(system.hamiltonian, Terms):
                return system.digest, f"{system.energy_scale:.8g}"
            return sorted((s, f"{w:.8g}") for s, w in system.hamiltonian.strings.items())

        text = repr([*map(described, self.systems)])
        return np.frombuffer(hashlib.sha256(text.encode()).digest(), np.uint8)

    def keeps_the_sector_of(self, system: System) -> bool:
        """Return whether H(t) conserves all that a system's space fixes."""
        space = system.space
        return all(
            keeps_sums(each.hamiltonian, space)
            if isinstance(each.hamiltonian, Terms) and is_local(space)
            else each.space == space
            for each in self.systems
        )

    def keeps_the_symmetry(self, model: Model, system: System, sources: Sources) -> bool:
        """Return whether H(t) commutes with the group that a model is projected on."""
        if (choices := sector_choices(model, system, sources)) is None:
            return True
        if not all(isinstance(each.hamiltonian, Terms) for each in (system, *self.systems)):
            return all(each.digest == system.digest for each in self.systems)
        group = choices.symmetry.group
        group = group if model.symmetry == "full" else group[: len(choices.symmetry.torus)]
        moves = group.permutations[group.generators]
        return all(
            all(map(dataclasses.replace(system, hamiltonian=each.hamiltonian).keeps, moves))
            and (each.has_spin_flip or model.spin_flip == 0 or not system.has_spin_flip)
            for each in self.systems
        )


def require_evolvable(system: System) -> None:
    """Refuse all but one pure state on basis states."""
    is_one_pure_state = system.n_members == 1 and not system.is_density_matrix
    if isinstance(system.space, Continuum) or not is_one_pure_state:
        raise InputError(
            "evolve: it takes one state of one closed system on a lattice, a graph or orbitals."
        )


def quench_of(table: EvolveTable, given: Config, first: System, ranks: World) -> Quench:
    """Return the Hamiltonians that follow that of `[system]`. All ranks must call it."""
    before = given.system.model_dump(exclude_none=True)

    def config_at(time: float) -> Config:
        try:
            later = validated({"system": table.system_at(time, before)}, "evolve")
        except InputError as error:
            raise InputError(str(error).replace("evolve: ", "evolve.", 1)) from None
        kind = system_kind(later).in_all_sectors()
        now, then = (getattr(each, "lattice", None) for each in (kind, given.system))
        if isinstance(then, RegularLattice) and then.differs_only_in_its_twist_from(now):
            # A twist that grows is an electric field, which acts alike on all bonds.
            kind = kind.updated(lattice=then.twisted_as(now))
        return given.updated(system=kind)

    if unused := table.unused_parameters(before):
        raise InputError(f"evolve.system.parameters.{unused[0]}: no term uses that parameter.")
    for key in table.keys_of_the_space:
        is_same_kind = key != "kind" or str((table.system or {})[key]).lower() == before["kind"]
        if not is_same_kind or any(
            config_at(time).system.model_dump(exclude_none=True).get(key) != before.get(key)
            for time in (0, *table.kinks)
        ):
            raise InputError(
                f"evolve.system.{key}: the sites and the sector cannot change in time. Set it in "
                "[system] alone."
            )
    inputs = read_inputs(config_at(0), ranks)

    @functools.cache
    def system_at(time: float) -> System:
        try:
            system = build_system(config_at(time), inputs)
        except InputError as error:
            raise InputError(f"evolve.system, at the time {time:g}: {error}") from None
        space = system.space
        if (space.size, levels_of(space)) != (first.space.size, levels_of(first.space)):
            raise InputError(f"{keys_named(table)}: that gives other sites than [system] has.")
        return system

    with ranks.agreeing():
        if isinstance(system_at(0.0).hamiltonian, Terms):
            drive = Interpolated(lambda time: system_at(time).hamiltonian, table.kinks)
            return Quench(drive, [*map(system_at, drive.samples)])
        if table.kinks:
            raise InputError(f"{keys_named(table)}: only a Hamiltonian of terms can ramp.")
        return Quench(Constant(system_at(0.0).hamiltonian), [system_at(0.0)])


def keys_named(table: EvolveTable) -> str:
    """Return the keys that change the Hamiltonian, for a message."""
    return ", ".join(f"evolve.system.{key}" for key in table.system or {}) or "evolve.system"
