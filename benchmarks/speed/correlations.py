"""All-pairs correlations on 10x10 beside NetKet's, operator by operator: part of `make bench`.

Both sides take the same real RBM and 1,024 samples, on one core, after compiling. Building
NetKet's operators is not timed.
"""

import itertools
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

from benchmarks.harness import ONE_THREAD
from benchmarks.speed.cases import CASES

CASE = CASES["heisenberg"]
# NetKet takes the same time for each of its 4,950 operators, so a share of them is timed.
N_PAIRS, N_TIMED = 4950, 330


def seconds(action: Callable[[], Any]) -> float:
    """Return the shorter of two calls that follow a first one."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times[1:])


def ours() -> float:
    """Time the whole measurement: a batch of samples, their energies, and all pairs."""
    from vmc.job import entry
    from vmc.phase import Journal

    tables = {"measure": {"observables": ["correlations"], "n_samples": 1024}}
    tables["sampler"] = CASE.config["sampler"] | {"n_burn_in": 0}
    with tempfile.TemporaryDirectory() as unused:
        plan = entry.prepare(CASE.config | tables | {"output": unused})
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


if __name__ == "__main__":
    main()
