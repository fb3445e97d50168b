"""From the launch to the result for a small ring, beside `import netket`: a part of `make bench`.

An earlier run with another coupling has filled the cache of compiled code. Both have one core.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomli_w

from benchmarks.harness import ONE_THREAD
from benchmarks.references import ising_ring, on_lattice

N_SITES, EARLIER_FIELD, FIELDS = 14, 1.3, (0.7, 1.0, 1.6)


def seconds_of(folder: Path, *arguments: str) -> float:
    """Return how long Python takes with these arguments."""
    started, core = time.monotonic(), {min(os.sched_getaffinity(0))}
    subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | ONE_THREAD | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")},
        preexec_fn=lambda: os.sched_setaffinity(0, core),
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return time.monotonic() - started


def solved(folder: Path, h: float) -> tuple[float, float]:
    """Return the seconds of a run with only `[system]`, and its relative deviation."""
    config = {"system": on_lattice("ising", "chain", [N_SITES], h=h)}
    (folder / f"{h}.toml").write_text(tomli_w.dumps(config))
    seconds = seconds_of(folder, "-m", "vmc.run", f"{h}.toml")
    result = json.loads((folder / "runs" / str(h) / "result.json").read_text())
    return seconds, 1 - result["energy"]["mean"] / ising_ring(N_SITES, h)


def main(folder: Path) -> None:
    """Print a Markdown table."""
    importing = statistics.median(seconds_of(folder, "-c", "import netket") for _ in range(3))
    print(f"import netket: {importing:.1f} s. The first run has an empty cache.")
    print("| h | Deviation | Seconds | Over the import |\n|---:|---:|---:|---:|")
    for h in (EARLIER_FIELD, *FIELDS):
        seconds, deviation = solved(folder, h)
        print(f"| {h} | {deviation:.0e} | {seconds:.1f} | {seconds / importing:.1f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
