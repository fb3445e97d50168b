"""Time to a relative error of 1e-3 for the CNN on the 4x4 Heisenberg model, on one core.

Each optimiser runs at several constant learning rates, and its best counts. The error is
that of the exactly summed energy, which is computed off the clock.
"""

import argparse
import os
import tempfile
from typing import Any

EXACT, TOLERANCE, CHECK_EVERY = -44.9139328, 1e-3, 2
SYSTEM = {"kind": "heisenberg", "lattice": {"kind": "square", "size": [4, 4]}}
CONTENDERS: dict[str, tuple[dict[str, Any], tuple[float, ...]]] = {
    "KFAC": ({"kind": "kfac"}, (0.025, 0.015)),
    "KFAC, factors alone": (
        {"kind": "kfac", "refinements": 0, "diag_shift": 0.01, "momentum": 0.5, "max_step": 0.2},
        (0.003, 0.002),
    ),
    "SPRING": (
        {"kind": "sr", "momentum": 0.8, "diag_shift": 1e-3, "max_step": 0.3},
        (0.025, 0.015),
    ),
    "SR": ({"kind": "sr", "diag_shift": 1e-3, "max_step": 0.3}, (0.025, 0.015)),
    "Adam": ({"kind": "adam"}, (0.02, 0.03, 0.01, 0.003)),
}


def time_to_accuracy(
    optimizer: dict[str, Any], rates: tuple[float, ...], seed: int, limit: float
) -> tuple[float, int, float]:
    """Return the seconds, steps and learning rate of the fastest run; infinite if none arrives."""
    import jax

    from vmc.algorithms.schedules import Progress
    from vmc.job import entry
    from vmc.samplers.chains import Chains
    from vmc.samplers.exact import ExactSum

    config = {"seed": seed, "system": SYSTEM, "model": {"kind": "cnn"}}
    with tempfile.TemporaryDirectory() as unused:
        plan = entry.prepare(
            config | {"output": unused, "optimizer": optimizer | {"learning_rate": 0}}
        )
    loop = plan.algorithm
    everything = Chains(ExactSum(plan.system.space), 0, loop.chains.comm)
    basis, matrix = everything.scatter(), _hamiltonian()
    amplitudes = jax.jit(lambda psi: jax.numpy.exp(psi.log_amplitudes(basis.walkers)))

    def error(psi: Any) -> float:
        vector = jax.device_get(amplitudes(psi))
        return 1 - (vector @ (matrix @ vector)) / (vector @ vector) / EXACT

    first, best = loop.init(plan.psi), (float("inf"), 0, 0.0)
    loop.advance(first, loop.controls(Progress(0, 0)))
    for rate in rates:
        state, seconds = first, 0.0
        while seconds < min(limit, best[0]):
            controls = loop.controls(Progress(state.step, 0)) | {"learning_rate": rate}
            outcome = loop.advance(state, controls)
            state, seconds = outcome.state, seconds + outcome.metrics["step_seconds"]
            if state.step % CHECK_EVERY == 0 and error(state.psi) < TOLERANCE:
                best = min(best, (seconds, state.step, rate))
    return best


def _hamiltonian() -> Any:
    """Return the sparse matrix with the sign rule applied, as the model sees it."""
    import netket as nk

    hilbert = nk.hilbert.Spin(0.5, 16, total_sz=0)
    return nk.operator.Heisenberg(hilbert, nk.graph.Square(4), sign_rule=True).to_sparse()


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--limit", type=float, default=20, help="seconds for each run")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    import vmc

    vmc.start()
    print("| Optimiser | Seconds | Steps | Learning rate |\n|---|---:|---:|---:|")
    for name, (optimizer, rates) in CONTENDERS.items():
        seconds, steps, rate = time_to_accuracy(optimizer, rates, options.seed, options.limit)
        row = f"{seconds:.1f} | {steps} | {rate}" if steps else f"over {options.limit:g} | | any"
        print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
