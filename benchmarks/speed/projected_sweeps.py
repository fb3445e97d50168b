"""How soon a trained, projected state gives an error bar: by sweeps on one image, and on all.

Each line is a number of `sampler.image_sweeps`. Compiling and settling are not timed. Delayed
updates would draw the samples of 0, so they can do no better than those with sweeps for free.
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
    """Return the energy, its error, the effective share of the samples, and CPU seconds.

    Those are of all the work, and of the local energies alone.
    """
    ((_, restorer),) = entry.checked_parts(folder / "config.toml")
    plan, psi = restorer.plan, vmc.load(folder)._psi
    sampler = plan.kinds.sampler.updated(image_sweeps=image_sweeps).build(plan.system)
    chains = Chains(sampler, plan.config.seed, plan.context.comm)
    local_energies = compiled_local_values(Energy(plan.system.hamiltonian))
    walkers, batch = chains.sample(psi, chains.burn_in(psi, chains.scatter()), Stream.BY_HAND, 0)
    np.asarray(local_energies(psi, batch))
    started, of_energies, values, weights = time.process_time(), 0.0, [], []
    for index in range(sampler.batches_for(n_samples)):
        walkers, batch = chains.sample(psi, walkers, Stream.MEASUREMENT, index)
        weights.append(np.asarray(batch.weights)[0])
        drawn = time.process_time()
        values.append(np.asarray(local_energies(psi, batch)).real[0])
        of_energies += time.process_time() - drawn
    seconds, shares = time.process_time() - started, np.array(weights) / len(weights)
    energy = np.sum(shares * values)
    # The samples of one chain in one batch are a block.
    error = np.linalg.norm(np.sum(shares * (values - energy), axis=-1))
    return energy, error, 1 / np.sum(shares**2) / shares.size, seconds, of_energies


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the output of a run with a projected model")
    parser.add_argument("--samples", type=int, default=2**14)
    given = parser.parse_args()
    vmc.start()
    *plain, all_seconds, of_energies = _measured(given.folder, 0, given.samples)
    rows = {"0": (*plain, all_seconds), "0, for free": (*plain, of_energies)}
    rows["4"] = _measured(given.folder, 4, given.samples)[:-1]
    print("| Image sweeps | Energy | Effective share | CPU seconds | Sooner by |")
    print("|---:" * 5 + "|")
    for name, (energy, error, share, seconds) in rows.items():
        cells = f"{energy:.4f} ± {error:.4f} | {share:.2f} | {seconds:.0f}"
        print(f"| {name} | {cells} | {plain[1] ** 2 * all_seconds / (error**2 * seconds):.1f} |")


if __name__ == "__main__":
    main()
