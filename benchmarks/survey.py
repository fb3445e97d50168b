"""Runs random small systems with the defaults, and holds each against exact diagonalisation.

An error is a share of the way from the ground state to the mean of the spectrum. Each draw gets a
folder, in which `input.toml` repeats it. The exit status is 1 if a run was wrong in silence.
"""

import argparse
import contextlib
import json
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

import vmc
from benchmarks import survey_systems
from benchmarks.survey_graphs import FEWEST_SITES, MOST_SITES, Draw
from benchmarks.survey_systems import FAMILIES
from vmc.config.reading import read_config, to_toml

TOLERANCE = 1e-3
OUTCOMES = {
    (True, False): "right",
    (True, True): "false alarm",
    (False, True): "wrong with a warning",
    (False, False): "wrong in silence",
}
"""By whether the run is right, and whether it warned."""


class Row(NamedTuple):
    """What became of one draw."""

    name: str
    outcome: str
    error: float
    """That of its worst state or point."""
    stated: float | None
    """The distance that the verdict gave, as the same share."""
    cpu_seconds: float


def energies_of(result: vmc.Result) -> list[float]:
    """Return the energy of each point of a scan, or else of each state."""
    if result.scan:
        return [point["energy"]["mean"] for point in result.scan]
    return [member.energy.mean.real for member in result.members]


def judged(name: str, draw: Draw, result: vmc.Result, cpu_seconds: float) -> Row:
    """Return the row of a finished run. An energy below the exact one is wrong too."""
    pairs = zip(energies_of(result), draw.levels, strict=True)
    error = max(abs(energy - level.energy) / level.span for energy, level in pairs)
    stated = None
    if result.convergence and not result.scan:
        stated = result.convergence["distance"] / draw.levels[0].span
    outcome = OUTCOMES[error <= TOLERANCE, bool(result.warnings)]
    return Row(name, outcome, error, stated, cpu_seconds)


def run(family: str, seed: int, most_sites: int, output: Path, overrides: Sequence[str]) -> Row:
    """Draw a system, solve it anew, and judge the result."""
    folder = output.absolute() / f"{seed}-{family}"
    folder.mkdir(parents=True, exist_ok=True)
    draw = survey_systems.draw(family, seed, most_sites, folder)
    config = read_config(draw.tables | {"output": folder / "run"}, overrides)
    exact = ", ".join(f"{level.energy:.9g}" for level in draw.levels)
    (folder / "input.toml").write_text(f"# Exact: {exact}\n{to_toml(config, given_only=True)}")
    started = time.process_time()
    try:
        with (folder / "printed.txt").open("w") as printed, contextlib.redirect_stdout(printed):
            result = vmc.solve(folder / "input.toml", fresh=True)
    except (vmc.DivergedError, vmc.InputError) as error:
        print(f"{folder.name}: {error}", file=sys.stderr)
        return Row(folder.name, OUTCOMES[False, True], 1.0, None, time.process_time() - started)
    return judged(folder.name, draw, result, time.process_time() - started)


def summary(rows: Sequence[Row]) -> dict[str, Any]:
    """Return the count of each outcome, the median time, and how far off the stated distance is."""
    counts = {name: sum(row.outcome == name for row in rows) for name in OUTCOMES.values()}
    # Below this, the error is that of sampling or rounding, of which the distance says nothing.
    ratios = [row.stated / row.error for row in rows if row.stated and row.error > 1e-6]
    factors = [max(ratio, 1 / ratio) for ratio in ratios]
    return counts | {
        "median CPU seconds": round(statistics.median(row.cpu_seconds for row in rows)),
        "median factor between stated and true distance": (
            round(statistics.median(factors), 1) if factors else None
        ),
    }


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the survey, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=150)
    parser.add_argument("--first-seed", type=int, default=0, help="the next draws count up")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    sizes = range(FEWEST_SITES, MOST_SITES + 1)
    parser.add_argument("--most-sites", type=int, choices=sizes, default=sizes[-1])
    parser.add_argument("--output", type=Path, default=Path("runs/survey"))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--resume", action="store_true", help="keep the draws that are done")
    given = parser.parse_args(arguments)
    vmc.start()

    print("| Draw | Outcome | Error | Stated | CPU seconds |\n|---|---|---|---|---|")
    rows = []
    for seed in range(given.first_seed, given.first_seed + given.draws):
        family = given.families[seed % len(given.families)]
        stored = given.output / f"{seed}-{family}" / "row.json"
        if not (given.resume and stored.exists()):
            row = run(family, seed, given.most_sites, given.output, given.set)
            stored.write_text(json.dumps(row._asdict()))
            # A hundred draws' programs would pass the system's limit on memory mappings.
            jax.clear_caches()
        rows.append(row := Row(**json.loads(stored.read_text())))
        stated = "" if row.stated is None else f"{row.stated:.1e}"
        cells = row.name, row.outcome, f"{row.error:.1e}", stated, f"{row.cpu_seconds:.0f}"
        print(f"| {' | '.join(cells)} |", flush=True)
    for row in rows:
        if row.outcome != "right":
            print(f"{row.outcome.capitalize()}: {given.output / row.name / 'input.toml'}")
    print(json.dumps(summary(rows)))
    return int(any(row.outcome == "wrong in silence" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
