"""Measured traffic on a few ranks, and from it a model of a step's time on many."""

import argparse
import json
import math
import os
import subprocess
import sys
from typing import Any

from benchmarks.speed import ONE_THREAD

# Assumed: one rank's share of a fast interconnect.
LATENCY_SECONDS, BYTES_PER_SECOND = 2e-6, 1e9
MODELLED_RANKS = [2**power for power in range(11)]
SHOWN_RANKS = (8, 64, 1024)


def traffic(ranks: int) -> dict[str, Any]:
    """Return what `scaling_traffic` finds on so many ranks. They may share cores."""
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, sys.executable, "-m", "benchmarks.scaling_traffic"]
    # Several ranks only count messages, so their code need not be fast.
    env = os.environ | ONE_THREAD | {"JAX_DISABLE_MOST_OPTIMIZATIONS": str(int(ranks > 1))}
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def message_seconds(kind: str, n_bytes: float, measured_on: int, ranks: int) -> float:
    """Return the textbook cost of a collective that filled `n_bytes` on `measured_on` ranks."""
    rounds, remote = math.log2(ranks), (ranks - 1) / ranks
    if kind == "Allreduce":
        return 2 * (rounds * LATENCY_SECONDS + remote * n_bytes / BYTES_PER_SECOND)
    if kind == "Allgather":
        return rounds * LATENCY_SECONDS + remote * n_bytes / BYTES_PER_SECOND
    share = n_bytes * measured_on / ranks
    return (ranks - 1) * LATENCY_SECONDS + remote * share / BYTES_PER_SECOND


def speed_up(alone: dict[str, Any], calls: list[Any], measured_on: int, ranks: int) -> float:
    """Return the modelled gain over one rank."""
    messages = sum(message_seconds(kind, n_bytes, measured_on, ranks) for kind, n_bytes in calls)
    shared = alone["seconds"] - alone["replicated"]
    return alone["seconds"] / (shared / ranks + alone["replicated"] + messages)


def main() -> None:
    """Print the measurements, then the model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranks", nargs="*", type=int, default=[2, 4, 8])
    found = {ranks: traffic(ranks) for ranks in [1, *parser.parse_args().ranks]}
    alone, most = found.pop(1), max(found)

    print("| Measured |" + "".join(f" {n} ranks: calls | MB |" for n in found))
    print("|---|" + "---:|" * 2 * len(found))
    for name in alone:
        each = (rows[name]["calls"] for rows in found.values())
        cells = (f" {len(calls)} | {sum(n for _, n in calls) / 1e6:.2f} |" for calls in each)
        print(f"| {name} |{''.join(cells)}")

    heads = "".join(f" Speed-up on {n:,} |" for n in SHOWN_RANKS)
    print(f"\n| Model | One rank (s) | Replicated (s) |{heads} Half efficient up to |")
    print("|---|" + "---:|" * (3 + len(SHOWN_RANKS)))
    for name, row in alone.items():
        gains = {n: speed_up(row, found[most][name]["calls"], most, n) for n in MODELLED_RANKS}
        limit = max(n for n, gain in gains.items() if gain >= n / 2)
        cells = "".join(f" {gains[n]:.1f} |" for n in SHOWN_RANKS)
        print(f"| {name} | {row['seconds']:.3f} | {row['replicated']:.3f} |{cells} {limit:,} |")


if __name__ == "__main__":
    main()
