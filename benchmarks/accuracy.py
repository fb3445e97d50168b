"""Default runs on 2 ranks against exact energies: `make accuracy`."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w


class Target(NamedTuple):
    """A system, its exact energy, and the relative error that the defaults must reach."""

    system: dict[str, Any]
    exact: float
    tolerance: float
    run: dict[str, Any] | None = None


def _system(kind: str, lattice: str, size: list[int], periodic: bool = True, **keys: Any) -> Any:
    return {"kind": kind, "lattice": {"kind": lattice, "size": size, "periodic": periodic}} | keys


FIVE_MINUTES = {"max_minutes": 5}

# The periodic 4x4 values are from VarBench (Wu et al., Science 386, 296, 2024), the Ising
# chains' from free fermions, and the others from NetKet's exact diagonalisation.
TARGETS = {
    "heisenberg_4x4": Target(_system("heisenberg", "square", [4, 4]), -44.9139328, 1e-3),
    "heisenberg_4x4_open": Target(
        _system("heisenberg", "square", [4, 4], False), -36.75682826, 1e-3
    ),
    "honeycomb_18": Target(_system("heisenberg", "honeycomb", [3, 3]), -40.38866335, 1e-3),
    "ising_32": Target(_system("ising", "chain", [32], h=1), -2 / math.sin(math.pi / 64), 1e-4),
    "ising_32_open": Target(
        _system("ising", "chain", [32], False, h=1), 1 - 1 / math.sin(math.pi / 130), 1e-4
    ),
    "j1j2_4x4": Target(
        _system("heisenberg", "square", [4, 4], j=[1, 0.5]), -33.83169340557936, 1e-4, FIVE_MINUTES
    ),
    "triangular_4x4": Target(
        _system("heisenberg", "triangular", [4, 4]), -34.22205967006502, 1e-3, FIVE_MINUTES
    ),
    "kagome_18": Target(_system("heisenberg", "kagome", [3, 2]), -32.19308309, 1e-3, FIVE_MINUTES),
}


def run_config(config: dict[str, Any], folder: Path, ranks: int = 2) -> dict[str, Any]:
    """Run a config under mpirun into `folder`, and return its result."""
    (folder / "given.toml").write_text(tomli_w.dumps(config | {"output": "out"}))
    command = ["mpirun", "-n", str(ranks), sys.executable, "-m", "vmc.run", "given.toml"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return json.loads((folder / "out" / "result.json").read_text())


def main() -> int:
    """Print a Markdown table, and fail if a run misses its target or is below the exact value."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", nargs="*", help=f"of {', '.join(TARGETS)}; all if left out")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options, missed = parser.parse_args(), False
    print("| System | Seed | Relative error | Target | Seconds | Warnings |\n|---|" + "---:|" * 5)
    for name in options.systems or TARGETS:
        system, exact, tolerance, run = TARGETS[name]
        for seed in options.seeds:
            started = time.monotonic()
            with tempfile.TemporaryDirectory() as folder:
                result = run_config(
                    {"seed": seed, "system": system, "run": run or {}}, Path(folder)
                )
            excess, error = 1 - result["energy"]["mean"] / exact, result["energy"]["error"] / -exact
            missed |= not -4 * error <= excess <= tolerance
            row = f"{excess:.1e} ± {error:.0e} | {tolerance:.0e} | {time.monotonic() - started:.0f}"
            print(f"| {name} | {seed} | {row} | {len(result['warnings'])} |", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
