"""Keeps one job to `run.max_minutes`."""

import math
import time

from vmc.algorithms.base import TrainState
from vmc.config.measure_table import Measure
from vmc.job.conclusion import rehearsed
from vmc.job.output.supervision import Supervisor
from vmc.job.plan.assembly import Plan
from vmc.measure.pace import Pace, Rehearsal
from vmc.policy.timetable import Timetable


class RunClock:
    """Shares out a run's minutes. All ranks must make the same calls, and get the same answers.

    Args:
        asked: The `[measure]` that the user gave. A size that it sets may go beyond the minutes.
    """

    def __init__(self, supervisor: Supervisor, minutes: float | None, asked: Measure) -> None:
        self._supervisor, self._minutes, self._zero = supervisor, minutes, supervisor.launched
        self._is_sized = bool(asked.n_samples or asked.target_error or asked.lanczos_samples)
        self._rehearsal: Rehearsal | None = None
        self._has_warned = False

    def seconds(self) -> float:
        """Return the seconds of the run so far, over all its jobs."""
        return self._supervisor.ranks.largest(time.monotonic() - self._zero)[0]

    def seconds_left(self) -> float:
        """Return the seconds that the run still has."""
        return 60 * (self._minutes or math.inf) - self.seconds()

    def warn_if_late(self, timetable: Timetable) -> None:
        """Say, once, that the minutes are too few for a step."""
        if not self._has_warned and (warning := timetable.overrun(self._minutes)):
            self._has_warned = True
            self._supervisor.say(f"Warning: {warning}")

    def started(self, plan: Plan, state: TrainState) -> Plan:
        """Return a new run's plan with its timetable, just before the first step."""
        self._rehearse(plan, state)
        timetable = Timetable(plan.context.journal.seconds_spent())
        if (found := self._rehearsal) is not None:
            timetable = Timetable(timetable.preparation, found.least_seconds, found.wanted_seconds)
        self._zero = time.monotonic() - timetable.preparation
        self.warn_if_late(timetable)
        return plan.on_timetable(timetable)

    def resumed(self, plan: Plan, state: TrainState, is_only_measured: bool) -> None:
        """Go on from a checkpoint's time. A job that only measures has the minutes to itself."""
        if is_only_measured or plan.timetable.least_measuring:
            self._rehearse(plan, state)
        if not is_only_measured:
            self._zero = time.monotonic() - plan.timetable.preparation - state.seconds

    def _rehearse(self, plan: Plan, state: TrainState) -> None:
        if self._minutes is not None:
            self._supervisor.say("Compiling the measurement, to see how long it takes.")
            self._rehearsal = rehearsed(plan, state, lambda: self.seconds_left() > self.seconds())

    def spare_batches(self) -> float:
        """Return how many batches of local energies take a fifth of the time that is left."""
        if self._rehearsal is None:
            return math.inf
        return self.seconds_left() / 5 / self._rehearsal.costs[0][1].drawing

    def pace(self) -> Pace:
        """Return the pace of a measurement which begins now."""
        if self._rehearsal is None:
            return Pace()
        return self._rehearsal.within(math.inf if self._is_sized else self.seconds_left())

    def say_any_overrun(self) -> None:
        """Say by how much a measurement that the user has sized went beyond the minutes."""
        if self._is_sized and (late := -self.seconds_left()) >= 1:
            self._supervisor.say(
                f"The measurement that [measure] asks for went {late:.0f} s beyond run.max_minutes."
            )
