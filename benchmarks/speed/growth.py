"""How the time of a step grows with the electrons, and with the spins, on one core."""

import argparse
import os
import resource
import tempfile
from typing import Any

_ELECTRONS, _SIDES = (2, 4, 8, 16), (8, 16, 32, 45)


def step_seconds(config: dict[str, Any], n_steps: int) -> dict[str, float]:
    """Return the fastest time of each phase, and what the first step took beyond that."""
    from vmc.algorithms.schedules import Progress
    from vmc.job import entry

    with tempfile.TemporaryDirectory() as unused:
        plan = entry.prepare(config | {"output": unused, "run": {"steps": 1}})
    state, rows = plan.algorithm.init(plan.psi), []
    for step in range(n_steps):
        state, metrics, _ = plan.algorithm.advance(
            state, plan.algorithm.controls(Progress(step, 0))
        )
        rows.append(metrics)
    found = {key: min(row[key] for row in rows) for key in rows[0] if key.endswith("_seconds")}
    return found | {"compiling": rows[0]["local_energy_seconds"] - found["local_energy_seconds"]}


def electrons() -> None:
    """Time chains of hydrogen atoms with the default FermiNet, on 64 samples with Adam."""
    print("| Electrons | Laplacian | Local energy (s) | Step (s) | Compiling it (s) |")
    print("|---:|---|---:|---:|---:|")
    for n in _ELECTRONS:
        for kind in ("loop", "forward"):
            atoms = [["H", 0, 0, 1.8 * k] for k in range(n)]
            config = {
                "system": {"kind": "molecule", "atoms": atoms, "unit": "bohr", "laplacian": kind},
                "sampler": {"n_samples": 64, "n_burn_in": 1},
                "optimizer": {"kind": "adam"},
            }
            row = step_seconds(config, 3)
            times = f"{row['local_energy_seconds']:.4f} | {row['step_seconds']:.3f}"
            print(f"| {n} | {kind} | {times} | {row['compiling']:.0f} |", flush=True)


def spins() -> None:
    """Time open J1-J2 squares, given as couplings, with an RBM of alpha = 1 and 256 samples."""
    print("| Spins | Parameters | Step (s) | Peak GiB so far |\n|---:|---:|---:|---:|")
    for side in _SIDES:
        steps = ((0, 1, 1.0), (1, -1, 0.5), (1, 0, 1.0), (1, 1, 0.5))
        exchange = [
            [side * x + y, side * (x + dx) + y + dy, j]
            for x in range(side)
            for y in range(side)
            for dx, dy, j in steps
            if x + dx < side and 0 <= y + dy < side
        ]
        n = side**2
        config = {
            "system": {"kind": "couplings", "n_sites": n, "exchange": exchange},
            "model": {"alpha": 1},
            "sampler": {"n_samples": 256, "n_burn_in": 0, "power": 2},
        }
        seconds = step_seconds(config, 2)["step_seconds"]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"| {n:,} | {n * (n + 2):,} | {seconds:.3f} | {peak:.1f} |", flush=True)


def main() -> None:
    """Print Markdown tables."""
    tables = {"spins": spins, "electrons": electrons}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(tables)}; all if left out")
    os.environ["OMP_NUM_THREADS"] = "1"
    for name in parser.parse_args().tables or tables:
        tables[name]()


if __name__ == "__main__":
    main()
