"""Times one contender on one case, in a process of its own, and prints JSON.

Usage: python -m benchmarks.speed.worker CASE vmc VARIANT | CASE netket DRIVER CHUNK_SIZE

With TAKES_TURNS in its environment, it says when it has compiled, and waits for a line of input.
"""

import importlib
import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.speed.cases import CASES, DIAG_SHIFT, GPU_CASES, LEARNING_RATE, Case

PHASES = ("sampling", "local_energy", "update", "step")
WARM_UP_STEPS = 2
NETKET_DRIVERS = ("SR on the fly", "SR pytree", "VMC_SR", "VMC_SR on the fly")
ADAPTED = "vmc.netket"

TAKES_TURNS, READY = "VMC_BENCHMARK_TAKES_TURNS", "ready"


def _steps(case: Case) -> Iterator[int]:
    for step in range(WARM_UP_STEPS + case.n_steps):
        if step == WARM_UP_STEPS and TAKES_TURNS in os.environ:
            print(READY, flush=True)
            input()
        yield step


def time_vmc(case: Case, variant: str) -> list[dict[str, float]]:
    """Return the seconds of each phase of each step."""
    from vmc.algorithms.schedules import Progress
    from vmc.job.entry import prepare

    with tempfile.TemporaryDirectory() as unused:
        plan = prepare(case.config | {"output": unused}, case.variants[variant])
    state, rows = plan.algorithm.init(plan.psi), []
    # A GPU times the phases of some steps only, which then take longer.
    plan.algorithm.timed_every = 3
    for step in _steps(case):
        state, metrics, _ = plan.algorithm.advance(
            state, plan.algorithm.controls(Progress(step, 0))
        )
        rows.append({phase: metrics[f"{phase}_seconds"] for phase in PHASES} | metrics)
    return rows


def time_netket(case: Case, name: str, chunk_size: int | None) -> list[dict[str, float]]:
    """Return the seconds of each step. NetKet's phases are timed beside it, not within it."""
    import jax
    import netket as nk

    hamiltonian, sampler, model = case.in_netket()
    n_samples = case.config["sampler"]["n_samples"]
    adapter = importlib.import_module(ADAPTED) if name == ADAPTED else None
    state = (adapter or nk.vqs).MCState(
        sampler, model, n_samples=n_samples, n_discard_per_chain=0, seed=0, sampler_seed=0
    )
    state.chunk_size = chunk_size
    optimizer = nk.optimizer.Sgd(LEARNING_RATE)
    if name.startswith("VMC_SR"):
        options = {"diag_shift": DIAG_SHIFT, "use_ntk": True, "on_the_fly": name != "VMC_SR"}
        driver = nk.driver.VMC_SR(hamiltonian, optimizer, variational_state=state, **options)
    else:
        forms = nk.optimizer.qgt
        qgt = forms.QGTOnTheFly if name == "SR on the fly" else forms.QGTJacobianPyTree
        sr = (
            adapter.SR(diag_shift=DIAG_SHIFT)
            if adapter
            else nk.optimizer.SR(qgt, diag_shift=DIAG_SHIFT)
        )
        driver = nk.driver.VMC(hamiltonian, optimizer, variational_state=state, preconditioner=sr)

    def seconds(action: Any) -> float:
        start = time.perf_counter()
        jax.block_until_ready((action(), state.parameters))
        return time.perf_counter() - start

    steps = [
        {"step": seconds(lambda: driver.run(1, out=None, show_progress=False))}
        for _ in _steps(case)
    ]
    peak = peak_mib()
    sampling = min(seconds(state.sample) for _ in range(2))
    local = min(seconds(lambda: state.local_estimators(hamiltonian).data) for _ in range(2))
    energy = state.expect(hamiltonian).mean.real.item()
    shared = {"sampling": sampling, "local_energy": local, "energy": energy}
    return [r | shared | {"update": r["step"] - sampling - local, "peak": peak} for r in steps]


def peak_mib() -> float:
    """Return the most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(case: str, contender: str, variant: str, chunk_size: str = "0") -> None:
    """Print the median seconds by phase, the last energy and the peak memory."""
    chosen = (CASES | GPU_CASES)[case]
    if contender == "vmc":
        rows = [
            row | {"step": row["step_seconds"], "peak": peak_mib()}
            for row in time_vmc(chosen, variant)
        ]
    else:
        rows = time_netket(chosen, variant, int(chunk_size) or None)
    medians = {phase: np.nanmedian([r[phase] for r in rows[WARM_UP_STEPS:]]) for phase in PHASES}
    print(json.dumps(medians | {key: rows[-1][key] for key in ("energy", "peak")}))


if __name__ == "__main__":
    main(*sys.argv[1:])
