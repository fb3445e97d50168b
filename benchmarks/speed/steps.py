"""Steps and whole jobs beside NetKet's best settings: the first part of `make bench`."""

import argparse
import functools
import math
import platform
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import on_one_core
from benchmarks.speed import race
from benchmarks.speed.cases import CASES
from benchmarks.speed.worker import ADAPTED, NETKET_DRIVERS, PHASES

FIRST_CHUNK_SIZE = 512

measure = functools.partial(on_one_core, "benchmarks.speed.worker")


def best_chunk_size(seconds: Callable[[int], float], start: int) -> int:
    """Return the fastest of no chunks (0), and of the sizes that doubling and halving lead to."""
    best = start or FIRST_CHUNK_SIZE
    # Two sizes on each side must be slower, since one can be so by chance.
    while True:
        near = [best, best // 4, best // 2, 2 * best, 4 * best]
        if (fastest := min(filter(None, near), key=seconds)) == best:
            return min(best, 0, key=seconds)
        best = fastest


def netket_settings(case: str) -> dict[str, dict[str, Any]]:
    """Find the best chunk size for a driver and the best driver for that, until both stand."""
    rows: dict[tuple[str, int], dict[str, Any] | None] = {}

    def seconds(driver: str, chunk_size: int) -> float:
        if (driver, chunk_size) not in rows:
            rows[driver, chunk_size] = measure(case, "netket", driver, str(chunk_size))
        return row["step"] if (row := rows[driver, chunk_size]) else math.inf

    driver, size, searched = NETKET_DRIVERS[0], FIRST_CHUNK_SIZE, set()
    while driver not in searched:
        searched.add(driver)
        size = best_chunk_size(functools.partial(seconds, driver), size)
        driver = min(NETKET_DRIVERS, key=functools.partial(seconds, chunk_size=size))
    return {f"NetKet, {d}, chunks of {c or 'any size'}": row for (d, c), row in rows.items() if row}


def steps(case: str, setting: list[str] | None) -> Iterator[tuple[str, float, float]]:
    """Print the phases of each contender, and yield a title, NetKet's seconds and ours."""
    if setting:
        theirs = {f"NetKet, {setting}": measure(case, "netket", *setting) or sys.exit(1)}
    else:
        theirs = netket_settings(case)
    ours = {name: measure(case, "vmc", name) or sys.exit(1) for name in CASES[case].variants}
    if case == "heisenberg":
        ours["NetKet's VMC with vmc.netket"] = measure(case, "netket", ADAPTED) or sys.exit(1)
    for name, row in (theirs | ours).items():
        seconds = ", ".join(f"{phase} {row[phase]:.3f}" for phase in PHASES)
        print(
            f"  {case}, {name}: {seconds}; {row['peak']:.0f} MiB; E = {row['energy']:.1f}",
            flush=True,
        )
    best = min(row["step"] for row in theirs.values())
    for name, row in ours.items():
        yield f"Step, {CASES[case].title}: {name}", best, row["step"]


def processor() -> str:
    """Return its name. The ratios differ by more than a third between processors."""
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return names[0] if names else platform.machine()


RACES = {"accuracy": race.to_accuracy, "launch": race.to_first_step}
PARTS = [*CASES, *RACES]


def main() -> None:
    """Print the details as they come, and then one Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all if left out")
    parser.add_argument(
        "--netket", nargs=2, metavar=("DRIVER", "CHUNK"), help="skips the search for its best"
    )
    options = parser.parse_args()
    rows: list[tuple[str, float, float]] = []
    for part in options.parts or PARTS:
        rows += RACES[part]() if part in RACES else steps(part, options.netket)
    print(f"\nOn one core of {processor()}:")
    print("\n| Case | NetKet (s) | vmc (s) | Ratio |\n|---|" + "---:|" * 3)
    for title, theirs, ours in rows:
        print(f"| {title} | {theirs:.3g} | {ours:.3g} | {theirs / ours:.1f} |")


if __name__ == "__main__":
    main()
