"""The contract of a phase that follows training, and works with the trained state's chains."""

import abc
import time
import zlib
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from vmc.io.text import Json
from vmc.io.trees import named_arrays
from vmc.measure.final import Subject
from vmc.parallel.communicator import PyTree
from vmc.phase import Page, Phase, Report
from vmc.samplers.chains import Stream, all_rows, own_rows, random_key


class FollowUpState(NamedTuple):
    """All that a step of such a phase reads and writes."""

    replicated: PyTree
    """The same on all ranks. Its arrays may grow from step to step."""
    sharded: PyTree
    """Each leaf has this rank's `Shard` of the phase's rows, padding included."""
    step: int = 0


class FollowUp(Phase[FollowUpState]):
    """A new one needs `init`, `advance`, `is_over` and `result`. Its state is kept for it.

    Args:
        name: That of its table in a config, and of its section in the result.
        n_rows: Those of its sharded arrays, over all ranks.
    """

    def __init__(self, name: str, subject: Subject, n_rows: int) -> None:
        self.name, self.subject, self.chains, self.n_rows = name, subject, subject.chains, n_rows
        self._lap_began = time.monotonic()

    def _lap(self) -> float:
        """Return the slowest rank's seconds since the last call, or since the phase was built."""
        before, self._lap_began = self._lap_began, time.monotonic()
        return self.chains.comm.world.largest(self._lap_began - before)[0]

    @abc.abstractmethod
    def advance(self, state: FollowUpState, key: Array) -> tuple[FollowUpState, Report]:
        """Take one step. All its random numbers must follow from the key and a row's index."""

    @abc.abstractmethod
    def result(self, state: FollowUpState) -> Json:
        """Return its section of result.json, the same on all ranks."""

    def warnings(self, section: Json) -> list[str]:
        """Return the lines that its section adds to the run's verdict."""
        return []

    def step(self, state: FollowUpState, seconds_left: float) -> tuple[FollowUpState, Report]:
        key = random_key(self.chains.seed, Stream.FOLLOW_UPS, zlib.crc32(self.name.encode()))
        new, report = self.advance(state, jax.random.fold_in(key, state.step))
        return new._replace(step=state.step + 1), report

    def page(self, state: FollowUpState) -> Page:
        # A file's reader leaves what lies under "chains" on rank 0, until it is dealt out.
        rows = all_rows([state.sharded], self.chains, self.n_rows)
        return Page(state.step, named_arrays({"replicated": state.replicated, "chains": rows}))

    def restored(self, page: Page) -> FollowUpState:
        def leaf(name: str, like: PyTree) -> PyTree:
            stored = page.arrays[name]
            if name.startswith("chains"):
                stored = own_rows(stored, self.chains, self.n_rows)
            return stored.item() if np.isscalar(like) else stored.copy()

        first = self.init()
        parts = {"replicated": first.replicated, "chains": [first.sharded]}
        leaves, structure = jax.tree.flatten(parts)
        found = jax.tree.unflatten(structure, map(leaf, named_arrays(parts), leaves))
        return FollowUpState(found["replicated"], found["chains"][0], page.notes)
