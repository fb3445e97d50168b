"""A model of a step on many H100s: the stopwatch's time for one rank's program, with its messages.

`scaling_counts` counts the same messages on real ranks.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import tomli_w

from benchmarks.speed.cases import GPU_CASES

CASE, SAMPLES_OF_A_CARD, SAMPLES_IN_ALL = GPU_CASES["resnet-gpu"], 4096, 2**15


def predicted_seconds(n_cards: int, n_samples: int) -> float:
    """Return the time of a step."""
    counts = {"n_samples": n_samples, "n_chains": n_samples}
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.toml")
        config.write_text(tomli_w.dumps(CASE.config | {"sampler": CASE.config["sampler"] | counts}))
        command = [sys.executable, "-m", "benchmarks.launches", config, f"--ranks={n_cards}"]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])["seconds"]


def main() -> None:
    """Print the efficiency with the samples of a card fixed, and with their total fixed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cards", nargs="*", type=int, default=[8, 32, 256, 1024])
    counts = parser.parse_args().cards
    # One card could not hold the derivatives of the total, which would flatter the others.
    jobs = [(n, SAMPLES_OF_A_CARD * n) for n in (1, *counts)]
    jobs += [(n, SAMPLES_IN_ALL) for n in counts]
    print("| Cards | Samples | Step (ms) | Efficiency |\n|---:|---:|---:|---:|")
    alone = None
    for n_cards, n_samples in dict.fromkeys(jobs):
        seconds = predicted_seconds(n_cards, n_samples)
        speed = n_samples / seconds / n_cards
        alone = alone or speed
        cells = f"{n_cards:,} | {n_samples:,} | {1e3 * seconds:,.0f} | {speed / alone:.1%}"
        print(f"| {cells} |", flush=True)


if __name__ == "__main__":
    main()
