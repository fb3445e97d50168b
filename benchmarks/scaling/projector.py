"""A projector on two ranks against one, each rank on a core of its own: part of `make bench`."""

import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from benchmarks.harness import ONE_THREAD
from benchmarks.references import on_lattice
from benchmarks.scaling.two_ranks import pinned_command

CASES = {
    "10x10 Heisenberg": {
        "system": on_lattice("heisenberg", "square", [10, 10]),
        "projector": {"n_walkers": 128, "max_minutes": 0.6},
    },
    "O with ccECP": {
        "system": {"kind": "molecule", "atoms": [["O", 0, 0, 0]], "unit": "bohr", "ecp": "ccecp"},
        "model": {"pretrain_steps": 100},
        "projector": {"n_walkers": 512, "max_minutes": 0.8},
    },
}
_BRIEF = {
    "run": {"steps": 10},
    "measure": {"n_samples": 512, "observables": []},
}


def pace(config: dict[str, Any], ranks: int, core: int | None = None) -> float:
    """Return the imaginary time of a second, without the time of compiling."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "config.toml")
        path.write_text(tomli_w.dumps(config | _BRIEF | {"output": "out"}))
        command = pinned_command(path, ranks, core)
        subprocess.check_output(command, env=os.environ | ONE_THREAD)
        result = json.loads(Path(folder, "out", "result.json").read_text())
    return result["projector"]["time_in_a_second"]


def main() -> None:
    """Print a Markdown table."""
    print("| System | Imaginary time in a second | Speed-up on 2 ranks | Of 2 separate runs |")
    print("|---|---:|---:|---:|")
    for name, config in CASES.items():
        one, two = (pace(config, ranks) for ranks in (1, 2))
        # Two cores may share their arithmetic or their caches, which no program can help.
        with ThreadPoolExecutor() as pool:
            apart = sum(pool.map(partial(pace, config, 1), sorted(os.sched_getaffinity(0))[:2]))
        print(f"| {name} | {one:.3g} | {two / one:.2f} | {apart / one:.2f} |", flush=True)


if __name__ == "__main__":
    main()
