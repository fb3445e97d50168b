"""Times unlike configs with costly observables from launch to exit, beside their `max_minutes`.

Each starts with empty caches of compiled code. The exit status is 1 if one is too late.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from benchmarks.references import on_lattice

_LATEST = 1.15


def _case(
    minutes: float, system: dict[str, Any], *observables: str, **tables: Any
) -> dict[str, Any]:
    measure = {"observables": list(observables)}
    return {"system": system, "run": {"max_minutes": minutes}, "measure": measure} | tables


CASES = {
    "ising_12x12": _case(
        1, on_lattice("ising", "square", [12, 12], h=3.044), "correlations", "renyi2", "lanczos"
    ),
    "heisenberg_10x10": _case(
        2, on_lattice("heisenberg", "square", [10, 10]), "structure_factor", "lanczos"
    ),
    "kagome_18": _case(
        1, on_lattice("heisenberg", "kagome", [2, 3]), "correlations", "lanczos", "v_score"
    ),
    "tj_pairs": _case(
        2,
        on_lattice("tj", "square", [4, 4], t=[1.0, 0.2], j=0.4, n_up=7, n_down=7),
        "pairing",
        "spin_squared",
        model={"kind": "pair_product"},
    ),
    "hubbard_4x3": _case(
        1.5, on_lattice("hubbard", "square", [4, 3], u=8, n_up=5, n_down=5), "pairing", "one_body"
    ),
    "bosons_5x5": _case(
        1,
        on_lattice("bose_hubbard", "square", [5, 5], u=8, n_particles=25, n_max=3),
        "one_body",
        "density_structure_factor",
    ),
    "three_states": _case(
        1, on_lattice("heisenberg", "chain", [20], n_states=3), "correlations", "lanczos"
    ),
    "steady_chain": _case(
        1, on_lattice("ising", "chain", [10], h=1, dissipation={"decay": 1.0}), "correlations"
    ),
    "quench": _case(
        1.5,
        on_lattice("ising", "square", [5, 5], h=4.0),
        "correlations",
        evolve={"system": {"h": 2.0}, "time": 50.0},
    ),
    "lih_forces": _case(
        3,
        {"kind": "molecule", "atoms": [["Li", 0, 0, 0], ["H", 0, 0, 3.0]], "unit": "bohr"},
        "forces",
        "dipole",
        "spin_squared",
    ),
}


def timed(config: dict[str, Any], folder: Path, n_ranks: int) -> tuple[float, dict[str, Any]]:
    """Return the seconds of a run, and its result."""
    (folder / "config.toml").write_text(tomli_w.dumps(config | {"output": "run"}))
    caches = {name: str(folder / name) for name in ("JAX_COMPILATION_CACHE_DIR", "NUMBA_CACHE_DIR")}
    launcher = ["mpirun", "-n", str(n_ranks)] if n_ranks > 1 else []
    command = [*launcher, sys.executable, "-m", "vmc.run", str(folder / "config.toml")]
    started = time.monotonic()
    subprocess.run(command, env=os.environ | caches, stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - started, json.loads((folder / "run" / "result.json").read_text())


def main(arguments: Sequence[str] | None = None) -> int:
    """Print a Markdown table, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; all if left out")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--output", type=Path, help="keep the runs there")
    given, shares = parser.parse_args(arguments), []
    print("| Case | Minutes | Share taken | Steps | Samples measured |\n|---|" + "---:|" * 4)
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.cases or CASES:
            (folder := (given.output or Path(scratch)).absolute() / name).mkdir(parents=True)
            seconds, result = timed(CASES[name], folder, given.ranks)
            minutes = CASES[name]["run"]["max_minutes"]
            shares.append(seconds / 60 / minutes)
            cells = name, minutes, f"{shares[-1]:.2f}", result["steps"], result["n_samples"]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return int(max(shares) > _LATEST)


if __name__ == "__main__":
    sys.exit(main())
