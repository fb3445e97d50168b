"""The contract of a table that asks for a phase after training."""

import abc
from typing import NamedTuple

from vmc.algorithms.follow_up import FollowUp
from vmc.config import kinds
from vmc.config.fields import Table
from vmc.config.schema import Config
from vmc.job.plan.assembly import Plan
from vmc.measure.final import Subject
from vmc.stats import Stats
from vmc.systems.base import System


class Trained(NamedTuple):
    """What a follow-up starts from."""

    plan: Plan
    subject: Subject
    energy: Stats
    """As measured, for the lowest state."""
    seconds: float
    """From the launch to the end of that measurement."""


class FollowUpKind(Table, abc.ABC):
    """A config may have any number of these. Each needs `build`."""

    def check(self, given: Config, system: System, n_ranks: int) -> None:
        """Refuse a run that it cannot serve, before any training."""

    def describe(self, plan: Plan) -> list[str]:
        """Return its lines for the head of the log."""
        return []

    @abc.abstractmethod
    def build(self, name: str, trained: Trained) -> FollowUp:
        """Return the phase."""


def follow_ups_of(config: Config) -> dict[str, FollowUpKind]:
    """Return the follow-ups that a config has, by their names, in the order of the registry."""
    tables = config.model_extra or {}
    return {name: tables[name] for name in kinds.FOLLOW_UPS.names if tables.get(name)}
