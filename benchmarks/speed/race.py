"""Whole jobs from their launch: the time to a first step, and to an accurate energy.

Each contender starts twice, with an empty cache for compiled code and then with that cache.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.references import LONG_RUNS
from benchmarks.speed.race_worker import NETKET_MODELS, SAMPLES

EXACT, TOLERANCE = LONG_RUNS["heisenberg_6x6"][0], 1e-3
SAMPLES_IN_A_MEAN, LONGEST_SECONDS = 4096, 300


class Times(NamedTuple):
    """Seconds from the launch. A contender that never gets there has `LONGEST_SECONDS`."""

    cold_first_step: float
    first_step: float
    accurate: float
    last_error: float


def _steps(command: list[str], cores: set[int], cache: str) -> Iterator[tuple[float, float]]:
    """Yield the seconds since the launch and the energy of each step. Closing it ends the job."""
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        job = subprocess.Popen(
            [*command, folder],
            env=environment,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            for line in job.stdout or ():
                if line.startswith("ENERGY"):
                    yield time.monotonic() - started, float(line.split()[1])
        finally:
            open(os.path.join(folder, "stop"), "w").close()
            job.communicate()
    if job.returncode:
        sys.exit(f"{' '.join(command)} failed.")


def race(case: str, contender: str, n_cores: int, n_samples: int | None = None) -> Times:
    """Time one contender. Without `n_samples`, stop at the first step."""
    cores = set(sorted(os.sched_getaffinity(0))[:n_cores])
    launcher = ["mpirun", "-n", str(n_cores)] if contender == "vmc" and n_cores > 1 else []
    command = [*launcher, sys.executable, "-m", "benchmarks.speed.race_worker", case, contender]
    with tempfile.TemporaryDirectory() as cache:
        cold, _ = next(_steps(command, cores, cache))
        rows, error = [], float("nan")
        for seconds, energy in _steps(command, cores, cache):
            rows.append((seconds, energy))
            if n_samples is None or seconds > LONGEST_SECONDS:
                break
            if len(rows) >= (window := SAMPLES_IN_A_MEAN // n_samples):
                error = abs(1 - statistics.mean(e for _, e in rows[-window:]) / EXACT)
                if error < TOLERANCE:
                    return Times(cold, rows[0][0], seconds, error)
    return Times(cold, rows[0][0], LONGEST_SECONDS, error)


def _shown(name: str, times: Times) -> Times:
    print(f"  {name}: " + ", ".join(f"{k} {v:.3g}" for k, v in times._asdict().items()), flush=True)
    return times


def to_accuracy() -> Iterator[tuple[str, float, float]]:
    """Yield a title, NetKet's seconds and ours, for each model that NetKet tries."""
    ours = _shown("vmc", race("accuracy", "vmc", 2, SAMPLES["vmc"])).accurate
    for model in NETKET_MODELS:
        theirs = _shown(f"NetKet, {model}", race("accuracy", model, 2, SAMPLES[model])).accurate
        limit = " (it gave up)" if theirs == LONGEST_SECONDS else ""
        yield f"Launch to 1e-3, 6x6 Heisenberg, 2 cores; NetKet with {model}{limit}", theirs, ours


def to_first_step() -> Iterator[tuple[str, float, float]]:
    """Yield the same for the first step of the 10x10 RBM."""
    theirs, ours = (_shown(name, race("heisenberg", name, 1)) for name in ("NetKet", "vmc"))
    yield "Launch to first step, second run", theirs.first_step, ours.first_step
