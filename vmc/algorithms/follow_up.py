"""The contract of a phase that follows training, and works with the trained state's chains."""

import abc
import zlib
from typing import NamedTuple

import jax
from jax import Array

from vmc.io.text import Json
from vmc.io.trees import filled_from, named_arrays
from vmc.measure.final import Subject
from vmc.parallel.communicator import PyTree
from vmc.phase import Page, Phase, Report
from vmc.samplers.chains import Stream, all_rows, own_rows, random_key


class FollowUpState(NamedTuple):
    """All that a step of such a phase reads and writes."""

    replicated: PyTree
    """The same on all ranks."""
    sharded: PyTree
    """Each leaf has one row for each of this rank's chains, padding included."""
    step: int = 0


class FollowUp(Phase[FollowUpState]):
    """A new one needs `init`, `advance`, `is_over` and `result`. Its state is kept for it.

    Args:
        name: That of its table in a config, and of its section in the result.
    """

    def __init__(self, name: str, subject: Subject) -> None:
        self.name, self.subject, self.chains = name, subject, subject.chains

    @abc.abstractmethod
    def advance(self, state: FollowUpState, key: Array) -> tuple[FollowUpState, Report]:
        """Take one step. All its random numbers must follow from the key and a chain's index."""

    @abc.abstractmethod
    def result(self, state: FollowUpState) -> Json:
        """Return its section of result.json, the same on all ranks."""

    def step(self, state: FollowUpState, seconds_left: float) -> tuple[FollowUpState, Report]:
        key = random_key(self.chains.seed, Stream.FOLLOW_UPS, zlib.crc32(self.name.encode()))
        new, report = self.advance(state, jax.random.fold_in(key, state.step))
        return new._replace(step=state.step + 1), report

    def page(self, state: FollowUpState) -> Page:
        # A file's reader leaves what lies under "chains" on rank 0, until it is dealt out.
        parts = {"replicated": state.replicated, "chains": all_rows([state.sharded], self.chains)}
        return Page(state.step, named_arrays(parts))

    def restored(self, page: Page) -> FollowUpState:
        like, names = self.init(), sorted(name for name in page.arrays if name.startswith("chains"))
        rows = {name: own_rows(page.arrays[name], self.chains) for name in names}
        replicated = filled_from(page.arrays, like.replicated, "replicated")
        return FollowUpState(replicated, filled_from(rows, like.sharded, "chains/0"), page.notes)
