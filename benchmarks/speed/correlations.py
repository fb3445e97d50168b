"""All-pairs correlations on 10x10 beside NetKet's, operator by operator: part of `make bench`.

Both sides take the same real RBM and 1,024 samples, on one core, after compiling. Building
NetKet's operators is not timed. Further observables are then timed against the correlations.
"""

import itertools
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

from benchmarks.harness import ONE_THREAD
from benchmarks.references import on_lattice
from benchmarks.speed.cases import CASES

CASE = CASES["heisenberg"]
# NetKet takes the same time for each of its 4,950 operators, so a share of them is timed.
N_PAIRS, N_TIMED = 4950, 330
_OF_SPINS = "structure_factor_zz", "structure_factor_xy", "binder", "correlation_ratio"
_HUBBARD = {
    "system": on_lattice("hubbard", "square", [10, 10], u=4, n_up=41, n_down=41),
    "model": {"kind": "pair_product", "symmetry": "none", "spin_flip": 0, "start": "random"},
    "sampler": {"n_samples": 128},
}
FURTHER = [
    (CASE.config, [*_OF_SPINS, "spin_squared", "dimer_correlations"]),
    (
        _HUBBARD,
        [
            "momentum_distribution",
            "connected_density_correlations",
            "renyi2",
            "pairing_by_distance",
        ],
    ),
]


def seconds(action: Callable[[], Any]) -> float:
    """Return the shorter of two calls that follow a first one."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times[1:])


def ours(name: str = "correlations", config: dict[str, Any] = CASE.config) -> float:
    """Time the whole measurement: a batch of samples, their energies, and one observable."""
    from vmc.job import entry
    from vmc.phase import Journal

    tables = {"measure": {"observables": [name], "n_samples": config["sampler"]["n_samples"]}}
    tables["sampler"] = config["sampler"] | {"n_burn_in": 0}
    with tempfile.TemporaryDirectory() as unused:
        plan = entry.prepare(config | tables | {"output": unused})
    state = plan.algorithm.init(plan.psi)
    return seconds(lambda: plan.measurements.take(plan.algorithm.subject(state), Journal()))


def netkets() -> float:
    """Time `expect` on samples that are drawn already, with its fastest kind of operator."""
    import netket as nk
    import numpy as np

    _, sampler, model = CASE.in_netket()
    state = nk.vqs.MCState(sampler, model, n_samples=1024, n_discard_per_chain=0, seed=0)
    exchange = 2 * np.eye(4)[[0, 2, 1, 3]] - np.eye(4)
    pairs = list(itertools.combinations(range(100), 2))[:: N_PAIRS // N_TIMED]
    operators = [nk.operator.LocalOperatorJax(state.hilbert, [exchange], [pair]) for pair in pairs]
    return (
        seconds(lambda: [float(state.expect(op).mean) for op in operators]) * N_PAIRS / len(pairs)
    )


def main() -> None:
    """Print a Markdown table."""
    os.environ.update(ONE_THREAD)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    own, theirs = ours(), netkets()
    print("\n| Correlations | NetKet (s) | vmc (s) | Ratio |\n|---|---:|---:|---:|")
    print(f"| 10x10 | {theirs:.1f} | {own:.2f} | {theirs / own:.0f} |")
    print("\n| Observable | Its time over that of the correlations |\n|---|---:|")
    for config, names in FURTHER:
        usual = ours(config=config)
        for name in names:
            print(f"| {name} | {ours(name, config) / usual:.1f} |", flush=True)


if __name__ == "__main__":
    main()
