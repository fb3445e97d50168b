"""The time of a step beside NetKet's best settings, on one core each: `make bench`."""

import argparse
import json
import os
import subprocess
import sys
from typing import Any

from benchmarks.cases import CASES
from benchmarks.worker import ADAPTED, NETKET_DRIVERS, PHASES

NETKET_CHUNK_SIZES = (512, 2048)
LONGEST_SECONDS = 360
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC"), "1")


def measure(*arguments: str) -> dict[str, Any] | None:
    """Run one contender, pinned to one core. Return None if it fails, as for lack of memory."""
    core = {min(os.sched_getaffinity(0))}
    try:
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks.worker", *arguments],
            env=os.environ | ONE_THREAD,
            preexec_fn=lambda: os.sched_setaffinity(0, core),
            capture_output=True,
            text=True,
            timeout=LONGEST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        print(f"  {' '.join(arguments)} took over {LONGEST_SECONDS} s", file=sys.stderr)
        return None
    if done.returncode:
        print(f"  {' '.join(arguments)} failed: {done.stderr[-300:]}", file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def netket_settings(case: str) -> dict[str, dict[str, Any]]:
    """Find the best chunk size for NetKet's first driver, then try the others with it."""
    found = {}
    for driver in NETKET_DRIVERS:
        best = min(found, key=lambda setting: found[setting]["step"], default=None)
        sizes = (0, *NETKET_CHUNK_SIZES) if best is None else (best[1],)
        if driver.startswith("VMC_SR"):
            # It takes only chunks that divide the samples.
            sizes = (min(sizes[0], NETKET_CHUNK_SIZES[0]),)
        for chunk_size in sizes:
            if row := measure(case, "netket", driver, str(chunk_size)):
                found[driver, chunk_size] = row
    return {f"NetKet, {d}, chunks of {c or 'any size'}": row for (d, c), row in found.items()}


def main() -> None:
    """Print one Markdown table for each case."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; all if left out")
    for case in parser.parse_args().cases or CASES:
        rows = netket_settings(case)
        best = min(row["step"] for row in rows.values())
        for variant in CASES[case].variants:
            rows[f"vmc, {variant}"] = measure(case, "vmc", variant) or sys.exit(1)
        if case == "heisenberg":
            rows["NetKet's VMC with vmc.netket"] = measure(case, "netket", ADAPTED) or sys.exit(1)
        print(f"\n| {case} | Sampling | Local energy | Update | Step (s) | Ratio | MiB | Energy |")
        print("|---|" + "---:|" * 7)
        for name, row in rows.items():
            seconds = " | ".join(f"{row[phase]:.3f}" for phase in PHASES)
            rest = f"{best / row['step']:.1f} | {row['peak']:.0f} | {row['energy']:.1f}"
            print(f"| {name} | {seconds} | {rest} |", flush=True)


if __name__ == "__main__":
    main()
