"""What a job holds from its first moment to its last: signals, watchdog, log and lock."""

import signal
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from vmc.errors import InputError, StoppedError, VmcError
from vmc.io import files, input_copies
from vmc.io.text import read_bytes
from vmc.job.output.lock import locked, taking_turns
from vmc.job.output.log import RunLog
from vmc.parallel import interrupts
from vmc.parallel.interrupts import WallTime
from vmc.parallel.watchdog import Watchdog
from vmc.parallel.world import World


class Supervisor:
    """Holds one rank's watchdog, log and lock. Make it with `supervising`."""

    def __init__(
        self, ranks: World, folder: Path, launched: float, wall: WallTime, held: ExitStack
    ) -> None:
        self.ranks, self.folder, self._wall, self._held = ranks, folder, wall, held
        self.launched = launched
        """The `time.monotonic` at which this run's clock started."""
        self.log = held.enter_context(closing(RunLog()))
        self._watching = held.enter_context(ExitStack())
        self._is_locked = False
        self._config: Path | None = None
        self.starts_fresh = self._is_open = False

    @property
    def seconds_left(self) -> float:
        """The seconds until the job is cut off."""
        return self._wall.cutoff - time.monotonic()

    def watch(self, minutes: float) -> None:
        """Start a watchdog in place of the last. It lasts as long as the job."""
        self.stop_watching()
        watchdog = Watchdog(self.ranks, 60 * minutes, self.log.write)
        self.watchdog = self._watching.enter_context(closing(watchdog))

    def stop_watching(self) -> None:
        """Leave the watch to the parts of this run, each of which has a supervisor of its own."""
        self._watching.close()

    def say(self, *lines: str) -> None:
        """Print and log, on rank 0."""
        for line in lines if self.ranks.is_root else ():
            self.log.say(line)

    def reserve_folder(
        self, config: Path | None, fresh: bool, inputs: Sequence[str], task: int | None = None
    ) -> None:
        """Check the folder, and lock it if it holds a run. A new one is not yet made.

        Args:
            config: The file that the job was started from, if any.
            inputs: The files to keep a copy of.
            task: The job's number in an array, whose other tasks share the folder.
        """
        self._config, self.starts_fresh, self._inputs, self._task = config, fresh, inputs, task

        def reserve() -> str | None:
            other = check_folder(self.folder, None if fresh else config)
            if files.holds_a_run(self.folder):
                self._lock()
            return other

        self._other_config = self.ranks.from_root(reserve)

    def refuse_another_config(self, reason: str) -> None:
        """Raise an error if the folder's run came from another file than this job's config."""
        if self._other_config is not None:
            raise _not_its_run(self.folder, self._other_config, reason)

    def open_folder(self, begin: Callable[[], None] = lambda: None) -> None:
        """Start to write, now that the input has passed every check.

        Args:
            begin: Writes further files on rank 0, while no other task of an array does.
        """

        def open_alone() -> None:
            if not self._is_locked:
                self._lock()
                if files.holds_a_run(self.folder):
                    raise InputError(f"output: another job has just run in {self.folder}.")
            self._write_first_files()
            begin()

        def open_beside_others() -> None:
            if not self._is_locked:
                self._lock()
            with taking_turns(self.folder):
                # A task of another config may have come first.
                check_folder(self.folder, self._config)
                self._write_first_files()
                begin()

        if not self._is_open:
            self.ranks.from_root(open_alone if self._task is None else open_beside_others)
        self._is_open, self.starts_fresh = True, False

    def _write_first_files(self) -> None:
        # A run's own config may name the copies, which --fresh is about to move.
        contents = {path: read_bytes(Path(path)) for path in self._inputs}
        aside = files.move_aside(self.folder) if self.starts_fresh else None
        self.log.write(f"Job on {self.ranks.size} ranks")
        self.log.open(self.folder / files.LOG)
        if self._config is not None and not (self.folder / files.SOURCE).exists():
            files.note_config(self.folder, self._config)
        input_copies.keep(self.folder, contents)
        if aside:
            self.say(f"The earlier run is now in {aside}.")

    def wants_a_stop(self, seconds_needed: float | None) -> bool:
        """Return whether this rank has a signal, or else lacks so many seconds."""
        spare = self._wall.deadline - time.monotonic()
        is_late = seconds_needed is not None and seconds_needed > spare
        return is_late or bool(interrupts.received_signal())

    def stopped(self, where: str) -> StoppedError:
        """Return the error that ends a job which has stored its work. All ranks must call it."""
        (number,) = self.ranks.largest(interrupts.received_signal())
        cause = signal.Signals(int(number)).name if number else "the wall time"
        return StoppedError(
            f"Stopped by {cause} {where}, with a checkpoint in {self.folder}. Run the same command "
            "again to go on."
        )

    def _lock(self) -> None:
        self._held.enter_context(locked(self.folder, self._task))
        self._is_locked = True


def check_folder(folder: Path, config: Path | None) -> str | None:
    """Refuse a folder that a job may not write. Return another config that its run came from."""
    files.check_output(folder)
    if config is None or (other := files.other_config(folder, config)) is None:
        return None
    # They share the folder only because it is the default of both.
    if other.stem == config.stem == folder.name:
        raise _not_its_run(folder, other, "another config of the same name")
    return str(other)


def _not_its_run(folder: Path, other: object, reason: str) -> InputError:
    return InputError(
        f"output: {folder} holds the run of {other}, {reason}. Set another output in this one, or "
        "add --fresh to move that run aside."
    )


@contextmanager
def supervising(
    ranks: World, folder: Path, wall: WallTime | None, launched: float | None = None
) -> Iterator[Supervisor]:
    """Yield a supervisor for the block, and log the error that ends the block."""
    launched = time.monotonic() if launched is None else launched
    wall = wall or interrupts.wall_time(None, launched)
    with ExitStack() as held:
        supervisor = Supervisor(ranks, folder, launched, wall, held)
        if ranks.is_root:
            held.enter_context(supervisor.log.capturing())
        try:
            yield supervisor
        except Exception as error:
            supervisor.log.write(
                str(error) if isinstance(error, VmcError) else traceback.format_exc()
            )
            raise
