"""Whether a person is watching the output."""

import os
import sys

import psutil

from vmc.parallel.launcher import MPIRUNS, detect_launch

_LAUNCHERS = (*MPIRUNS, "srun")


def shows_on_terminal() -> bool:
    """Return whether what this process prints ends up on a terminal.

    A rank's own output misleads: MPICH always gives it a pipe, and Open MPI always a
    pseudo-terminal. So ask where the launcher's output goes.
    """
    if os.environ.get("TERM") == "dumb":
        return False
    if detect_launch() is None:
        return sys.stdout.isatty()
    try:
        launchers = [p for p in psutil.Process().parents() if p.name().startswith(_LAUNCHERS)]
        inner = os.readlink("/proc/self/fd/1")
        outer = os.readlink(f"/proc/{launchers[-1].pid}/fd/1")
    except (IndexError, OSError, psutil.Error):
        return False
    return not os.path.isfile(inner) and outer.startswith(("/dev/pts/", "/dev/tty"))
