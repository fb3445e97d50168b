"""From a sector to the projector that a model gets."""

import numpy as np

from vmc.models.projection import Projector
from vmc.spaces.base import levels_of
from vmc.spaces.groups import Group
from vmc.spaces.sites import SPINS
from vmc.systems.base import System
from vmc.systems.sectors import Sector, sign_rule_characters

# Those of a cube. A graph's group may have thousands, which need not all be compared.
_MOST_POINT_OPERATIONS = 48


def projector(sector: Sector, system: System, invariances: Group | None = None) -> Projector:
    """Return the projector for a model that `invariances` leave unchanged already.

    If its `sign_rule` is set, it takes the place of the system's.
    """
    of_the_rule = sign_rule_characters(sector.group, system)
    is_inside = not of_the_rule.all()
    characters = sector.characters if is_inside else sector.characters * of_the_rule
    kept = np.arange(len(sector.group))
    if invariances is not None:
        kept = sector.group.coset_leaders(invariances)
    space, rule = system.space, system.sign_rule if is_inside else None
    n_fermions = int(system.charges.get("n_fermions", 0))
    subgroups = tuple(np.flatnonzero(np.isin(kept, each)) for each in _stages(sector))
    levels = levels_of(space) or SPINS
    return Projector(
        sector.group[kept], characters[kept], rule, levels, n_fermions, subgroups=subgroups
    )


def _stages(sector: Sector) -> list[np.ndarray]:
    """Return the subgroups to train on first. Each costs a compilation, so they are few."""
    group, count = sector.group, sector.n_translations
    flip = [len(group) // 2] if sector.spin_flip else []
    generators, chain = [*group[:count].generators, *flip], []
    while len(reached := group.generated(generators)) < len(group):
        chain.append(reached)
        others = np.setdiff1d(np.arange(0, len(group), count), reached)[:_MOST_POINT_OPERATIONS]
        generators.append(min(others, key=lambda g: len(group.generated([*generators, g]))))
    middle = [each for each in chain[1:] if 3 * len(each) <= len(group)]
    return chain[:1] + middle[-1:]
