"""checkpoints/progress.h5: the journal of the phases before the first step, or after the last."""

import hashlib
import math
import time
from collections.abc import Callable

import numpy as np

from vmc.config.run_table import RunTable
from vmc.io import checkpoint, files
from vmc.job.output.checkpointer import seconds_between_writes
from vmc.job.output.progress import time_left
from vmc.job.output.supervision import Supervisor
from vmc.parallel.compile_time import working_seconds
from vmc.phase import Journal, Page, Report

NAME = "progress.h5"
_SECONDS_BETWEEN_LINES = 20.0
# Units of work can be far shorter than steps, and a search has many states to store.
_MOST_SHARE_OF_WRITING = 0.02
# Of `run.max_minutes`, for all that comes before the first step.
_SHARE_OF_THE_PREPARATION = 0.4


class JournalFile(Journal):
    """A journal that stores its pages in a file. All ranks must make the same calls.

    Args:
        subject: All that the phases depend on, by its `repr`. Pages about another are not used.
        run: The `[run]` table, whose intervals between checkpoints hold here too.
        seconds: Those that they have from now on. Without them, they are the run's preparation,
            which began at its launch.
    """

    def __init__(
        self, supervisor: Supervisor, subject: object, run: RunTable, seconds: float | None = None
    ) -> None:
        self._began = supervisor.launched if seconds is None else time.monotonic()
        whole = 60 * (run.max_minutes or math.inf)
        self._seconds = _SHARE_OF_THE_PREPARATION * whole if seconds is None else seconds
        self._earlier_seconds: float | None = None
        """The seconds of earlier jobs, until this one has started."""
        self._supervisor, self._ranks = supervisor, supervisor.ranks
        self._path = supervisor.folder / files.CHECKPOINTS / NAME
        self._subject, self._run = hashlib.sha256(repr(subject).encode()).hexdigest(), run
        self._kept: dict[str, Callable[[], Page]] = {}
        self._is_damaged = False
        self._stored = {} if supervisor.starts_fresh else self._read()
        self._n_unwritten, self._writing_seconds = 0, 0.0
        self._last_write, self._last_line = time.monotonic(), -math.inf
        self._last_pause: float | None = None
        self._last_unit, self._unit_seconds = working_seconds(), math.inf

    def stored(self, name: str) -> Page | None:
        return self._stored.get(name)

    def keep(self, name: str, page: Callable[[], Page]) -> None:
        self._kept[name] = page

    def say(self, line: str) -> None:
        """Print and log, on rank 0."""
        self._supervisor.say(line)
        self._last_line = time.monotonic()

    def seconds_spent(self) -> float:
        return self._ranks.largest(self._earlier_seconds or time.monotonic() - self._began)[0]

    def seconds_left(self) -> float:
        return math.inf if self._seconds == math.inf else self._seconds - self.seconds_spent()

    def pause(self, report: Report) -> None:
        """Stop after a signal, or if two more units of work would pass the wall time."""
        (progress, n_left, of), now = report, time.monotonic()
        if self._earlier_seconds is not None:
            self._began, self._earlier_seconds = now - self._earlier_seconds, None
        # A job's first unit has compiled, so its time says little about the next.
        needed = 0.0 if self._last_pause is None else 2 * (now - self._last_pause)
        before, self._unit_seconds = self._unit_seconds, working_seconds() - self._last_unit
        if now - self._last_line > _SECONDS_BETWEEN_LINES:
            # A single long unit, which compiles or solves, says nothing about the rest.
            left = time_left(n_left * min(before, self._unit_seconds))
            self.say(f"{progress}  {left} {of and f'in {of}'}".rstrip() if n_left > 0 else progress)
        # The next phase may have to compile.
        self._supervisor.watchdog.expect_delay()
        self._n_unwritten += 1
        stops, is_due = self._ranks.largest(
            self._supervisor.wants_a_stop(needed), self._is_due(now)
        )
        if stops or is_due:
            self._write()
        if stops:
            raise self._supervisor.stopped(f"at '{progress}'")
        self._last_pause, self._last_unit = time.monotonic(), working_seconds()

    def close(self) -> None:
        """Remove the file, now that a checkpoint or a result holds the phase's outcome."""
        self._kept, self._stored = {}, {}

        def remove() -> None:
            self._set_aside_if_damaged()
            with files.writing(self._path):
                self._path.unlink(missing_ok=True)

        self._ranks.from_root(remove)

    def _is_due(self, now: float) -> bool:
        waited = now - self._last_write
        is_cheap = self._writing_seconds < _MOST_SHARE_OF_WRITING * waited
        has_enough = self._n_unwritten >= self._run.checkpoint_every
        longest = seconds_between_writes(self._run, self._supervisor.seconds_left)
        return waited >= longest or (has_enough and is_cheap)

    def _read(self) -> dict[str, Page]:
        if not self._ranks.from_root(self._path.exists):
            return {}
        found = checkpoint.read_if_whole(self._path, self._ranks)
        if found is None:
            self._is_damaged = True
            self._supervisor.say(f"Warning: {self._path} is damaged, so its work is done again.")
        if found is None or found.callbacks["subject"] != self._subject:
            return {}
        self._supervisor.say(f"Going on from {self._path}.")
        tasks, self._earlier_seconds = found.callbacks["tasks"], found.callbacks.get("seconds")
        pages = [Page(notes, {}) for notes in tasks.values()]
        for name in found.arrays.keys() - {"step"}:
            number, _, rest = name.partition("/")
            pages[int(number)].arrays[rest] = found.arrays[name]  # type: ignore[index]
        return dict(zip(tasks, pages, strict=True))

    def _write(self) -> None:
        started = time.monotonic()
        pages = self._stored | {task: page() for task, page in self._kept.items()}
        seconds = self.seconds_spent()
        self._supervisor.open_folder()

        def write() -> None:
            arrays = {
                f"{number}/{name}": values
                for number, page in enumerate(pages.values())
                for name, values in page.arrays.items()
            }
            tasks = {task: page.notes for task, page in pages.items()}
            notes = {"subject": self._subject, "tasks": tasks, "seconds": seconds}
            whole = checkpoint.Checkpoint(arrays | {"step": np.asarray(0)}, "", "", notes)
            with files.writing(self._path):
                self._path.parent.mkdir(exist_ok=True)
            self._set_aside_if_damaged()
            files.write_atomically(self._path, checkpoint.encode(whole))

        self._ranks.from_root(write)
        self._n_unwritten, self._last_write = 0, time.monotonic()
        self._writing_seconds = self._last_write - started

    def _set_aside_if_damaged(self) -> None:
        if self._is_damaged:
            files.set_aside(self._path, "damaged")
        self._is_damaged = False
