"""Times steps on this host's GPU, beside their predictions and NetKet's fastest driver."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from benchmarks.speed.cases import GPU_CASES
from benchmarks.speed.worker import NETKET_DRIVERS, PHASES, READY, TAKES_TURNS

Times = dict[str, float]
_WORKER = [sys.executable, "-m", "benchmarks.speed.worker"]


def in_turns(
    contenders: Sequence[Sequence[str]], environment: Mapping[str, str], seconds: float
) -> list[Times | None]:
    """Let workers compile side by side, and time one after the other. None is one that failed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = os.environ | environment | {TAKES_TURNS: "1"}
    with ExitStack() as stack:
        workers = [
            stack.enter_context(subprocess.Popen([*_WORKER, *each], env=env, **pipes))
            for each in contenders
        ]
        limit = threading.Timer(seconds, lambda: [worker.kill() for worker in workers])
        stack.callback(limit.cancel)
        limit.start()
        for worker in workers:
            next((line for line in worker.stdout if line.strip() == READY), None)
        return [*map(_times_of, workers)]


def _times_of(worker: subprocess.Popen) -> Times | None:
    with suppress(BrokenPipeError):
        output, _ = worker.communicate("\n")
        return None if worker.returncode else json.loads(output.splitlines()[-1])
    return None


def measured(
    environment: Mapping[str, str], seconds: float
) -> dict[str, tuple[Times | None, Times]]:
    """Return for each case our phases, and the step of each of NetKet's drivers that finished."""
    ours = in_turns([(name, "vmc", "default kernels") for name in GPU_CASES], environment, seconds)
    races = [name for name, case in GPU_CASES.items() if case.in_netket]
    drivers = [(name, "netket", driver) for name in races for driver in NETKET_DRIVERS]
    theirs = dict(zip(drivers, in_turns(drivers, environment, seconds), strict=True))
    return {
        name: (times, {key[2]: t["step"] for key, t in theirs.items() if t and key[0] == name})
        for name, times in zip(GPU_CASES, ours, strict=True)
    }


def described(ours: Times, theirs: Times, predicted: str) -> tuple[str, str]:
    """Return the outcome and the details of a report's row."""
    outcome = f"{1e3 * ours['step']:.1f} ms; predicted for an H100: {predicted}"
    details = ", ".join(f"{phase} {1e3 * ours[phase]:.1f}" for phase in PHASES[:-1])
    if theirs:
        outcome += f"; {min(theirs.values()) / ours['step']:.1f} times as fast as NetKet"
        details += "; NetKet's " + ", ".join(f"{k} {1e3 * step:.1f}" for k, step in theirs.items())
    return outcome, details
