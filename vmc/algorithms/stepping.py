"""How long the steps of an evolution are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from vmc.algorithms.velocities import Rates

# In units of 1 / energy_scale: the first step, and the shortest.
_FIRST_STEP, _SHORTEST_STEP = 1e-3, 1e-7
# A state at rest has no way to judge a step by, so it counts as moving at this share of the scale.
_LEAST_SPEED = 0.02
# Stepping may err by this share of what the model cannot follow anyway, up to a tolerance of 0.01.
_SHARE_OF_THE_MISFIT, _LOOSEST = 0.1, 0.01
_SAFETY, _MOST_GROWTH, _MOST_SHRINKING = 0.9, 1.5, 0.2
# A step is taken again if it should have been shorter by more than this.
_LEAST_GROWTH, _MOST_REJECTIONS = 0.5, 4
# Of the way of a step. A defect that is larger, and far beyond the fit's own, is from its length.
_SUSPECT_DEFECT = 0.5


@dataclass(frozen=True)
class Stepping:
    """The rule, with the times that steps must land on."""

    energy_scale: float
    tolerance: float
    """The error of a step, as a share of the angle by which it turns psi."""
    fixed_step: float | None = None
    every: float | None = None
    """Steps land on the multiples of this time."""
    end: float = math.inf

    @staticmethod
    def usual_tolerance(holds_any_state: bool) -> float:
        """Return a tolerance below what a model that cannot hold every state loses anyway."""
        return 5e-4 if holds_any_state else 2e-3

    def growth(self, step: float, rates: Rates, defect_rate: float) -> float:
        """Return the factor on the length of a step with these figures.

        At the frequency w, the velocity turns by w dt, and Heun's step errs by (w dt)^2 / 6 of its
        way. The defect bounds that error too, but also holds what no shorter step would mend.
        """
        speed = rates.speed + _LEAST_SPEED * self.energy_scale
        misfit, defect = float(rates.misfit / speed), float(defect_rate / speed)
        error = min(float(rates.change / speed) ** 2 / 6, defect)
        # Too few samples leave such a defect at any length, and must not bring the run to a halt.
        is_suspect = defect > max(_SUSPECT_DEFECT, 10 * misfit) and step > 2 * self.first_step
        if is_suspect or not math.isfinite(defect + misfit + error):
            return _MOST_SHRINKING
        tolerance = max(self.tolerance, min(_SHARE_OF_THE_MISFIT * misfit, _LOOSEST))
        factor = _SAFETY * math.sqrt(tolerance / (error or 1e-300))
        return min(max(factor, _MOST_SHRINKING), _MOST_GROWTH)

    def rejects(self, step: float, growth: float, n_rejected: int) -> bool:
        """Return whether to try again. Noise, which no shorter step cures, must not stall a run."""
        can_shrink = step * self.energy_scale > _SHORTEST_STEP and not self.fixed_step
        return can_shrink and growth < _LEAST_GROWTH and n_rejected < _MOST_REJECTIONS

    @property
    def first_step(self) -> float:
        """The first step is short, since steps can grow faster than they are taken again."""
        return _FIRST_STEP / self.energy_scale

    def landing(self, now: float, wanted: float, kinks: Sequence[float]) -> tuple[float, float]:
        """Return a step and its end, such that whole steps reach the next stop."""
        stop = self.next_stop(now, kinks)
        wanted = self.fixed_step or max(wanted, _SHORTEST_STEP / self.energy_scale)
        if stop == math.inf:
            return wanted, now + wanted
        n_steps = math.ceil((stop - now) / wanted - 1e-6)
        if n_steps <= 1:
            return stop - now, stop
        step = (stop - now) / n_steps
        return step, now + step

    def next_stop(self, now: float, kinks: Sequence[float] = ()) -> float:
        """Return the first time after `now` that a step must not pass."""
        stops = [self.end, *kinks]
        if self.every:
            count = math.floor(now / self.every + 1e-9) + 1
            stops.append(float(f"{count * self.every:.12g}"))
        return min((stop for stop in stops if stop > now * (1 + 1e-12)), default=math.inf)
