"""What float32 does to a molecule's local energies, on the samples of a briefly trained state."""

import tempfile

import jax
import numpy as np

import vmc
from vmc.algorithms.schedules import Progress
from vmc.job import entry
from vmc.samplers.chains import Stream

_ATOMS = {"Be": [["Be", 0, 0, 0]], "N₂": [["N", 0, 0, 0], ["N", 0, 0, 2.068]]}
_N_STEPS, _N_BATCHES = 10, 8


def differences(atoms: list[list[object]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the local energies in float64, and what float32 adds, in the form of a GPU."""
    config = {
        "system": {"kind": "molecule", "atoms": atoms, "unit": "bohr", "spin": 0},
        "model": {"pretrain_steps": 0},
        "sampler": {"n_samples": 128, "n_chains": 128},
    }
    with tempfile.TemporaryDirectory() as unused:
        plan = entry.prepare(config | {"output": unused})
    descent, state = plan.algorithm, plan.algorithm.init(plan.psi)
    for step in range(_N_STEPS):
        state = descent.advance(state, descent.controls(Progress(step, 0))).state
    narrow, walkers, found = state.psi.with_kernels("jax").in_precision("mixed"), state.chains, []
    for index in range(_N_BATCHES):
        walkers, batch = descent.chains.sample(state.psi, walkers, Stream.BY_HAND, index)
        found.append([descent.local_values(psi, batch).ravel() for psi in (state.psi, narrow)])
    wide, rounded = np.hstack(jax.device_get(found)).real
    return wide, rounded - wide


def main() -> None:
    """Print a Markdown table, in hartree."""
    vmc.start()
    print("| Molecule | Spread of the local energy | Of what float32 adds | Its mean |")
    print("|---|---:|---:|---:|")
    for name, atoms in _ATOMS.items():
        wide, added = differences(atoms)
        mean = f"{added.mean():.0e} ± {added.std() / len(added) ** 0.5:.0e}"
        print(f"| {name} | {wide.std():.1f} | {added.std():.0e} | {mean} |", flush=True)


if __name__ == "__main__":
    main()
