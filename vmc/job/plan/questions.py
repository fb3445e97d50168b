"""What a plan leaves to a search."""

from typing import NamedTuple

from vmc.config.schema import Config
from vmc.kinds.sectors import SectorChoices
from vmc.policy.base import Setting
from vmc.systems.base import OpenCharge, System
from vmc.systems.sectors import Sector


class WhichSector(NamedTuple):
    """Several sectors of the model's symmetry may hold the ground state."""

    given: Config
    setting: Setting[System]
    choices: SectorChoices
    n_candidates: int
    is_optional: bool
    """Whether the user has asked for no symmetry, so that a late run may do without."""


class WhichCharge(NamedTuple):
    """A conserved charge is not given."""

    given: Config
    at_one_value: Config
    """The plain search for a ground state, at the value that has the most states."""
    charge: OpenCharge
    named: Sector | None
    """The sector that a momentum or an irrep fixes at each value."""


class WhichFilling(NamedTuple):
    """Conserved numbers of particles are not given."""

    given: Config
    whole: System
    """The system of all fillings together."""
    middle: dict[str, float]
    """The charges of a typical configuration."""
