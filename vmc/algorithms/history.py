"""The figures and the events of a run's steps, from which its trend is judged."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vmc.io import files
from vmc.io.history import read_history
from vmc.io.text import Json
from vmc.measure.convergence import Trend, trend_of
from vmc.parallel.world import World
from vmc.stats import Metrics

UPSETS = "temperature", "undone"
"""After a step that was heated or undone, no earlier one compares."""
_OF_A_LOSS = "{}", "{}_error", "{}_variance", "member_{}", "member_{}_variance"
_KEPT = (
    *(form.format(loss) for loss in ("energy", "cost", "loss") for form in _OF_A_LOSS),
    *("temperature", "acceptance", "n_images"),
)


def is_upset(metrics: Metrics) -> bool:
    """Return whether a step has one of the `UPSETS`."""
    return any(metrics.get(name, 0) > 0 for name in UPSETS)


class History:
    """Some columns of metrics.h5. A step that lacked one has NaN there."""

    def __init__(self, columns: Mapping[str, Json] | None = None) -> None:
        self._columns = {name: [*rows] for name, rows in (columns or {}).items() if name in _KEPT}
        self.n_steps = max(map(len, self._columns.values()), default=0)
        upsets = (np.greater((columns or {}).get(name, []), 0) for name in UPSETS)
        self.last_upset = max(1 + np.flatnonzero(each).max(initial=-1) for each in upsets)
        """The steps that had been taken then."""

    @classmethod
    def stored(cls, folder: Path, step: int, ranks: World) -> "History":
        """Return what can be read of a run's history, up to a step. All ranks must call it."""

        def read() -> dict[str, Json]:
            columns = read_history(folder / files.METRICS, step) if step else {}
            return {name: columns[name].tolist() for name in (*_KEPT, *UPSETS) if name in columns}

        return cls(ranks.from_root(read))

    def add(self, metrics: Metrics) -> None:
        """Add a step."""
        for name in {*self._columns, *(name for name in _KEPT if name in metrics)}:
            value = np.asarray(metrics.get(name, math.nan), float).tolist()
            self._columns.setdefault(name, []).append(value)
            if (n_missing := self.n_steps + 1 - len(self._columns[name])) > 0:
                self._columns[name][:0] = [np.multiply(value, math.nan).tolist()] * n_missing
        self.n_steps += 1

    def last(self, name: str, n_steps: int, skipped: int = 0) -> np.ndarray:
        """Return a column's values in so many steps, before the very last that are `skipped`."""
        end = self.n_steps - skipped
        start = max(end - n_steps, 0)
        column = self._columns.get(name)
        return np.full(end - start, math.nan) if column is None else np.array(column[start:end])

    def of_members(self, name: str, n_steps: int, skipped: int = 0) -> np.ndarray:
        """Return the `last` values of a loss or its variance, [steps, members]."""
        if f"member_{name}" in self._columns:
            return self.last(f"member_{name}", n_steps, skipped)
        return self.last(name, n_steps, skipped)[:, None]

    def trend(self, loss: str, member: int, is_excited: bool) -> Trend | None:
        """Return the trend of one member's loss, over the steps that compare with the last."""
        if loss not in self._columns:
            return None
        # A higher state rises as the penalty takes hold, which is no collapse.
        n = self.n_steps - self.n_steps // 2 * is_excited
        losses, variances = (self.of_members(k, n)[:, member] for k in (loss, f"{loss}_variance"))
        # A heated step does not lower the energy, and each rise of the symmetry does so at once.
        n_images = np.nan_to_num(self.last("n_images", n))
        is_heated = self.last("temperature", n) > 0
        counts = np.isfinite(losses) & ~is_heated & (n_images == n_images[-1])
        return trend_of(losses[counts], self.last(f"{loss}_error", n)[counts], variances[counts])
