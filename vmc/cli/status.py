"""Say what each run is doing: whether it runs, how far it has come, and how it has ended."""

import argparse
import collections
import math
from pathlib import Path
from typing import TYPE_CHECKING

from vmc.parallel.world import world

if TYPE_CHECKING:
    from vmc.cli.runs import StoredRun


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN_DIR")


def execute(options: argparse.Namespace) -> int:
    """Run the command and return its exit code."""
    world().from_root(lambda: _print(options.runs))
    return 0


def _print(folders: list[Path]) -> None:
    from vmc.cli.runs import points_of, printable, read_runs

    for run in read_runs(folders):
        if (scan := run.config.get("scan")) is None:
            print(*map(printable, _lines(run)), sep="\n")
            continue
        points = points_of(run)
        n_points = math.prod(map(len, scan.get("grid", {"": scan.get("values")}).values()))
        counts = collections.Counter(point.status for point in points)
        counts["waiting"] = n_points - len(points)
        states = ", ".join(f"{count} {state}" for state, count in (+counts).items())
        if n_doubtful := sum(not point.verdict.is_sound for point in points if point.result):
            states += f"; {n_doubtful} with warnings"
        print(printable(f"{run.name}: a scan of {n_points} points: {states}"))
        for point in points:
            if point.status != "finished" or not point.verdict.is_sound:
                print(*(f"  {printable(line)}" for line in _lines(point)), sep="\n")


def _lines(run: "StoredRun") -> list[str]:
    from vmc.job.output.announcement import number

    head = f"{run.name}: {run.status}"
    if not run.result or run.status == "running":
        step = len(run.history.get("step", ()))
        return [f"{head}, at step {step}. Its last line: {run.last_line}"]
    converged, warnings = run.verdict.converged, run.verdict.warnings
    facts = [
        f"E = {number(**run.result['energy'])} after {run.result['steps']} steps",
        *([] if run.time is None else [f"at t = {run.time:g}"]),
        *([] if converged is None else ["converged" if converged else "not converged"]),
        f"{len(warnings) or 'no'} warning{'s' * (len(warnings) > 1)}",
    ]
    return [", ".join([head, *facts]), *(f"  {warning}" for warning in warnings)]
