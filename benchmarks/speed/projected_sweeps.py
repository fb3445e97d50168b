"""How soon a trained, projected state gives an error bar: by sweeps on one image, and on all.

Each line is a number of `sampler.image_sweeps`. Compiling and settling are not timed.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import vmc
from vmc.job import entry
from vmc.objectives.energy import Energy, compiled_local_values
from vmc.samplers.chains import Chains, Stream


def _measured(folder: Path, image_sweeps: int, n_samples: int) -> tuple[float, ...]:
    """Return the energy, its error, the effective share of the samples, and the CPU seconds."""
    ((_, restorer),) = entry.checked_parts(folder / "config.toml")
    plan, psi = restorer.plan, vmc.load(folder)._psi
    sampler = plan.kinds.sampler.updated(image_sweeps=image_sweeps).build(plan.system)
    chains = Chains(sampler, plan.config.seed, plan.context.comm)
    local_energies = compiled_local_values(Energy(plan.system.hamiltonian))
    walkers, batch = chains.sample(psi, chains.burn_in(psi, chains.scatter()), Stream.BY_HAND, 0)
    np.asarray(local_energies(psi, batch))
    started, values, weights = time.process_time(), [], []
    for index in range(sampler.batches_for(n_samples)):
        walkers, batch = chains.sample(psi, walkers, Stream.MEASUREMENT, index)
        values.append(np.asarray(local_energies(psi, batch)).real[0])
        weights.append(np.asarray(batch.weights)[0])
    seconds, shares = time.process_time() - started, np.array(weights) / len(weights)
    energy = np.sum(shares * values)
    # The samples of one chain in one batch are a block.
    error = np.linalg.norm(np.sum(shares * (values - energy), axis=-1))
    return energy, error, 1 / np.sum(shares**2) / shares.size, seconds


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the output of a run with a projected model")
    parser.add_argument("--samples", type=int, default=2**14)
    given, costs = parser.parse_args(), []
    vmc.start()
    print("| Image sweeps | Energy | Effective share | CPU seconds | Sooner by |")
    print("|---:" * 5 + "|")
    for image_sweeps in (0, 4):
        energy, error, share, seconds = _measured(given.folder, image_sweeps, given.samples)
        costs.append(error**2 * seconds)
        cells = f"{energy:.4f} ± {error:.4f} | {share:.2f} | {seconds:.0f}"
        print(f"| {image_sweeps} | {cells} | {costs[0] / costs[-1]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
