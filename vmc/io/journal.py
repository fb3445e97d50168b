"""How the long phases around training keep their work: searches, pre-training and measuring.

A phase is a sequence of tasks, which every job goes through in the same order. Each task asks for
its page, goes on from there, and pauses after every unit of work.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from vmc.io.text import Json


class Page(NamedTuple):
    """All that a task needs to go on, on any number of ranks."""

    notes: Json
    """JSON's types."""
    arrays: Mapping[str, np.ndarray] = {}


class Journal:
    """Keeps nothing, prints nothing and never stops. A job has one that does all three."""

    def stored(self, task: str) -> Page | None:
        """Return what an earlier job left of a task."""
        return None

    def keep(self, task: str, page: Callable[[], Page]) -> None:
        """Say how to get a task's page from now on. All ranks will call `page` together."""

    def pause(self, progress: str) -> None:
        """Show the progress, store the pages, or raise `StoppedError`, whichever is due.

        All ranks must call it.
        """

    def say(self, line: str) -> None:
        """Print a line now."""

    def close(self) -> None:
        """Forget all pages, now that the phase's outcome is stored."""
