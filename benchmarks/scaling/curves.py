"""Strong and weak scaling of a config on the ranks that it is given: `make scaling`."""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from vmc.io.history import read_history

_CONFIG = Path(__file__).parents[2] / "drivers" / "heisenberg_10x10.toml"
_WARM_UP_STEPS = 2


def step_seconds(options: argparse.Namespace, ranks: int, n_samples: int) -> float:
    """Run the config as a user would, and return the median time from one step to the next."""
    settings = {
        "sampler.n_samples": n_samples,
        "sampler.n_chains": n_samples // options.chain_length,
        "sampler.n_burn_in": 1,
        "run.steps": _WARM_UP_STEPS + options.steps,
        "measure.n_samples": 1,
    }
    # Rank 0 writes here, and may be on another host.
    with tempfile.TemporaryDirectory(dir=".", prefix=".scaling-") as folder:
        launcher = shlex.split(options.launcher.replace("{n}", str(ranks)))
        flags = [f"--set={key}={value}" for key, value in (settings | {"output": folder}).items()]
        command = [*launcher, sys.executable, "-m", "vmc.run", str(options.config), *flags]
        env = os.environ | {
            "OMP_NUM_THREADS": str(options.threads),
            "PJRT_NPROC": str(options.threads),
        }
        if subprocess.run(command, env=env, stdout=subprocess.DEVNULL).returncode:
            sys.exit(f"This job failed: {shlex.join(command)}")
        seconds = read_history(Path(folder, "metrics.h5"))["wall_seconds"]
    return statistics.median(np.diff(seconds[_WARM_UP_STEPS - 1 :]))


def plot(ranks: list[int], curves: dict[str, list[float]], path: Path) -> None:
    """Draw the samples in a second against the ranks, beside a gain in proportion."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (title, rates) in zip(figure.subplots(1, 2), curves.items(), strict=True):
        axes.loglog(ranks, rates[0] * np.array(ranks) / ranks[0], "--", color="grey", label="Ideal")
        axes.loglog(ranks, rates, "o-", label="Measured")
        axes.set(title=title, xlabel="Ranks", ylabel="Samples in a second")
        axes.set_xticks(ranks, map(str, ranks))
        axes.set_xticks([], minor=True)
        axes.legend()
    figure.savefig(path)


def main() -> None:
    """Print a row for each rank count, and write the plot."""
    parser = argparse.ArgumentParser(description=__doc__)
    cores = len(os.sched_getaffinity(0))
    add = parser.add_argument
    add("config", nargs="?", type=Path, default=_CONFIG, help="the 10x10 Heisenberg model")
    add("--ranks", nargs="+", type=int, default=[2**k for k in range(cores.bit_length())])
    add("--launcher", default="mpirun -n {n}", help='such as "srun -n {n}", or with a host file')
    add("--threads", type=int, default=1, help="of each rank")
    add("--samples", type=int, help="of a step on the most ranks; 256 for each unless set")
    add("--chain-length", type=int, default=1, help="the samples of a chain in a step")
    add("--steps", type=int, default=5, help="those that are timed")
    add("--plot", type=Path, default=Path("scaling.svg"))
    options = parser.parse_args()
    ranks = sorted(set(options.ranks))
    total = options.samples or 256 * ranks[-1]
    if ranks[0] < 1 or options.steps < 1 or total % (ranks[-1] * max(options.chain_length, 1)):
        parser.error("the counts must be above 0, and the most ranks must get whole chains")
    strong, weak = list[float](), list[float]()
    print("| Ranks | Strong: step (s) | Efficiency | Weak: samples | Step (s) | Efficiency |")
    print("|---:" * 6 + "|")
    for count in ranks:
        share = total * count // ranks[-1]
        strong.append(total / step_seconds(options, count, total))
        weak.append(strong[-1] if share == total else share / step_seconds(options, count, share))
        gains = (rates[-1] / rates[0] * ranks[0] / count for rates in (strong, weak))
        cells = f"{total / strong[-1]:.3f} | {next(gains):.0%} | {share:,} | {share / weak[-1]:.3f}"
        print(f"| {count} | {cells} | {next(gains):.0%} |", flush=True)
    titles = f"Strong: {total:,} samples", f"Weak: {total // ranks[-1]:,} for each rank"
    plot(ranks, dict(zip(titles, (strong, weak), strict=True)), options.plot)
    print(f"Wrote {options.plot}.")


if __name__ == "__main__":
    main()
