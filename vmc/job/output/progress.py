"""A run's progress: a bar on a terminal, and plain lines in a batch log."""

import datetime
import math
import time
from contextlib import ExitStack

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from vmc.algorithms.base import TrainState
from vmc.algorithms.driver import Budget, Observer
from vmc.job.output.log import RunLog
from vmc.job.output.terminal import shows_on_terminal
from vmc.stats import Metrics, format_with_error

_LONGEST_SILENCE_SECONDS = 60.0
_LINES_PER_RUN = 20
_LOSSES = ("cost", "scaled_energy", "held_out_energy", "loss", "validation_loss")
_DETAILS = {
    "time": "t = {:.4g}",
    "error_bound": "bound {:.2g}",
    "energy_variance": "variance {:.3g}",
    "acceptance": "acceptance {:.2f}",
    "n_images": "{} images",
}
_EVENTS = {
    "solver_fallback": "the matrix is singular to rounding, so Cholesky gave way to its "
    "pseudo-inverse. A larger optimizer.diag_shift avoids that",
    "solver_unconverged": "conjugate gradients stopped before their tolerance. Raise "
    "optimizer.diag_shift or optimizer.max_iterations",
    "retries": "it gave numbers that are not finite, and was taken again more cautiously",
    "undone": "the energy had stayed far above its lowest, or the chains had begun to freeze, so "
    "the run went back to its best state, and goes on more gently",
    "left_half_precision": "half precision is too coarse for this state, so float32 takes over",
    "realigned": "the ranks' parameters differed by rounding, so all took those of rank 0",
}


def time_left(seconds: float) -> str:
    """Return the end of a line of progress."""
    return f"{datetime.timedelta(seconds=round(seconds))} left"


class Reporter(Observer):
    """Speaks for the job, on rank 0."""

    def __init__(self, log: RunLog, budget: Budget) -> None:
        self._log, self._budget = log, budget
        self._first: tuple[float, float] | None = None
        self._last_line = (-1, time.monotonic())
        self._event_counts = dict.fromkeys(_EVENTS, 0)
        self._bar: Progress | None = None
        self._while_drawing = ExitStack()
        self._on_terminal = shows_on_terminal()

    def after_step(self, state: TrainState, metrics: Metrics) -> None:
        """Show the step's energy and the time left."""
        self._report_events(metrics)
        spent = min(1.0, self._budget.spent(state))
        total = f"/{self._budget.steps}" if self._budget.steps else ""
        step = f"step {metrics['step']}{total}"
        shown = [
            f"{key} {metrics[key]:.3e}"
            for key in _LOSSES
            if math.isfinite(metrics.get(key, math.nan))
        ]
        if "energy" in metrics:
            shown.insert(0, f"E = {format_with_error(metrics['energy'], metrics['energy_error'])}")
        energy = "  ".join(shown)
        left = self._time_left(metrics, spent)
        if self._on_terminal:
            self._draw(spent, step, f"{energy}  {left}")
        mark, now = int(spent * _LINES_PER_RUN), time.monotonic()
        if mark > self._last_line[0] or now > self._last_line[1] + _LONGEST_SILENCE_SECONDS:
            self._last_line = mark, now
            forms = _DETAILS if "energy" in metrics else {"epoch": "epoch {}"}
            details = "  ".join(
                form.format(metrics[k]) for k, form in forms.items() if k in metrics
            )
            write = self._log.write if self._on_terminal else self._log.say
            write(f"{step}  {energy}  {details}  {left}")

    def close(self) -> None:
        """Leave the bar as it stands, and give the cursor back."""
        self._while_drawing.close()
        self._bar = None

    def _report_events(self, metrics: Metrics) -> None:
        for name in filter(metrics.get, _EVENTS):
            count = self._event_counts[name] = self._event_counts[name] + 1
            if count in (1, 10, 100, 1000):
                times = f" ({count} times so far)" if count > 1 else ""
                self._log.say(f"Step {metrics['step']}{times}: {_EVENTS[name]}.")

    def _time_left(self, metrics: Metrics, spent: float) -> str:
        # The first step is left out of the rate, because it compiles.
        spent_then, seconds_then = self._first = self._first or (spent, metrics["wall_seconds"])
        if (gained := spent - spent_then) <= 0:
            return "-:--:-- left"
        return time_left((1 - spent) * (metrics["wall_seconds"] - seconds_then) / gained)

    def _draw(self, spent: float, before: str, after: str) -> None:
        if self._bar is None:
            self._bar = Progress(
                TextColumn("{task.description}"),
                BarColumn(24),
                TextColumn("{task.fields[after]}"),
                console=Console(file=self._log.screen, force_terminal=True),
                refresh_per_second=4,
            )
            self._bar.add_task(before, total=1, after=after)
            self._while_drawing.enter_context(self._bar)
            # The bar has taken over the streams, to print above itself.
            self._while_drawing.enter_context(self._log.capturing())
        self._bar.update(self._bar.task_ids[0], completed=spent, description=before, after=after)
