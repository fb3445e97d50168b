"""What sample reuse, and a fit before VMC, save on the way to an accuracy, on one core.

The error is that of the exactly summed energy, which is computed off the clock.
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.references import TARGETS, ising_ring, on_lattice


def race(
    config: dict[str, Any], exact: float, tolerance: float, seeds: int = 1
) -> tuple[float, float]:
    """Return the median steps and seconds until the relative error is below the tolerance."""
    import jax

    from vmc.job import entry
    from vmc.samplers.chains import Chains
    from vmc.samplers.exact import ExactSum

    with tempfile.TemporaryDirectory() as unused:
        restorer = entry.restorer_for(config | {"output": unused})
    plan, rows = restorer.plan, []
    loop, everything = (
        plan.algorithm,
        Chains(ExactSum(plan.system.space), 0, plan.algorithm.chains.comm),
    )
    basis, local_values = everything.scatter(), jax.jit(loop.objective.local_values)

    def error(psi: Any) -> float:
        batch = everything.sample(psi, basis, 0, 0)[1]
        return 1 - float((batch.weights * local_values(psi, batch).real).sum()) / exact

    for seed in range(seeds):
        loop.chains.seed = seed
        state, seconds = restorer.first_state(), 0.0
        loop.advance(state, loop.controls(plan.budget.progress(0, 0)))
        while error(state.psi) > tolerance and not plan.budget.is_spent(state):
            state, metrics, _ = loop.advance(
                state, loop.controls(plan.budget.progress(state.step, 0))
            )
            seconds += metrics["step_seconds"]
        rows.append((state.step, seconds if error(state.psi) <= tolerance else float("inf")))
    steps, times = map(statistics.median, zip(*rows, strict=True))
    return steps, times


def reuse() -> None:
    """Race the 12-site Ising ring at h = 0.8 to 1e-3, with and without replicas."""
    print("| Sampler | Optimiser | reuse_ess | Steps | Seconds |\n|---|---|---:|---:|---:|")
    for n_replicas, kind in ((8, "adam"), (1, "sr")):
        for share in (0, 0.9):
            config = {
                "system": on_lattice("ising", "chain", [12], h=0.8),
                "model": {"kind": "rbm", "alpha": 2},
                "sampler": {"n_samples": 1024, "n_replicas": n_replicas, "reuse_ess": share},
                "optimizer": {"kind": kind},
            }
            steps, seconds = race(config, ising_ring(12, 0.8), 1e-3, seeds=3)
            print(
                f"| {n_replicas} replicas | {kind} | {share} | {steps} | {seconds:.2f} |",
                flush=True,
            )


def fit() -> None:
    """Fit the 4x4 Heisenberg state, and race to 1e-3 from there and from nothing."""
    import vmc

    system, (exact,), *_ = TARGETS["heisenberg_4x4"]
    with tempfile.TemporaryDirectory() as folder:
        fitted = vmc.solve({"system": system, "fit": {"data": "exact"}, "output": Path(folder)})
        starts = {"a fit": {"init_from": folder}, "nothing": {}}
        steps = {
            name: race({"system": system, "run": run}, exact, 1e-3)[0]
            for name, run in starts.items()
        }
    print(
        f"Fidelity of the fit: {fitted.fit['train']['fidelity']:.6f}. Steps to 1e-3 from: {steps}"
    )


def main() -> None:
    """Print the results."""
    parts: dict[str, Callable[[], None]] = {"reuse": reuse, "fit": fit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all if left out")
    os.environ["OMP_NUM_THREADS"] = "1"
    import vmc

    vmc.start()
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
