"""A projector on two ranks against one, each rank on a core of its own: part of `make bench`."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import tomli_w

from benchmarks.harness import ONE_THREAD
from benchmarks.references import on_lattice
from benchmarks.scaling.two_ranks import pinned_command

CASES = {
    "10x10 Heisenberg, the default model": {"system": on_lattice("heisenberg", "square", [10, 10])},
    "O with ccECP": {
        "system": {"kind": "molecule", "atoms": [["O", 0, 0, 0]], "unit": "bohr", "ecp": "ccecp"},
        "model": {"pretrain_steps": 100},
    },
}
_BRIEF = {
    "run": {"steps": 10},
    "measure": {"n_samples": 512, "observables": []},
    "projector": {"n_walkers": 256, "max_minutes": 0.5},
}


def pace(config: dict[str, Any], ranks: int) -> float:
    """Return the imaginary time of a second, without the time of compiling."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "config.toml")
        path.write_text(tomli_w.dumps(config | _BRIEF | {"output": "out"}))
        subprocess.check_output(pinned_command(path, ranks), env=os.environ | ONE_THREAD)
        section = json.loads(Path(folder, "out", "result.json").read_text())["projector"]
    return section["populations"][0]["times"][-1] / section["walking_seconds"]


def main() -> None:
    """Print a Markdown table."""
    print("| System | Imaginary time in a second, on 1 rank | On 2 | Speed-up |")
    print("|---|---:|---:|---:|")
    for name, config in CASES.items():
        one, two = (pace(config, ranks) for ranks in (1, 2))
        print(f"| {name} | {one:.3g} | {two:.3g} | {two / one:.2f} |", flush=True)


if __name__ == "__main__":
    main()
