"""Counts the collectives of real steps, and prints them as JSON.

Usage: mpirun -n N python -m benchmarks.scaling_traffic. On one rank it also times the arithmetic.
"""

import json
import os
import tempfile
import time
from typing import Any

CASE = {
    "system": {"kind": "heisenberg", "lattice": {"kind": "square", "size": [6, 6]}},
    "model": {"kind": "rbm", "alpha": 2, "dtype": "real", "bias": True, "symmetry": "none"},
    "sampler": {"n_samples": 2048, "n_chains": 1024, "n_burn_in": 4},
}
_SR = {"kind": "sr", "learning_rate": 0.01, "diag_shift": 0.01}
VARIANTS: dict[str, dict[str, Any]] = {
    "Adam": {"optimizer": {"kind": "adam"}},
    "KFAC": {"optimizer": {"kind": "kfac", "inversion_interval": 1}},
    "SR, on the fly (CG)": {"optimizer": _SR | {"qgt": "on_the_fly"}},
    "SR, dense": {"optimizer": _SR | {"qgt": "dense"}},
    "SPRING, sample space": {
        "optimizer": _SR | {"qgt": "sample_space", "momentum": 0.9, "max_step": 0.2}
    },
    "SR, sample space, whole Jacobian": {
        "optimizer": _SR | {"qgt": "sample_space"},
        "run": {"kernels": "general"},
    },
}


class Counting:
    """An mpi4py communicator that notes the kind and the bytes of each collective."""

    def __init__(self, comm: Any, calls: list[tuple[str, int]]) -> None:
        self._comm, self._calls = comm, calls

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._comm, name)
        if name not in ("Allreduce", "Allgather", "Alltoall"):
            return found

        def counted(sent: Any, received: Any, **options: Any) -> None:
            self._calls.append((name, memoryview(received).nbytes))
            found(sent, received, **options)

        return counted


def replicated_seconds(plan: Any) -> float:
    """Return the processor time of the direct solve, which every rank repeats."""
    import jax
    import numpy as np

    from vmc.preconditioners.solvers import Equations, cholesky

    optimizer = plan.config.optimizer
    if optimizer.get("solver", None) != "cholesky":
        return 0.0
    n = plan.n_parameters if optimizer.qgt == "dense" else plan.config.sampler.n_samples
    solve = jax.jit(
        lambda matrix, b: cholesky(
            Equations(
                matrix.dot,
                b,
                plan.context.comm,
                None,
                0,
                None,
                lambda: matrix,
                plan.psi.ansatz.backend,
            )
        )
    )
    arguments = jax.device_put((np.eye(n) + 0.5, np.ones(n)))
    jax.block_until_ready(solve(*arguments))
    started = time.process_time()
    jax.block_until_ready(solve(*arguments))
    return time.process_time() - started


def main() -> None:
    """Take two steps with each variant, and report the second."""
    # Both transports send the same buffers, but only this one's can be seen from Python.
    os.environ["VMC_COLLECTIVES"] = "mpi4py"
    from vmc.job import entry

    comm, calls, found = entry.start(), [], {}
    from vmc.algorithms.driver import Budget, train

    if comm.size > 1:
        comm._transport._comm = Counting(comm._transport._comm, calls)
        object.__setattr__(comm.world, "mpi", Counting(comm.world.mpi, calls))
    for name, tables in VARIANTS.items():
        with tempfile.TemporaryDirectory() as unused:
            plan = entry.prepare(CASE | tables | {"output": unused})
        state = train(plan.algorithm, plan.algorithm.init(plan.psi), Budget(1))
        calls.clear()
        started = time.process_time()
        train(plan.algorithm, state, Budget(2))
        found[name] = {"calls": list(calls), "seconds": time.process_time() - started}
        if comm.size == 1:
            found[name]["replicated"] = replicated_seconds(plan)
    if comm.rank == 0:
        print(json.dumps(found))


if __name__ == "__main__":
    main()
