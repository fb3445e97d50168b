"""Writes random spin Hamiltonians as JSON Lines. Run: python make_family.py family.jsonl"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np


def bonds(n_sites: int, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Return a chain, a ring or a ladder, with up to two more bonds, and its sites shuffled."""
    shape = rng.choice(["chain", "ring", "ladder"])
    pairs = [(i, i + 1) for i in range(0, n_sites - 1, 2 if shape == "ladder" else 1)]
    pairs += [(i, i + 2) for i in range(n_sites - 2)] * (shape == "ladder")
    pairs += [(0, n_sites - 1)] * (shape == "ring")
    pairs += [rng.choice(n_sites, 2, replace=False) for _ in range(rng.integers(3))]
    labels = rng.permutation(n_sites)
    return sorted({tuple(sorted(labels[list(pair)].tolist())) for pair in pairs})


def record(n_sites: int, rng: np.random.Generator) -> dict[str, Any]:
    """Return anisotropic exchange of either sign, with Dzyaloshinskii-Moriya terms and fields."""
    exchange = []
    for i, j in bonds(n_sites, rng):
        diagonal = rng.choice([1, 1, -1]) * rng.uniform(0.3, 1.5) * rng.normal(1, 0.2, 3)
        twist = np.cross(np.eye(3), rng.normal(0, 0.2, 3))
        exchange.append([i, j, (np.diag(diagonal) + twist).round(6).tolist()])
    field = rng.normal(0, rng.uniform(0.1, 0.4), (n_sites, 3))
    return {"n_sites": n_sites, "exchange": exchange, "field": field.round(6).tolist()}


def main() -> None:
    """Write the file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--count", type=int, default=256)
    parser.add_argument("--sizes", type=int, nargs=2, default=[6, 12], metavar=("LEAST", "MOST"))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, (least, most) = np.random.default_rng(options.seed), options.sizes
    records = (record(int(rng.integers(least, most + 1)), rng) for _ in range(options.count))
    options.file.write_text("".join(json.dumps(each) + "\n" for each in records))


if __name__ == "__main__":
    main()
