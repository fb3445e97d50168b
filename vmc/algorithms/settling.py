"""Whether an energy is so close to converged that more steps would not pay."""

from typing import NamedTuple

import numpy as np

from vmc.algorithms.history import History
from vmc.measure.convergence import ErrorModel

CONVERGED = "converged"
"""The name of the rule."""
# Of the tolerance. The error bar of a usual final measurement would hide anything less.
_LOWEST_GOAL = 1e-3
# A slow fall may go on for as long again as the run has taken.
_FALLS_LEFT = 4
# A start may lie close to a higher level, and needs some time to show that it leaves it.
_FEWEST_WINDOWS = 4


class Goal(NamedTuple):
    """The share of the tolerance that is enough. Early steps are cheap, so it starts lower."""

    share: float
    from_step: int
    window: int = 20

    def at(self, step: int) -> float:
        """Return the share after so many steps."""
        return max(self.share * min(step / self.from_step, 1) ** 2, min(_LOWEST_GOAL, self.share))


def has_settled(history: History, since: int, goal: Goal, error_model: ErrorModel) -> bool:
    """Return whether each energy is within its goal, by its variance and by its last fall.

    Args:
        since: Only the steps after so many count, in whole windows.
    """
    n_windows, rest = divmod(history.n_steps - since, goal.window)
    if rest or n_windows < _FEWEST_WINDOWS:
        return False
    gap = goal.window * max(n_windows // _FALLS_LEFT, 1)
    before, last = (history.of_members("energy", goal.window, skipped) for skipped in (gap, 0))
    noise = np.hypot(before.std(axis=0), last.std(axis=0)) / np.sqrt(goal.window)
    energies, variances = last.mean(axis=0), history.of_members("energy_variance", goal.window)
    falls, share = before.mean(axis=0) - energies - 2 * noise, goal.at(history.n_steps)
    return all(
        max(error_model.distance(energy, variance), _FALLS_LEFT * fall)
        <= share * error_model.tolerance(energy)
        for energy, variance, fall in zip(energies, variances.mean(axis=0), falls, strict=True)
    )
