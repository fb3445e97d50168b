"""Two ranks against one, and the cost of logs and checkpoints: part of `make bench`."""

import argparse
import copy
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tomli_w

from benchmarks.harness import ONE_THREAD
from benchmarks.speed.cases import CASES

WARM_UP_STEPS = 2
SOLVE_CASE = {
    "system": CASES["heisenberg"].config["system"],
    "model": {"kind": "rbm", "alpha": 4},
    "sampler": {"n_samples": 8192, "n_burn_in": 2},
    "optimizer": {"block_size": 0},
    "run": {"steps": 8},
}
"""The whole solve in sample space, which is most of this step."""
PHASES = ("sampling", "local_energy", "update")
# Each rank takes one core of those that this process may use.
_PINNED_RUN = """
import os, resource, sys
from vmc.parallel.launcher import detect_launch
launch = detect_launch()
os.sched_setaffinity(0, {{{cores}[(launch.rank if launch else 0) % len({cores})]}})
from vmc.cli.main import main
status = main(["run", sys.argv[1]])
print("\\npeak", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
sys.exit(status)
"""


def pinned_command(config: Path, ranks: int, core: int | None = None) -> list[str]:
    """Return the command that runs a config with each rank on one core, or on a named one."""
    cores = sorted(os.sched_getaffinity(0)) if core is None else [core]
    if len(cores) < min(ranks, 2):
        sys.exit("This benchmark needs 2 cores.")
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    return [*launcher, sys.executable, "-c", _PINNED_RUN.format(cores=cores), str(config)]


def run(config: dict[str, Any], ranks: int) -> tuple[dict[str, np.ndarray], float]:
    """Run a config as a user would. Return its metrics, and the largest peak of a rank in GiB."""
    # Not the temporary folder, which may be in memory.
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        path = Path(folder, "config.toml")
        path.write_text(tomli_w.dumps(config | {"output": "out", "measure": {"n_samples": 1}}))
        command, cores = pinned_command(path, ranks), os.sched_getaffinity(0)
        # Ranks that share a core, to show their memory alone, must not spin while they wait.
        yields = {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1"} if ranks > len(cores) else {}
        text = subprocess.check_output(command, env=os.environ | ONE_THREAD | yields, text=True)
        peak = max(map(int, re.findall(r"^peak (\d+)", text, re.MULTILINE))) / 2**20
        with h5py.File(Path(folder, "out", "metrics.h5")) as file:
            return {name: column[:] for name, column in file.items()}, peak


def whole_step(metrics: dict[str, np.ndarray]) -> float:
    """Return the median time from one step to the next."""
    return statistics.median(np.diff(metrics["wall_seconds"][WARM_UP_STEPS - 1 :]))


def speed_up(config: dict[str, Any]) -> float:
    """Print the time of a step on 1 and 2 ranks, and return the peak of one rank."""
    print("\n| Ranks | Sampling | Local energy | Update | Whole step (s) | Speed-up | Peak GiB |")
    print("|---|" + "---:|" * 6)
    found = {ranks: run(config, ranks) for ranks in (1, 2)}
    for ranks, (metrics, peak) in found.items():
        parts = [statistics.median(metrics[f"{p}_seconds"][WARM_UP_STEPS:]) for p in PHASES]
        cells = " | ".join(f"{seconds:.3f}" for seconds in (*parts, whole_step(metrics)))
        gain = whole_step(found[1][0]) / whole_step(metrics)
        print(f"| {ranks} | {cells} | {gain:.2f} | {peak:.2f} |", flush=True)
    return found[1][1]


def overhead(steps: int) -> None:
    """Print the share of a 10x10 run that is spent between its steps."""
    metrics = run(CASES["heisenberg"].config | {"run": {"steps": steps + 1}}, 1)[0]
    # One run measures both, so the machine's changing speed cancels. The first step compiles.
    inside = metrics["step_seconds"][1:].sum()
    between = metrics["wall_seconds"][-1] - metrics["wall_seconds"][0] - inside
    print("\n| Steps | In steps (s) | Logs and checkpoints (s) | Share |")
    print("|---|" + "---:|" * 3)
    print(f"| {steps} | {inside:.1f} | {between:.2f} | {between / (inside + between):.2%} |")


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speed-up-steps", type=int, default=30)
    parser.add_argument("--overhead-steps", type=int, default=200, help="a checkpoint takes 100")
    options = parser.parse_args()
    with_adam = copy.deepcopy(CASES["heisenberg"].config)
    with_adam["sampler"] |= {"n_samples": 8192}
    with_adam |= {"optimizer": {"kind": "adam"}, "run": {"steps": options.speed_up_steps}}
    speed_up(with_adam)
    peak = speed_up(SOLVE_CASE)
    of_four = run(SOLVE_CASE | {"run": {"steps": 2}}, 4)[1]
    print(f"\nA rank of 4 peaks at {of_four:.2f} GiB: {of_four / peak:.2f} of one rank's memory.")
    overhead(options.overhead_steps)


if __name__ == "__main__":
    main()
