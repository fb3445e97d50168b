"""What a run says: a bar on a terminal, plain lines in a batch log, and run.log."""

import datetime
import time
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from vmc.io.terminal import shows_on_terminal
from vmc.loop import Metrics, TrainState
from vmc.stats import format_with_error
from vmc.training.driver import Budget, Callback

_LONGEST_SILENCE_SECONDS = 60.0
_LINES_PER_RUN = 20
_EVENTS = {
    "solver_fallback": "the matrix is singular to rounding, so Cholesky gave way to the "
    "pseudo-inverse. A larger optimizer.diag_shift avoids that",
    "solver_unconverged": "conjugate gradients stopped before their tolerance. Raise "
    "optimizer.diag_shift or optimizer.max_iterations",
}


class Reporter(Callback):
    """Speaks for the job, on rank 0."""

    def __init__(self, log: Path, budget: Budget) -> None:
        self._log = log.open("a", encoding="utf-8", buffering=1)
        self._budget = budget
        self._first: Metrics | None = None
        self._last_line = (-1, time.monotonic())
        self._event_counts = dict.fromkeys(_EVENTS, 0)
        self._bar: Progress | None = None
        self._on_terminal = shows_on_terminal()

    def say(self, text: str) -> None:
        """Print a line and log it."""
        self._write_log(text)
        if self._bar is None:
            print(text, flush=True)
        else:
            self._bar.console.print(text, markup=False, highlight=False)

    def after_step(self, state: TrainState, metrics: Metrics) -> None:
        """Show the step's energy and the time left."""
        self._report_events(metrics)
        spent = min(1.0, self._budget.spent(metrics["step"], metrics["wall_seconds"]))
        total = f"/{self._budget.steps}" if self._budget.steps else ""
        step = f"step {metrics['step']}{total}"
        energy = f"E = {format_with_error(metrics['energy'], metrics['energy_error'])}"
        left = f"{self._time_left(metrics, spent)} left"
        if self._on_terminal:
            self._draw(spent, step, f"{energy}  {left}")
        mark, now = int(spent * _LINES_PER_RUN), time.monotonic()
        if mark > self._last_line[0] or now > self._last_line[1] + _LONGEST_SILENCE_SECONDS:
            self._last_line = mark, now
            details = (
                f"variance {metrics['energy_variance']:.3g}  acceptance {metrics['acceptance']:.2f}"
            )
            write = self._write_log if self._on_terminal else self.say
            write(f"{step}  {energy}  {details}  {left}")

    def end_bar(self) -> None:
        """Leave the bar as it stands, and give the cursor back."""
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def close(self) -> None:
        """Close the log."""
        self.end_bar()
        self._log.close()

    def _write_log(self, text: str) -> None:
        self._log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {text}\n")

    def _report_events(self, metrics: Metrics) -> None:
        for name in filter(metrics.get, _EVENTS):
            count = self._event_counts[name] = self._event_counts[name] + 1
            if count in (1, 10, 100, 1000):
                times = f" ({count} times so far)" if count > 1 else ""
                self.say(f"Step {metrics['step']}{times}: {_EVENTS[name]}.")

    def _time_left(self, metrics: Metrics, spent: float) -> str:
        # The first step is left out of the rate, because it compiles.
        first = self._first = self._first or metrics
        gained = spent - self._budget.spent(first["step"], first["wall_seconds"])
        if gained <= 0:
            return "-:--:--"
        seconds = (1 - spent) * (metrics["wall_seconds"] - first["wall_seconds"]) / gained
        return str(datetime.timedelta(seconds=round(seconds)))

    def _draw(self, spent: float, before: str, after: str) -> None:
        if self._bar is None:
            columns = (
                TextColumn("{task.description}"),
                BarColumn(24),
                TextColumn("{task.fields[after]}"),
            )
            self._bar = Progress(
                *columns, console=Console(force_terminal=True), refresh_per_second=4
            )
            self._bar.add_task(before, total=1, after=after)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=spent, description=before, after=after)
