"""How a run shares `run.max_minutes` among its phases."""

import math
from typing import NamedTuple

# Of what the preparation leaves.
_MOST_SHARE_OF_MEASURING = 0.25
# A pass rarely goes exactly at the pace of its rehearsal.
_MARGIN = 1.25


class Timetable(NamedTuple):
    """What a run has found out about its time before its first step. Checkpoints keep it."""

    preparation: float = 0.0
    """The seconds from the launch to the first step: planning, searches and compiling."""
    least_measuring: float = 0.0
    """The seconds of the shortest measurement, or 0 unless the run has rehearsed it."""
    wanted_measuring: float = 0.0
    """The seconds of the whole measurement."""

    def measuring(self, minutes: float) -> float:
        """Return the seconds that are set aside for it."""
        most = _MOST_SHARE_OF_MEASURING * (60 * minutes - self.preparation)
        return max(self.least_measuring, min(_MARGIN * self.wanted_measuring, most))

    def training(self, minutes: float | None) -> float | None:
        """Return the seconds of the steps. They are above 0, so that there is always one step."""
        if minutes is None:
            return None
        return max(60 * minutes - self.preparation - self.measuring(minutes), math.ulp(1.0))

    def overrun(self, minutes: float | None) -> str | None:
        """Return the warning that no time is left for steps, if so."""
        if minutes is None or 60 * minutes > self.preparation + self.least_measuring:
            return None
        return (
            f"run.max_minutes is too short: starting and compiling took {self.preparation:.0f} s. "
            "So the run has one step and a short measurement. Raise it, and run again."
        )
