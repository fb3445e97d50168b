"""The CPU seconds from a launch to its first step, on one core and with empty caches.

The first step of any kind may be one of a search, or of pre-training. The time to the first step of
the run itself is given without the steps of its searches, which take a share of the budget.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import tomli_w

from benchmarks.references import on_lattice

DRIVERS = Path(__file__).parents[2] / "drivers"
# So few samples, steps and minutes that the time goes into starting, and not into a core's work.
CASES = {
    "j1j2_6x6": (DRIVERS / "j1j2_6x6.toml", ["run.max_minutes=5"]),
    "water_forces": (DRIVERS / "water_forces.toml", ["model.pretrain_steps=5"]),
    "resnet": ("resnet.toml", ["sampler.n_burn_in=0"]),
}
_RESNET = {
    "system": on_lattice("heisenberg", "square", [10, 10], j=[1, 0.5]),
    "model": {"kind": "resnet", "width": 32, "depth": 8},
    "sampler": {"n_samples": 16},
}


def seconds_to_steps(name: str, folder: Path) -> tuple[float, float]:
    """Return the seconds to the first step of any kind, and to that of the run."""
    (folder / "resnet.toml").write_text(tomli_w.dumps(_RESNET))
    config, overrides = CASES[name]
    command = [sys.executable, "-u", "-m", "vmc.run", str(config)]
    command += [f"--set={each}" for each in (*overrides, f'output="{folder}/out"')]
    caches = dict.fromkeys(("XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(folder))
    environment, first, searching = os.environ | caches | {"OMP_NUM_THREADS": "1"}, None, 0.0
    with psutil.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as job:
        for line in job.stdout:
            seconds = sum(job.cpu_times()[:2])
            if first is None and re.match(r"Search, after|Pre-training, step|step ", line):
                first = seconds
            if found := re.search(r"in a search of (\d+) s", line):
                searching += float(found[1])
            if first is not None and line.startswith("step "):
                job.kill()
                return first, seconds - searching
    raise RuntimeError(f"{name} ended without a step.")


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; all if left out")
    print("| Case | To any step (s) | To the run's own (s) |\n|---|---:|---:|")
    for name in parser.parse_args().cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            first, own = seconds_to_steps(name, Path(folder))
        print(f"| `{name}` | {first:.0f} | {own:.0f} |", flush=True)


if __name__ == "__main__":
    main()
