"""What a step takes of a rank, counted on real ranks. They may share cores: nothing is timed."""

import argparse
import json
import os
import subprocess
import sys
from typing import Any

from benchmarks.harness import ONE_THREAD

SAMPLES_OF_A_RANK, SAMPLES_IN_ALL = 64, 4096
_NAMES = {"factored": "RBM, sample space", "jacobian": "CNN, sample space", "dense": "RBM, dense"}


def counted(ranks: int, *cases: str) -> list[dict[str, Any]]:
    """Return what `scaling_traffic` finds on so many ranks."""
    command = ["mpirun", "-n", str(ranks), sys.executable, "-m", "benchmarks.scaling.traffic"]
    # Ranks that wait must not spin, and their code need not be fast.
    patient = {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    env = os.environ | ONE_THREAD | patient
    done = subprocess.run([*command, *cases], env=env, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    """Print a table for a block of samples on each rank, and one of whole solves."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whole", action="store_true", help="also count the whole solves")
    parser.add_argument("ranks", nargs="*", type=int, default=[2, 4, 8, 16])
    options = parser.parse_args()
    whole = [f"{variant}:{SAMPLES_IN_ALL}" for variant in _NAMES if options.whole]
    found = {n: counted(n, f"blocks:{n * SAMPLES_OF_A_RANK}", *whole) for n in options.ranks}
    print("| Ranks | The solver's Mflop | Work space (MB) | Collectives | Their kB |")
    print("|---:" * 5 + "|")
    for ranks, (row, *_) in found.items():
        n_calls, n_bytes = (row[f"rest_{key}"] + row[f"solver_{key}"] for key in ("calls", "bytes"))
        cells = row["solver_flops"] / 1e6, row["temporary_bytes"] / 1e6, n_calls, n_bytes / 1e3
        print(f"| {ranks} | " + " | ".join(f"{cell:.4g}" for cell in cells) + " |")
    if not whole:
        return
    print("\n| Solver | Ranks | Gflop | Estimate | Work space (MB) | Collectives | MB | Estimate |")
    print("|---|" + "---:|" * 7)
    for place, name in enumerate(_NAMES.values(), 1):
        for ranks, row in ((ranks, rows[place]) for ranks, rows in found.items()):
            flops = row["solver_flops"] / 1e9, row["estimate"]["matrix_flops"] / 1e9
            # A rank's own part of each buffer does not travel.
            sent = row["solver_bytes"] * (1 - 1 / ranks) / 1e6, row["estimate"]["n_bytes"] / 1e6
            cells = *flops, row["temporary_bytes"] / 1e6, row["solver_calls"], *sent
            print(f"| {name} | {ranks} | " + " | ".join(f"{cell:.3g}" for cell in cells) + " |")


if __name__ == "__main__":
    main()
