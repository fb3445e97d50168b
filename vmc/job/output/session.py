"""Training in a run's folder: with its metrics, its progress and its checkpoints."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version

from vmc import __version__
from vmc.algorithms.base import Algorithm, TrainState
from vmc.algorithms.driver import Budget, Observer, train
from vmc.config.run_table import RunTable
from vmc.errors import DivergedError
from vmc.io import files
from vmc.io.checkpoint import Checkpoint
from vmc.job.output.checkpointer import Checkpointer
from vmc.job.output.metrics import MetricsFile
from vmc.job.output.progress import Reporter
from vmc.job.output.recorder import Recorder
from vmc.job.output.supervision import Supervisor
from vmc.job.output.tensorboard import EventFile
from vmc.parallel import garbage
from vmc.stats import Metrics


@dataclass
class Session(Observer):
    """One job's steps of a run. All ranks must make the same calls; rank 0 alone writes."""

    supervisor: Supervisor
    algorithm: Algorithm
    budget: Budget
    run: RunTable
    controllers: Mapping[str, Observer]
    """What may add metrics or end the run, under names that last from job to job."""
    describe: Callable[[TrainState], Checkpoint]
    _has_stepped: bool = False

    @contextmanager
    def writing(
        self, state: TrainState, stored: Checkpoint | None, about: Mapping[str, object]
    ) -> Iterator[Checkpointer]:
        """Hold the files open, to go on after a state that may come from a checkpoint.

        Args:
            about: What metrics.h5 should say of the run.
        """
        chains, folder, log = self.algorithm.chains, self.supervisor.folder, self.supervisor.log
        extras = self.run.extra_metrics or ()
        self._observers = {**self.controllers, "metrics": Recorder(self.algorithm, extras)}
        about = {
            "vmc_version": __version__,
            "jax_version": version("jax"),
            "n_ranks": chains.comm.size,
            "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
            **about,
        }
        with ExitStack() as held:

            def open_files() -> None:
                table = MetricsFile(folder / files.METRICS, state.step, about, log.say)
                held.callback(table.close)
                events = None
                if self.run.tensorboard:
                    events = EventFile(folder / files.TENSORBOARD, state.step)
                    held.callback(events.close)
                self._observers["metrics"] = Recorder(self.algorithm, extras, table, events)
                self._observers["progress"] = reporter = Reporter(log, self.budget)
                held.callback(reporter.close)

            self.supervisor.ranks.from_root(open_files)
            self._checkpointer = Checkpointer(
                folder, self.run, self.algorithm, self.describe, self._observers
            )
            if stored is not None:
                self._checkpointer.resume(state, stored)
            yield self._checkpointer

    def train(self, state: TrainState) -> TrainState:
        """Within `writing`, take steps until the budget, a controller or a signal ends them."""
        stops, overdue = self.supervisor.ranks.largest(
            self.supervisor.wants_a_stop(None), -self.supervisor.seconds_left
        )
        if stops:
            return state
        self._checkpointer.cutoff_seconds = state.seconds - overdue
        observers = [*self._observers.values(), self._checkpointer, self]
        try:
            return train(self.algorithm, state, self.budget, observers, self.run.max_retries)
        except DivergedError as error:
            dump = self.supervisor.folder / files.DUMP
            raise DivergedError(
                f"{error} The last checkpoint stands, and {dump} holds the failed step."
            ) from None

    def after_step(self, state: TrainState, metrics: Metrics) -> bool:
        """Ask for a stop after a signal, or if two more steps would pass the wall time."""
        self.supervisor.watchdog.feed()
        garbage.collect_again()
        # The first step has compiled, so its time says little about the next.
        needed = 2 * metrics["step_seconds"] if self._has_stepped else 0.0
        self._has_stepped = True
        return self.supervisor.wants_a_stop(needed)
