"""Two ranks against one, and the cost of logs and checkpoints: part of `make bench`."""

import argparse
import copy
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tomli_w

from benchmarks.cases import CASES
from benchmarks.speed import ONE_THREAD

WARM_UP_STEPS = 2
PHASES = ("sampling", "local_energy", "update")
# Each rank takes one core of those that this process may use.
_PINNED_RUN = """
import os, sys
from vmc.parallel.launcher import detect_launch
launch = detect_launch()
os.sched_setaffinity(0, {{{cores}[launch.rank if launch else 0]}})
from vmc.cli.main import main
sys.exit(main(["run", sys.argv[1]]))
"""


def run(config: dict[str, Any], ranks: int) -> dict[str, np.ndarray]:
    """Run a config as a user would, with default logs and checkpoints, and return its metrics."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < ranks:
        sys.exit(f"This benchmark needs {ranks} cores.")
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    # Not the temporary folder, which may be in memory.
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        path = Path(folder, "config.toml")
        path.write_text(tomli_w.dumps(config | {"output": "out", "measure": {"n_samples": 1}}))
        command = [*launcher, sys.executable, "-c", _PINNED_RUN.format(cores=cores), str(path)]
        subprocess.run(command, env=os.environ | ONE_THREAD, stdout=subprocess.DEVNULL, check=True)
        with h5py.File(Path(folder, "out", "metrics.h5")) as file:
            return {name: column[:] for name, column in file.items()}


def speed_up(steps: int) -> None:
    """Print the time of a step on 1 and 2 ranks, where sampling and local energies dominate."""
    config = copy.deepcopy(CASES["heisenberg"].config)
    config["sampler"] |= {"n_samples": 8192}
    config |= {"optimizer": {"kind": "adam"}, "run": {"steps": steps + WARM_UP_STEPS}}
    print("\n| Ranks | Sampling | Local energy | Update | Whole step (s) | Speed-up |")
    print("|---|" + "---:|" * 5)
    whole = {}
    for ranks in (1, 2):
        metrics = run(config, ranks)
        whole[ranks] = statistics.median(np.diff(metrics["wall_seconds"][WARM_UP_STEPS - 1 :]))
        parts = [statistics.median(metrics[f"{p}_seconds"][WARM_UP_STEPS:]) for p in PHASES]
        cells = " | ".join(f"{seconds:.3f}" for seconds in (*parts, whole[ranks]))
        print(f"| {ranks} | {cells} | {whole[1] / whole[ranks]:.2f} |", flush=True)


def overhead(steps: int) -> None:
    """Print the share of a 10x10 run that is spent between its steps."""
    metrics = run(CASES["heisenberg"].config | {"run": {"steps": steps + 1}}, 1)
    # One run measures both, so the machine's changing speed cancels. The first step compiles.
    inside = metrics["step_seconds"][1:].sum()
    between = metrics["wall_seconds"][-1] - metrics["wall_seconds"][0] - inside
    print("\n| Steps | In steps (s) | Logs and checkpoints (s) | Share |")
    print("|---|" + "---:|" * 3)
    print(f"| {steps} | {inside:.1f} | {between:.2f} | {between / (inside + between):.2%} |")


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speed-up-steps", type=int, default=30)
    parser.add_argument("--overhead-steps", type=int, default=200, help="a checkpoint takes 100")
    options = parser.parse_args()
    speed_up(options.speed_up_steps)
    overhead(options.overhead_steps)


if __name__ == "__main__":
    main()
