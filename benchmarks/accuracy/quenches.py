"""Evolutions against the exact states: a part of `make accuracy`. It runs under mpirun."""

import argparse
import sys
import tempfile
import time
from typing import Any

import numpy as np

import vmc
from benchmarks.ising_quenches import QUENCHES, TIMES, TOLERANCE, Quench

_LARGEST_MEDIAN_FACTOR = 10


class States(vmc.Callback):
    """Keeps the state at each time after 0 at which the run measures."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []

    def after_step(self, run: vmc.Run, metrics: dict[str, Any]) -> None:
        if np.isclose(metrics.get("time", np.nan), TIMES, rtol=0, atol=1e-9).any():
            self.arrays.append(run.state().to_array())


def angle(one: np.ndarray, other: np.ndarray) -> float:
    """Return that between two normalised states."""
    return np.arcsin(min(np.linalg.norm(one - np.vdot(other, one) * other), 1))


def row(quench: Quench, settings: list[str]) -> tuple[str, bool]:
    """Return the cells of one run, and whether it meets its targets."""
    started, states = time.monotonic(), States()
    with tempfile.TemporaryDirectory() as folder:
        config = quench.config | {"output": folder}
        found = vmc.solve(config, overrides=settings, callbacks=[states]).evolution
    seconds = time.monotonic() - started
    exact_states, exact_values = zip(*quench.exact(), strict=True)
    means = found["observables"][f"magnetization_{quench.axis}"]["mean"]
    deviation = np.abs(np.subtract(means, exact_values)).max()
    angles = [angle(*pair) for pair in zip(states.arrays, exact_states[1:], strict=True)]
    factors = np.divide(found["error_bound"][1:], angles)
    cells = (
        f"{deviation:.1e} | {angles[-1]:.1e} | {found['error_bound'][-1]:.1e} | "
        f"{factors.min():.2f} | {np.median(factors):.2f} | {seconds:.0f}"
    )
    is_close = factors.min() >= 1 and np.median(factors) <= _LARGEST_MEDIAN_FACTOR
    return cells, is_close and deviation <= TOLERANCE


def main() -> int:
    """Print a Markdown table, and fail if a run is off, or its bound is false or too wide."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("quenches", nargs="*", help=f"of {', '.join(QUENCHES)}; all if left out")
    parser.add_argument("--set", action="append", default=[], help="as for a run")
    options, ranks = parser.parse_args(), vmc.start()
    rows = {name: row(QUENCHES[name], options.set) for name in options.quenches or QUENCHES}
    if ranks.rank == 0:
        print("| Quench | Deviation | Last angle | Its bound | Least factor | Median | Seconds |")
        print("|---|" + "---:|" * 6)
        for name, (cells, _) in rows.items():
            print(f"| {name} | {cells} |")
    return not all(is_met for _, is_met in rows.values())


if __name__ == "__main__":
    sys.exit(main())
