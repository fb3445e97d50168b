"""Steps to a relative error of 1% on ten unseen systems, from a foundation model and from nothing.

Both starts have the same tree and the same optimiser. The error is that of the tree's amplitudes
under the sparse Hamiltonian, against its lowest eigenvalue.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from benchmarks.accuracy.defaults import DRIVERS, run_config

TOLERANCE, MOST_STEPS = 0.01, 300


def family(path: Path, count: int, seed: int) -> Path:
    """Write random systems of 6 to 12 spins."""
    arguments = map(str, (DRIVERS / "make_family.py", path, "--count", count, "--seed", seed))
    subprocess.run([sys.executable, *arguments], check=True)
    return path


def hamiltonian(record: dict[str, Any]) -> Any:
    """Return the sparse matrix, in the basis that starts with all spins up."""
    from scipy import sparse

    from vmc.models.tree import SPIN

    n = record["n_sites"]
    spins = [
        [
            sparse.kron(sparse.kron(sparse.eye(2**i), s), sparse.eye(2 ** (n - i - 1)), "csr")
            for s in SPIN
        ]
        for i in range(n)
    ]
    terms = [h[a] * spins[i][a] for i, h in enumerate(record["field"]) for a in range(3)]
    terms += [
        m[a][b] * spins[i][a] @ spins[j][b]
        for i, j, m in record["exchange"]
        for a in range(3)
        for b in range(3)
    ]
    return sum(terms)


def race(record: dict[str, Any], foundation: Path, folder: Path) -> tuple[float, int, int]:
    """Return the untuned error, and the steps from the foundation model and from nothing."""
    import jax
    import numpy as np
    from scipy.sparse.linalg import eigsh

    import vmc
    from vmc.job import entry
    from vmc.wavefunction.amplitudes import on_basis_states

    matrix, system = hamiltonian(record), {"kind": "couplings", "walkers": "su2"} | record
    exact, states = (
        eigsh(matrix, 1, which="SA")[0][0].real,
        vmc.SpinSpace(record["n_sites"]).all_states(),
    )
    run = {"init_from": foundation, "steps": MOST_STEPS}
    restorer = entry.restorer_for({"system": system, "run": run, "output": folder})
    plan, loop = restorer.plan, restorer.plan.algorithm
    log_psi = jax.jit(lambda psi: on_basis_states(psi, plan.system.space).log_amplitudes(states))

    def error(psi: Any) -> float:
        vector = np.exp((logs := np.asarray(log_psi(psi))) - logs.real.max())
        return 1 - np.vdot(vector, matrix @ vector).real / np.vdot(vector, vector).real / exact

    def steps(state: Any) -> int:
        while error(state.psi) > TOLERANCE and state.step < MOST_STEPS:
            state = loop.advance(state, loop.controls(plan.budget.progress(state.step, 0))).state
        return state.step

    warm = restorer.first_state()
    return error(warm.psi), steps(warm), steps(loop.init(plan.psi))


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--foundation", type=Path, help="a run; by default, drivers/pretrain.toml")
    options = parser.parse_args()
    import vmc

    vmc.start()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.foundation is None:
            family(folder / "family.jsonl", 256, seed=0)
            run_config(tomllib.loads((DRIVERS / "pretrain.toml").read_text()), folder)
        print("| Spins | Untuned error | Steps, fine-tuned | Steps, cold |\n" + "|---:" * 4 + "|")
        ratios = []
        for line in family(folder / "unseen.jsonl", 10, seed=1).read_text().splitlines():
            record = json.loads(line)
            untuned, warm, cold = race(
                record, options.foundation or folder / "out", folder / "none"
            )
            print(f"| {record['n_sites']} | {untuned:.1%} | {warm} | {cold} |", flush=True)
            ratios.append(warm / cold)
    print(f"Median share of a cold start's steps: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
