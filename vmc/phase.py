"""A run is a list of phases, and one loop drives them all.

Searches, pre-training, the descent, an evolution and each pass of a measurement are phases. Every
job goes through a run's phases in the same order, and a journal gives each its stored page.
"""

import abc
import math
from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from vmc.io.text import Json

S = TypeVar("S")


class Page(NamedTuple):
    """A phase's saved state, from which it can resume on any number of ranks."""

    notes: Json
    """JSON's types."""
    arrays: Mapping[str, np.ndarray] = {}


class Report(NamedTuple):
    """How a phase stands after a step."""

    progress: str = ""
    n_left: float = 0
    """The steps that are left, if known, from which the time left follows."""
    of: str = ""
    """What those steps complete, if not the phase."""


class Phase(abc.ABC, Generic[S]):
    """Long work in short steps, over a state S. All ranks make the same calls."""

    name: str
    """The name of its page in a journal."""

    @abc.abstractmethod
    def init(self) -> S:
        """Return the state before the first step."""

    @abc.abstractmethod
    def step(self, state: S, seconds_left: float) -> tuple[S, Report]:
        """Return the next state. A phase that has no time left ends as soon as it can."""

    @abc.abstractmethod
    def is_over(self, state: S) -> bool:
        """Return whether no step is due. The answer must be the same on all ranks."""

    @abc.abstractmethod
    def page(self, state: S) -> Page:
        """Return the state in a form that is free of the rank count."""

    @abc.abstractmethod
    def restored(self, page: Page) -> S:
        """Invert `page`."""


class Journal:
    """Stores pages, shows progress and stops a job. This base class does none of that."""

    def stored(self, name: str) -> Page | None:
        """Return what an earlier job left of a phase."""
        return None

    def keep(self, name: str, page: Callable[[], Page]) -> None:
        """Say how to get a phase's page from now on. All ranks will call `page` together."""

    def pause(self, report: Report) -> None:
        """Show the progress, store the pages, or raise `StoppedError`, whichever is due."""

    def seconds_spent(self) -> float:
        """Return the seconds of its phases, over all jobs. All ranks must call it."""
        return 0.0

    def seconds_left(self) -> float:
        """Return what is left of their part of `run.max_minutes`. All ranks must call it."""
        return math.inf

    def say(self, line: str) -> None:
        """Print a line now."""

    def close(self) -> None:
        """Forget all pages, now that the outcome of their phases is stored."""


def carry_out(phase: Phase[S], journal: Journal) -> S:
    """Return the last state of a phase, going on from its page if the journal has one."""
    page = journal.stored(phase.name)
    state = phase.restored(page) if page else phase.init()
    journal.keep(phase.name, lambda: phase.page(state))
    while not phase.is_over(state):
        state, report = phase.step(state, journal.seconds_left())
        journal.pause(report)
    return state
