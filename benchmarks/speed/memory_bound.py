"""The estimate that `--check` prints, beside the peak of a whole job: part of `make bench`.

Each job has an empty compile cache, since compiling sets the peak of a small run. It exits with 1
if an estimate is too low.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import tomli_w

from benchmarks.references import on_lattice

_WATER = [["O", 0, 0, 0], ["H", 1.43, 1.1, 0], ["H", -1.43, 1.1, 0]]
CASES = {
    "Ising chain": on_lattice("ising", "chain", [16], h=1),
    "Heisenberg 6x6": on_lattice("heisenberg", "square", [6, 6]),
    "Hubbard 4x4": on_lattice("hubbard", "square", [4, 4], u=8, n_up=5, n_down=5),
    "Steady state": on_lattice("ising", "chain", [6], h=1, dissipation={"decay": 1}),
    "Water": {"kind": "molecule", "atoms": _WATER, "unit": "bohr", "spin": 0},
}


def estimate_and_peak(system: dict[str, object], folder: Path) -> tuple[float, float]:
    """Return both in GiB, for a job of two steps."""
    brief = {"run": {"steps": 2}, "measure": {"n_samples": 512}, "sampler": {"n_burn_in": 2}}
    if system["kind"] == "molecule":
        brief["model"] = {"pretrain_steps": 2}
    (config := folder / "c.toml").write_text(tomli_w.dumps({"system": system} | brief))
    environment = os.environ | {"XDG_CACHE_HOME": str(folder), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "vmc.run", str(config)]
    job = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        sys.exit(f"The job for {system} failed.")
    estimate = re.findall(r"Memory: about ([\d.]+)", (folder / "runs/c/run.log").read_text())
    return float(estimate[0]), usage.ru_maxrss / 2**20


def main() -> None:
    """Print a row for each case."""
    print("| System | Estimate (GiB) | Peak (GiB) |\n|---|---:|---:|")
    holds = True
    for name, system in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            estimate, peak = estimate_and_peak(system, Path(folder))
        print(f"| {name} | {estimate:.1f} | {peak:.2f} |", flush=True)
        holds &= peak <= estimate
    sys.exit(not holds)


if __name__ == "__main__":
    main()
