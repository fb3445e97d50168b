"""From the launch to the end of a quench, beside NetKet's TDVP: a part of `make bench`.

Each contender has one core, and runs twice; the second run finds the compiled code of the first.
NetKet's ground state comes free, by diagonalisation or from an earlier run that is not timed.
"""

import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import on_one_core
from benchmarks.ising_quenches import QUENCHES, TIMES, TOLERANCE

QUENCH = QUENCHES["sudden"]
NETKET_STATES = ("all amplitudes", "RBMSymm, summed", "RBMSymm, sampled")
NETKET_STEP = 0.025  # With twice this step, it leaves the tolerance.


def with_vmc() -> list[float]:
    """Return the magnetisations of a run with the defaults."""
    import vmc

    with tempfile.TemporaryDirectory() as folder:
        found = vmc.solve(QUENCH.config | {"output": folder}).evolution
    return found["observables"]["magnetization_x"]["mean"]


def _netkets_ground_state(name: str, before: Any, graph: Any, stored: Path) -> Any:
    import flax
    import jax
    import netket as nk

    hilbert = before.hilbert
    if name == "all amplitudes":
        state = nk.vqs.FullSumState(hilbert, nk.models.LogStateVector(hilbert, param_dtype=complex))
        _, vectors = nk.exact.lanczos_ed(before, compute_eigenvectors=True)
        state.parameters = {"logstate": np.log(vectors[:, 0] + 0j)}
        return state
    init = jax.nn.initializers.normal(0.05)
    model = nk.models.RBMSymm(
        graph.translation_group(), alpha=4, param_dtype=complex, kernel_init=init
    )
    state = nk.vqs.FullSumState(hilbert, model, seed=0)
    if not stored.exists():
        sr = nk.optimizer.SR(diag_shift=1e-4, holomorphic=True)
        driver = nk.VMC(before, nk.optimizer.Sgd(0.01), variational_state=state, preconditioner=sr)
        driver.run(300, show_progress=False)
        stored.write_bytes(flax.serialization.to_bytes(state.variables))
    if name.endswith("sampled"):
        sampler = nk.sampler.MetropolisLocal(hilbert, n_chains=256)
        state = nk.vqs.MCState(sampler, model, n_samples=4096, seed=0, sampler_seed=0)
    state.variables = flax.serialization.from_bytes(state.variables, stored.read_bytes())
    return state


def with_netket(name: str, folder: Path) -> list[float]:
    """Return the magnetisations that NetKet's TDVP gives."""
    import netket as nk
    import netket.experimental as nkx
    from jax.scipy.sparse.linalg import cg

    (n_sites,), (h_before, h_after, _) = QUENCH.size, QUENCH.fields
    graph, hilbert = nk.graph.Chain(n_sites), nk.hilbert.Spin(0.5, n_sites)
    before, after = (nk.operator.IsingJax(hilbert, graph, h=h) for h in (h_before, h_after))
    field = nk.operator.IsingJax(hilbert, graph, h=-1 / n_sites, J=0.0)
    state = _netkets_ground_state(name, before, graph, folder / "ground.mpack")
    if name == "all amplitudes":
        qgt = nk.optimizer.qgt.QGTOnTheFly(diag_shift=1e-7, holomorphic=True)
        solve = {"qgt": qgt, "linear_solver": partial(cg, tol=1e-4, maxiter=200)}
    else:
        qgt = nk.optimizer.qgt.QGTJacobianDense(holomorphic=True)
        solve = {"qgt": qgt, "linear_solver": nk.optimizer.solver.pinv_smooth(rtol_smooth=1e-7)}
    driver = nkx.TDVP(after, state, nkx.dynamics.Heun(dt=NETKET_STEP), **solve)
    found = [state.expect(field).mean.real]
    for _ in TIMES[1:]:
        driver.run(TIMES[1], out=None, show_progress=False)
        found.append(state.expect(field).mean.real)
    return [*map(float, found)]


def second_run(*arguments: str) -> tuple[float, float]:
    """Return a contender's seconds, and its largest deviation."""
    for _ in range(2):
        started = time.monotonic()
        found = on_one_core("benchmarks.speed.quench_race", *arguments)
        seconds = time.monotonic() - started
    exact = [value for _, value in QUENCH.exact()]
    return seconds, np.abs(np.subtract(found["values"], exact)).max() if found else np.inf


def main() -> None:
    """Print a Markdown table."""
    print("| Contender | Deviation | Seconds | Ratio |\n|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        ours, deviation = second_run("vmc")
        print(f"| vmc | {deviation:.1e} | {ours:.1f} | |", flush=True)
        for name in NETKET_STATES:
            seconds, deviation = second_run(name, folder)
            ratio = f"{seconds / ours:.1f}" if deviation <= TOLERANCE else "not accurate"
            print(f"| NetKet, {name} | {deviation:.1e} | {seconds:.1f} | {ratio} |", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            main()
        case ["vmc"]:
            print(json.dumps({"values": with_vmc()}))
        case [name, folder]:
            print(json.dumps({"values": with_netket(name, Path(folder))}))
