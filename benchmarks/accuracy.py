"""Default runs on 2 ranks against exact values: `make accuracy`."""

import argparse
import itertools
import json
import math
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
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


# From exact diagonalisation: (sites, j, h, decay) -> the three magnetisations.
STEADY_STATES = {
    (4, 0.5, 0.5, 1.0): (-0.439781, -0.187186, -0.812814),
    (6, 1.0, 1.0, 1.0): (-0.451921, -0.150045, -0.699910),
    (5, 0.5, 1.0, 0.7): (-0.157415, -0.300116, -0.142527),
    (6, -0.3, 0.4, 0.5): (0.443035, -0.293131, -0.530989),
}
LEVELS_OF_12_SITES = (-21.54956367, -20.12617361, -19.10955733)
SCRIPTS = sorted((Path(__file__).parent.parent / "drivers" / "netket").glob("*.py"))


class Row(NamedTuple):
    """How far one result is from the exact value."""

    deviation: float
    error: float
    tolerance: float
    n_warnings: int


def run_config(config: dict[str, Any], folder: Path, ranks: int = 2) -> dict[str, Any]:
    """Run a config under mpirun into `folder`, and return its result."""
    (folder / "given.toml").write_text(tomli_w.dumps(config | {"output": "out"}))
    command = ["mpirun", "-n", str(ranks), sys.executable, "-m", "vmc.run", "given.toml"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return json.loads((folder / "out" / "result.json").read_text())


def ground_state(target: Target, seed: int, folder: Path) -> Row:
    """Return the energy's relative excess."""
    result = run_config({"seed": seed, "system": target.system, "run": target.run or {}}, folder)
    mean, error = (result["energy"][key] / target.exact for key in ("mean", "error"))
    return Row(1 - mean, -error, target.tolerance, len(result["warnings"]))


def levels(seed: int, folder: Path) -> Row:
    """Return the largest relative deviation among three levels."""
    system = _system("heisenberg", "chain", [12], total_sz=0, n_states=3)
    result = run_config({"seed": seed, "system": system}, folder)
    pairs = zip(result["members"], LEVELS_OF_12_SITES, strict=True)
    worst = max((abs(1 - m["energy"]["mean"] / e), m["energy"]["error"] / -e) for m, e in pairs)
    return Row(*worst, 1e-3, len(result["warnings"]))


def steady_state(case: tuple[int, float, float, float], seed: int, folder: Path) -> Row:
    """Return the largest deviation among the magnetisations."""
    n_sites, j, h, decay = case
    system = _system("ising", "chain", [n_sites], j=j, h=h, dissipation={"decay": decay})
    result = run_config({"seed": seed, "system": system}, folder)
    found = (result["observables"][f"magnetization_{axis}"] for axis in "xyz")
    pairs = zip(found, STEADY_STATES[case], strict=True)
    return Row(
        *max((abs(m["mean"] - e), m["error"]) for m, e in pairs), 0.01, len(result["warnings"])
    )


def structure_factor(seed: int, folder: Path) -> Row:
    """Return the relative deviation of S(pi, pi) on the 4x4 J1-J2 lattice."""
    config = {"seed": seed, "system": TARGETS["j1j2_4x4"].system, "run": {"max_minutes": 1.5}}
    measure = {"observables": ["structure_factor"], "target_error": {"structure_factor": 0.02}}
    result = run_config(config | {"measure": measure}, folder)
    mean, error = (
        result["observables"]["structure_factor"][k][10] / 10.249752 for k in ("mean", "error")
    )
    return Row(abs(1 - mean), error, 0.01, len(result["warnings"]))


def lanczos_step(seed: int, folder: Path) -> Row:
    """Return the share of a small RBM's energy error that is left after the step."""
    system, exact, *_ = TARGETS["j1j2_4x4"]
    config = {"seed": seed, "system": system, "model": {"alpha": 1}}
    result = run_config(config | {"measure": {"observables": ["lanczos"]}}, folder)
    before, after = result["energy"]["mean"] - exact, result["observables"]["lanczos"]
    return Row(
        (after["mean"] - exact) / before, after["error"] / before, 0.5, len(result["warnings"])
    )


def script(path: Path, seed: int, folder: Path) -> Row:
    """Return the relative excess that a NetKet script prints. It has a seed of its own."""
    command = ["mpirun", "-n", "2", sys.executable, str(path)]
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    mean, error, exact = map(float, re.findall(r"-?\d+\.\d+", done.stdout.splitlines()[-1]))
    return Row((mean - exact) / abs(exact), max(error, 1e-6) / abs(exact), 1e-3, 0)


CHECKS: dict[str, Callable[[int, Path], Row]] = {
    **{name: partial(ground_state, target) for name, target in TARGETS.items()},
    "levels_12": levels,
    **{"steady_{}_j{}_h{}_decay{}".format(*c): partial(steady_state, c) for c in STEADY_STATES},
    "structure_factor": structure_factor,
    "lanczos_step": lanczos_step,
    **{f"netket_{path.stem}": partial(script, path) for path in SCRIPTS},
}


def main() -> int:
    """Print a Markdown table, and fail if a run misses its target or is below the exact value."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"of {', '.join(CHECKS)}; all if left out")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options, missed = parser.parse_args(), False
    print("| Check | Seed | Deviation | Target | Seconds | Warnings |\n|---|" + "---:|" * 5)
    for name, seed in itertools.product(options.checks or CHECKS, options.seeds):
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            row = CHECKS[name](seed, Path(folder))
        missed |= not -4 * row.error <= row.deviation <= row.tolerance
        cells = f"{row.deviation:.1e} ± {row.error:.0e} | {row.tolerance:.0e}"
        print(
            f"| {name} | {seed} | {cells} | {time.monotonic() - started:.0f} | {row.n_warnings} |",
            flush=True,
        )
    return missed


if __name__ == "__main__":
    sys.exit(main())
