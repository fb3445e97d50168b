"""The contract of a table that asks for a phase after training."""

import abc

from vmc.algorithms.follow_up import FollowUp
from vmc.config import kinds
from vmc.config.fields import Table
from vmc.config.schema import Config
from vmc.measure.final import Subject
from vmc.systems.base import System


class FollowUpKind(Table, abc.ABC):
    """A config may have any number of these. Each needs `build`."""

    def check(self, system: System) -> None:
        """Refuse a system that it cannot serve, before any training."""

    @abc.abstractmethod
    def build(self, name: str, system: System, subject: Subject) -> FollowUp:
        """Return the phase for a trained state."""


def follow_ups_of(config: Config) -> dict[str, FollowUpKind]:
    """Return the follow-ups that a config has, by their names, in the order of the registry."""
    tables = config.model_extra or {}
    return {name: tables[name] for name in kinds.FOLLOW_UPS.names if tables.get(name)}
