"""Runs a contender in a process of its own, on one core."""

import json
import os
import subprocess
import sys
from typing import Any

LONGEST_SECONDS = 360
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC"), "1")


def on_one_core(module: str, *arguments: str) -> dict[str, Any] | None:
    """Run a module that prints JSON. Return None if it fails, as for lack of memory."""
    core = {min(os.sched_getaffinity(0))}
    try:
        done = subprocess.run(
            [sys.executable, "-m", module, *arguments],
            env=os.environ | ONE_THREAD,
            preexec_fn=lambda: os.sched_setaffinity(0, core),
            capture_output=True,
            text=True,
            timeout=LONGEST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        print(f"  {' '.join(arguments)} took over {LONGEST_SECONDS} s", file=sys.stderr)
        return None
    if done.returncode:
        print(f"  {' '.join(arguments)} failed: {done.stderr[-300:]}", file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])
