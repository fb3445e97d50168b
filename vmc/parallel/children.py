"""Runs a check in a process of its own, so that a crash or a hang cannot spoil the job."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence

from vmc.parallel import cards
from vmc.parallel.launcher import without_a_launch
from vmc.parallel.resources import own_share


def fault_of(command: Sequence[str], longest_seconds: float) -> str | None:
    """Run Python on this rank's card, outside the job. Return None, or why it failed."""
    environment = without_a_launch(os.environ) | {
        # This process holds most of the card already.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # The child must import the same vmc, however this process found it.
        "PYTHONPATH": os.pathsep.join(sys.path),
        "JAX_TRACEBACK_FILTERING": "off",
    }
    if (gpu := own_share().gpu) is not None:
        environment = cards.confined_to(gpu, environment)
    try:
        child = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=longest_seconds,
        )
    except subprocess.TimeoutExpired:
        return f"it did not end within {longest_seconds} s"
    except OSError as error:
        return f"no process could be started for it ({error.strerror})"
    if child.returncode < 0:
        return f"its process died ({signal.strsignal(-child.returncode)})"
    last_line = child.stderr.strip().rpartition("\n")[2]
    return (last_line or f"exit code {child.returncode}") if child.returncode else None
