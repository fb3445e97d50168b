"""Default runs on 2 ranks against exact values: `make accuracy`."""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w

from benchmarks import references
from benchmarks.accuracy import any_hamiltonian
from benchmarks.references import STEADY_STATES, TARGETS, Target, on_lattice

DRIVERS = Path(__file__).parents[2] / "drivers"
SCRIPTS = sorted((DRIVERS / "netket").glob("*.py"))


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


def energies(target: Target, seed: int, folder: Path) -> Row:
    """Return the largest deviation among the members' energies."""
    run = {"max_minutes": target.minutes} if target.minutes else {}
    result = run_config({"seed": seed, "system": target.system, "run": run}, folder)
    return _worst(result["members"], target, result)


def _worst(entries: list[dict[str, Any]], target: Target, result: dict[str, Any]) -> Row:
    rows = []
    for entry, exact in zip(entries, target.exact, strict=True):
        unit, energy = abs(exact) if target.is_relative else 1, entry["energy"]
        deviation, error = (energy["mean"] - exact) / unit, max(energy["error"], 1e-7) / unit
        rows.append(Row(deviation, error, target.tolerance, len(result["warnings"])))
    return max(rows, key=lambda row: abs(row.deviation))


def fcidump(atoms: str, seed: int, folder: Path) -> Row:
    """Return the excess over full CI, in hartree."""
    from pyscf import fci, gto, scf
    from pyscf.tools.fcidump import from_scf

    field = scf.RHF(gto.M(atom=atoms, basis="sto-3g", verbose=0)).run()
    from_scf(field, str(folder / "FCIDUMP"))
    system, exact = {"kind": "fcidump", "file": "FCIDUMP"}, fci.FCI(field).kernel()[0]
    return energies(Target(system, [exact], 1.6e-3, 5, is_relative=False), seed, folder)


def ising_scan(seed: int, folder: Path) -> Row:
    """Return the largest relative deviation along the scan of drivers/ising_scan.toml."""
    config = tomllib.loads((DRIVERS / "ising_scan.toml").read_text())
    exact = [references.ising_ring(16, h) for h in config["scan"]["values"]]
    result = run_config(config | {"seed": seed}, folder)
    return _worst(result["scan"], Target({}, exact, 1e-4), result)


def long_run(name: str, seed: int, folder: Path) -> Row:
    """Return the excess over the lower bound."""
    lowest, goal = references.LONG_RUNS[name]
    result = run_config(
        tomllib.loads((DRIVERS / f"{name}.toml").read_text()) | {"seed": seed}, folder
    )
    return _worst([result], Target({}, [lowest], goal - lowest, is_relative=False), result)


def record(case: references.Record, seed: int, folder: Path) -> Row:
    """Return the excess of the mean plus two errors over the lowest known energy."""
    config = {"seed": seed, "system": case.system, "run": {"max_minutes": case.minutes}}
    result = run_config(config, folder)
    mean, error = result["energy"]["mean"], result["energy"]["error"]
    excess, allowed = mean + 2 * error - case.lowest, case.goal - case.lowest
    return Row(excess, error, allowed, len(result["warnings"]))


def force_of_h2(length: float, seed: int, folder: Path) -> Row:
    """Return the largest deviation of a force's component, for a bond along a random axis."""
    axis = np.random.default_rng(seed).normal(size=3)
    axis /= np.linalg.norm(axis)
    atoms = [["H", 0, 0, 0], ["H", *(length * axis).tolist()]]
    system = {"kind": "molecule", "atoms": atoms, "unit": "bohr"}
    config = {"seed": seed, "system": system, "measure": {"observables": ["forces"]}}
    result = run_config(config, folder)
    forces, exact = result["observables"]["forces"], references.SLOPES_OF_H2[length] * axis
    deviation = np.abs(forces["mean"] - np.array([exact, -exact])).max()
    return Row(deviation, np.max(forces["error"]), 2e-3, len(result["warnings"]))


def ising_study(seed: int, folder: Path) -> Row:
    """Return the largest relative deviation in the grid of drivers/ising_study.toml."""
    config = tomllib.loads((DRIVERS / "ising_study.toml").read_text())
    points = itertools.product(*config["scan"]["grid"].values())
    exact = [references.ising_ring(n_sites, h) for (n_sites,), h in points]
    result = run_config(config | {"seed": seed}, folder)
    return _worst(result["scan"], Target({}, exact, 1e-4), result)


def steady_state(case: tuple[int, float, float, float], seed: int, folder: Path) -> Row:
    """Return the largest deviation among the magnetisations."""
    n_sites, j, h, decay = case
    system = on_lattice("ising", "chain", [n_sites], j=j, h=h, dissipation={"decay": decay})
    result = run_config({"seed": seed, "system": system}, folder)
    found = (result["observables"][f"magnetization_{axis}"] for axis in "xyz")
    pairs = zip(found, STEADY_STATES[case], strict=True)
    return Row(
        *max((abs(m["mean"] - e), m["error"]) for m, e in pairs), 0.01, len(result["warnings"])
    )


def structure_factor(seed: int, folder: Path) -> Row:
    """Return the relative deviation of S(pi, pi) on the 4x4 J1-J2 lattice."""
    config = {"seed": seed, "system": TARGETS["j1j2_4x4"].system, "run": {"max_minutes": 5}}
    measure = {"observables": ["structure_factor"], "target_error": {"structure_factor": 0.02}}
    result = run_config(config | {"measure": measure}, folder)
    mean, error = (
        result["observables"]["structure_factor"][k][10] / 10.249752 for k in ("mean", "error")
    )
    return Row(abs(1 - mean), error, 0.01, len(result["warnings"]))


def lanczos_step(seed: int, folder: Path) -> Row:
    """Return the share of a small RBM's energy error that is left after the step."""
    system, (exact,), *_ = TARGETS["j1j2_4x4"]
    config = {"seed": seed, "system": system, "model": {"alpha": 1}, "run": {"steps": 400}}
    result = run_config(
        config | {"measure": {"observables": ["lanczos"], "n_samples": 2**20}}, folder
    )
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


def study(name: str, seed: int, folder: Path) -> Row:
    """Return the largest relative deviation from diagonalisation, among a driver's points."""
    config = tomllib.loads((DRIVERS / f"{name}.toml").read_text())
    result = run_config(config | {"seed": seed}, folder)
    points, exact = result.get("scan", [result]), []
    for point in points:
        path = folder / "out" / point.get("folder", "") / "config.toml"
        command = [sys.executable, "-m", "vmc", "exact", path, "--set=model={}", "--set=measure={}"]
        exact += json.loads(subprocess.check_output(command).splitlines()[-1])["energies"]
    return _worst(points, Target({}, exact, 1e-3), result)


def lowest_pole(case: references.Pole, seed: int, folder: Path) -> Row:
    """Return the relative deviation of the pole, or a fifth of that of its weight."""
    table = {"operator": case.operator, "momenta": [case.momentum]}
    result = run_config({"seed": seed, "system": case.system, "spectrum": table}, folder)
    (entry,), rows = result["spectrum"], []
    for key, exact, share in (("poles", case.pole, 1), ("weights", case.weight, 0.2)):
        mean, error = (entry[key][part][0] / exact for part in ("mean", "error"))
        rows.append(Row(share * abs(mean - 1), share * abs(error), 0.01, len(result["warnings"])))
    return max(rows)


def projected(target: Target, seed: int, folder: Path) -> Row:
    """Return how far a projector ends above the exact energy, less two errors."""
    minutes = {"run": {"max_minutes": 0.6 * target.minutes}}
    minutes["projector"] = {"max_minutes": 0.4 * target.minutes}
    result = run_config({"seed": seed, "system": target.system} | minutes, folder)
    mean, error = (result["projector"]["energy"][key] for key in ("mean", "error"))
    excess = mean - target.exact[0]
    excess -= min(max(excess, 0), 2 * error)
    return Row(excess, error, target.tolerance, len(result["warnings"]))


CHECKS: dict[str, Callable[[int, Path], Row]] = {
    **{
        name: partial(energies, target)
        for name, target in (TARGETS | any_hamiltonian.TARGETS).items()
    },
    **{name: partial(fcidump, atoms) for name, atoms in references.GEOMETRIES_IN_ANGSTROM.items()},
    "ising_scan": ising_scan,
    "ising_study": ising_study,
    **{f"force_of_h2_{r}": partial(force_of_h2, r) for r in references.SLOPES_OF_H2},
    **{"steady_{}_j{}_h{}_decay{}".format(*c): partial(steady_state, c) for c in STEADY_STATES},
    "structure_factor": structure_factor,
    "lanczos_step": lanczos_step,
    **{name: partial(study, name) for name in ("kitaev_heisenberg", "hubbard_gaps", "kondo_chain")},
    **{f"pole_{name}": partial(lowest_pole, case) for name, case in references.POLES.items()},
    **{f"projected_{name}": partial(projected, t) for name, t in references.PROJECTED.items()},
    **{f"netket_{path.stem}": partial(script, path) for path in SCRIPTS},
    **{name: partial(long_run, name) for name in references.LONG_RUNS},
    **{name: partial(record, case) for name, case in references.RECORDS.items()},
}


def main() -> int:
    """Print a Markdown table, and fail if a run misses its target or is below the exact value."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"of {', '.join(CHECKS)}; all if left out")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the runs")
    options, missed = parser.parse_args(), False
    print("| Check | Seed | Deviation | Target | Seconds | Warnings |\n|---|" + "---:|" * 5)
    for name, seed in itertools.product(options.checks or CHECKS, options.seeds):
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(options.keep or temporary) / f"{name}-{seed}"
            folder.mkdir(parents=True)
            row = CHECKS[name](seed, folder)
        missed |= not -4 * row.error <= row.deviation <= row.tolerance
        cells = f"{row.deviation:.1e} ± {row.error:.0e} | {row.tolerance:.0e}"
        print(
            f"| {name} | {seed} | {cells} | {time.monotonic() - started:.0f} | {row.n_warnings} |",
            flush=True,
        )
    return missed


if __name__ == "__main__":
    sys.exit(main())
