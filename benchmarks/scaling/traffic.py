"""Counts what real steps take of a rank, and prints that as JSON.

Usage: mpirun -n N python -m benchmarks.scaling.traffic VARIANT:SAMPLES...
"""

import dataclasses
import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from typing import Any

from benchmarks.references import on_lattice

CASE = {
    "system": on_lattice("heisenberg", "square", [6, 6]),
    "model": {"kind": "rbm", "alpha": 2, "dtype": "real", "bias": True, "symmetry": "none"},
}
VARIANTS: dict[str, dict[str, Any]] = {
    "factored": {"optimizer": {"qgt": "sample_space", "clip": 5}},
    "jacobian": {"optimizer": {"qgt": "sample_space"}, "model": {"kind": "cnn"}},
    "blocks": {"optimizer": {"block_size": 64}, "model": {"kind": "cnn"}},
    "dense": {"optimizer": {"qgt": "dense"}},
    "cg": {"optimizer": {"qgt": "on_the_fly", "tolerance": 1e-4}},
    "kfac": {"optimizer": {"kind": "kfac"}},
}
_COLLECTIVES = ("Allreduce", "Allgather", "Alltoall", "Bcast")


class Ledger:
    """Counts, apart for the solver and the rest of a step."""

    def __init__(self) -> None:
        self.counts, self.part = Counter[str](), "rest"

    def add(self, name: str, amount: float) -> None:
        """Add to the part that is running."""
        self.counts[f"{self.part}_{name}"] += float(amount)


class Counting:
    """An mpi4py communicator that notes each collective, with the bytes that it fills."""

    def __init__(self, comm: Any, ledger: Ledger) -> None:
        self._comm, self._ledger = comm, ledger

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._comm, name)
        if name == "Split":
            return lambda color: Counting(found(color), self._ledger)

        def counted(*buffers: Any, **options: Any) -> None:
            self._ledger.add("calls", 1)
            self._ledger.add("bytes", memoryview(buffers[-1]).nbytes)
            found(*buffers, **options)

        return counted if name in _COLLECTIVES else found


def _in_order(action: Callable[..., None], *values: Any) -> None:
    from jax.experimental import io_callback

    io_callback(action, None, *values, ordered=True)


def count_arithmetic(ledger: Ledger) -> None:
    """Let the CPU's kernels note the operations that their arguments ask of them."""
    import jax.numpy as jnp

    from vmc.kernels import backends

    def note(flops: Any) -> None:
        _in_order(lambda amount: ledger.add("flops", amount), jnp.asarray(flops, float))

    class Counted(backends.NumbaBackend):
        def add_gram(self, gram: Any, indices: Any, rows: Any, columns: Any) -> Any:
            entries = jnp.minimum(indices[: len(rows.inputs)] + 1, len(columns.inputs)).sum()
            note(2 * entries * (rows.inputs.shape[1] + rows.gradients.shape[1]))
            return super().add_gram(gram, indices, rows, columns)

        def subtract_known(self, rows: Any, above: Any, panel: Any) -> Any:
            note(2 * (len(rows) - panel.top) * panel.left * panel.width)
            return super().subtract_known(rows, above, panel)

        def divide(self, rows: Any, block: Any, panel: Any) -> Any:
            note((panel.width / 3 + len(rows) - panel.top - panel.height) * panel.width**2)
            return super().divide(rows, block, panel)

    backends.BACKENDS["numba"] = Counted()


def one_step(variant: str, n_samples: int, ledger: Ledger) -> dict[str, Any]:
    """Take a step, and return its counts and the estimates. All ranks share any whole matrix."""
    from vmc.algorithms.descent import Descent
    from vmc.algorithms.driver import Budget, train
    from vmc.job import entry
    from vmc.preconditioners import cost
    from vmc.spaces.base import probe_states

    sampler = {"n_samples": n_samples, "n_chains": n_samples // 2, "n_burn_in": 2}
    with tempfile.TemporaryDirectory() as unused:
        plan = entry.prepare(CASE | VARIANTS[variant] | {"sampler": sampler, "output": unused})
    usual, comm, found = plan.algorithm, plan.context.comm, dict[str, Any]()
    inner = usual.rule.preconditioner
    if hasattr(inner, "method"):
        method = inner.method
        method = method if method.dealing else dataclasses.replace(method, group_size=comm.size)
        inner = dataclasses.replace(inner, method=method)
        sizes = cost.sizes_of(plan.psi, probe_states(plan.system.space, 1), n_samples, 1.0)
        found["estimate"] = cost.work(method, sizes, comm.size)._asdict()

    class Marked:
        init, prepared, shortened = inner.init, inner.prepared, inner.shortened

        def update(self, *arguments: Any) -> Any:
            _in_order(lambda: setattr(ledger, "part", "solver"))
            direction = inner.update(*arguments)
            _in_order(lambda: setattr(ledger, "part", "rest"))
            return direction

    descent = Descent(usual.chains, usual.objective, usual.rule._replace(preconditioner=Marked()))
    state = descent.init(plan.psi)
    _, batch = descent.draw(state, 0)
    arguments = (
        state,
        batch,
        descent.local_values(plan.psi, batch),
        Budget(1).controls(descent, state),
    )
    memory = descent.update.lower(*arguments, comm).compile().memory_analysis()
    ledger.counts.clear()
    train(descent, state, Budget(1))
    return found | ledger.counts | {"temporary_bytes": memory.temp_size_in_bytes}


def main() -> None:
    """Print one line, with an entry for each argument."""
    # Both transports send the same buffers, but only this one's can be seen from Python.
    os.environ["VMC_COLLECTIVES"] = "mpi4py"
    import vmc

    comm, ledger = vmc.start(), Ledger()
    count_arithmetic(ledger)
    if comm.size > 1:
        comm.transport.comm = Counting(comm.transport.comm, ledger)
        object.__setattr__(comm.world, "mpi", Counting(comm.world.mpi, ledger))
    pairs = (argument.split(":") for argument in sys.argv[1:])
    found = [one_step(variant, int(n_samples), ledger) for variant, n_samples in pairs]
    if comm.rank == 0:
        print(json.dumps(found))


if __name__ == "__main__":
    main()
