"""The lowest level that a run has reached, and whether it has since been thrown off."""

import math
from typing import NamedTuple

import numpy as np

WINDOW = 10
# Rises below this share of a local excitation are not worth undoing.
_NEGLIGIBLE = 1e-5
# A state that shrinks onto few configurations may show no rise: its chains then miss the others.
# But it keeps only these shares of its acceptance, with nothing gained: in doubt, and collapsed.
_DOUBTFUL, _COLLAPSED = 0.8, 0.5
# Below this acceptance, a fall by half may well be worth less energy than a window resolves.
_LEAST_TELLING_ACCEPTANCE = 0.02


class Window(NamedTuple):
    """The energies of some batches with their errors, and the last one's acceptance."""

    energies: np.ndarray
    errors: np.ndarray
    acceptance: float

    @property
    def ceiling(self) -> float:
        """An energy that the state is surely below. One wild batch raises it, as it should."""
        # The last batch alone may have seen that the state was thrown off.
        return float(max(np.mean(self.energies + 4 * self.errors), self.energies[-1]))

    @property
    def floor(self) -> float:
        """An energy that the state is surely above. One wild batch does not move it."""
        noise = np.median(self.errors) / math.sqrt(len(self.errors))
        return float(np.median(self.energies) - 4 * noise)


class Record(NamedTuple):
    """The best that a run has done."""

    lowest: float = math.inf
    """The lowest `ceiling`."""
    acceptance: float = 0.0
    """The acceptance of the last window whose energy was clearly below all before."""
    floor: float = math.inf
    """The floor of that window."""

    def moving_on(self, window: Window) -> "Record":
        """Return the record with this window's acceptance, if its energy is clearly lower."""
        is_lower = np.median(window.energies) < self.floor
        return self._replace(acceptance=window.acceptance, floor=window.floor) if is_lower else self

    def is_lost(self, window: Window, energy_scale: float, allowed: float) -> bool:
        """Return whether the energy is over the `allowed` rise, or the chains have half frozen."""
        highest = self.lowest + allowed + _NEGLIGIBLE * energy_scale
        return not window.floor <= highest or self._mobility(window) < _COLLAPSED

    def is_doubtful(self, window: Window) -> bool:
        """Return whether the window's energy may be that of a state which has begun to collapse."""
        return self._mobility(window) < _DOUBTFUL

    def _mobility(self, window: Window) -> float:
        is_telling = self.acceptance >= _LEAST_TELLING_ACCEPTANCE
        return window.acceptance / self.acceptance if is_telling else 1.0
