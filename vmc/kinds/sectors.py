"""From the symmetry keys of `[model]` to the sectors that they allow."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.io.factories import call_factory
from vmc.kinds.models.base import model_kind
from vmc.kinds.systems.base import Sources
from vmc.spaces.groups import Group
from vmc.spaces.spins import SpinSpace
from vmc.systems import sectors
from vmc.systems.base import System
from vmc.systems.sectors import Level, Sector
from vmc.systems.space_group import SpaceGroup, group_of
from vmc.systems.steady_states.system import OpenSystem
from vmc.systems.symmetries import on_modes


@dataclass(frozen=True)
class SectorChoices:
    """What a config leaves open about the sector."""

    table: Model
    system: System
    symmetry: SpaceGroup
    suits_the_model: Callable[[Sector], bool] = lambda sector: True

    @property
    def level(self) -> Level:
        """The symmetry that the config asks for."""
        return self.table.symmetry or "none"

    def at(self, level: Level, known: Sector | None = None) -> list[Sector]:
        """Return the non-empty sectors that agree with the config, and with a coarser one."""
        table, origin = self.table, [0] * len(self.symmetry.torus.size)
        given = known or table
        momenta = [given.momentum or origin]
        if level != "none" and given.momentum is None:
            momenta = sectors.momenta(self.symmetry, self.system.is_real)
        flips = [1, -1] if self.system.has_spin_flip else [0]
        if given.spin_flip is not None:
            flips = [given.spin_flip]
        found = [
            sector
            for momentum, flip in itertools.product(momenta, flips)
            for sector in sectors.sectors(self.symmetry, level, momentum, flip, self.system.space)
            if level != "full" or table.irrep in (None, sector.irrep)
            if self.suits_the_model(sector)
        ]
        return [sector for sector in found if not sectors.is_empty(sector, self.system)]

    def derived(self) -> Sector | None:
        """Return the allowed sector that is known to hold the ground state, if there is one."""
        if not self.system.is_positive:
            return None
        # A positive state has real characters, which rules most momenta out cheaply.
        dual = self.symmetry.torus.dual
        real = [k.tolist() for k in dual.points if not dual.index(2 * k)]
        for momentum in real if self.table.momentum is None else [self.table.momentum]:
            narrowed = replace(self, table=self.table.updated(momentum=momentum))
            for sector in narrowed.at(self.level):
                if sectors.holds_positive_state(sector, self.system):
                    return sector
        return None

    def require_some(self) -> list[Sector]:
        """Return the sectors at the config's own level, or say why there are none."""
        if found := self.at(self.level):
            return found
        others = replace(self, table=self.table.updated(irrep=None))
        listed = "; ".join(f"{s.irrep}{s.point_group_values}" for s in others.at(self.level))
        raise InputError(
            "model.momentum, model.irrep and model.spin_flip select no one-dimensional sector with "
            "states in it that the model can have. "
            + (f"The irreps are: {listed}." if listed else "Choose others.")
        )


def _on_modes(symmetry: SpaceGroup, system: System) -> SpaceGroup:
    group = Group(on_modes(symmetry.group.permutations, system.space), symmetry.group.spin_signs)
    return symmetry._replace(group=group)


def space_group(table: Model, system: System, sources: Sources) -> SpaceGroup:
    """Return the permutations that the config offers: the user's own, or the lattice's."""
    if table.group is not None:
        group = call_factory(table.group, sources[table.group], {}, {})
        found = SpaceGroup.without_translations(group)
        if found.group.permutations.shape[1] == getattr(system.space, "n_orbitals", None):
            found = _on_modes(found, system)
        if found.group.permutations.shape[1] != system.space.size:
            raise InputError(f"model.group must permute the system's {system.space.size} sites.")
        if (broken := sectors.broken_element(found.group, system)) is not None:
            raise InputError(
                f"model.group: the Hamiltonian is not symmetric under {found.names[broken]}."
            )
        return found
    if system.graph is not None:
        # At the level of translations, the point group only spares a search some momenta.
        needs_a_search = table.momentum is None and not system.is_positive
        wants_all = table.symmetry == "full" or needs_a_search
        return _on_modes(group_of(system.graph, system.keeps, wants_all), system)
    raise InputError(
        "model.symmetry: this system has no lattice to take a group from. Give one as "
        'model.group = "file.py:function".'
    )


def mixture_of_images(table: Model, system: System) -> Sector | None:
    """Return the projection of a density matrix: a sum of positive matrices is positive."""
    if not isinstance(system, OpenSystem) or table.symmetry in (None, "none"):
        return None
    group = system.group(table.symmetry)
    return Sector(table.symmetry, None, None, None, group, np.ones(len(group)), "")


def sector_choices(table: Model, system: System, sources: Sources) -> SectorChoices | None:
    """Check the symmetry keys of a `[model]`. Return None if it asks for no projection."""
    level = table.symmetry
    for key, levels in (("momentum", "translation full"), ("irrep", "full"), ("group", "full")):
        if getattr(table, key) is not None and level not in levels.split():
            raise InputError(
                f'model.{key} needs model.symmetry = "{levels.split()[0]}", not "{level}".'
            )
    if level == "none" and not table.spin_flip:
        return None
    symmetry = SpaceGroup.without_translations([range(system.space.size)])
    if table.spin_flip and not system.has_spin_flip:
        flip = symmetry.group.with_spin_flip()
        has_spins = isinstance(system.space, SpinSpace)
        if not has_spins or sectors.broken_element(flip, system) is not None:
            raise InputError(
                "model.spin_flip: a flip of all spins is not a symmetry of this Hamiltonian within "
                "its sector. Remove the key."
            )
    has_signs = system.charges.get("n_fermions") and table.kind in (None, "dense_backflow")
    if level != "none" and system.has_loose_fermions and not has_signs:
        raise InputError(
            "model.symmetry: a projection of fermions needs their number to be fixed, and a model "
            "of determinants."
        )
    if level != "none":
        symmetry = space_group(table, system, sources)
    if (level == "translation" or table.momentum is not None) and len(symmetry.torus) == 1:
        raise InputError(
            "model.symmetry: the Hamiltonian has no translation symmetry: it has no periodic "
            'axis, or its terms differ from cell to cell. Use "full" or "none", without a momentum.'
        )
    if table.momentum is not None:
        periods = np.abs(symmetry.torus.matrix).sum(axis=1)
        is_moving = [k != 0 for k in table.momentum]
        if len(is_moving) != len(periods) or (periods[is_moving] == 1).any():
            raise InputError(
                f"model.momentum needs {len(periods)} whole numbers m, for k = 2 pi m / length, "
                "with 0 on an open axis, which has no translation symmetry."
            )
    choices = SectorChoices(table, system, symmetry)
    if table.kind is None:
        return choices
    return replace(choices, suits_the_model=model_kind(table, system).sectors_filter(table, system))
