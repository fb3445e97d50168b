"""Reasons to stop that come from outside: signals, and the end of the job's time."""

import math
import os
import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from vmc.errors import InputError

_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
_LONGEST_MARGIN_SECONDS = 60.0
_received: list[signal.Signals] = []


def _note(number: int, _: FrameType | None) -> None:
    # A handler can do no more: all ranks must stop at one step.
    if number == signal.SIGINT and number in _received:
        raise KeyboardInterrupt
    _received.append(signal.Signals(number))


def catch_signals() -> None:
    """From now on, note a signal and go on. A second SIGINT still interrupts at once."""
    for number in _SIGNALS:
        signal.signal(number, _note)


@contextmanager
def catching_signals() -> Iterator[None]:
    """Catch signals within the block, if this thread may."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.getsignal(number) for number in _SIGNALS}
    catch_signals()
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        _received.clear()


def received_signal() -> int:
    """Return the number of the first signal that this rank caught, or 0."""
    return _received[0] if _received else 0


def parse_walltime(text: str) -> int:
    """Return the seconds in HH:MM:SS, or in D-HH:MM:SS."""
    match = re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,6}):([0-5]?\d):([0-5]?\d)", text.strip())
    days, hours, minutes, seconds = map(int, match.groups("0")) if match else (0, 0, 0, 0)
    if not (total := ((days * 24 + hours) * 60 + minutes) * 60 + seconds):
        raise InputError(
            f"--walltime is '{text}'. Write it as HH:MM:SS, above 0, such as 00:30:00."
        )
    return total


def deadline(seconds_left: float | None) -> float:
    """Return the `time.monotonic` by which the last step must end, with time left to save it."""
    left = math.inf if seconds_left is None else seconds_left
    end = os.environ.get("SLURM_JOB_END_TIME", "")
    # An end that has passed is stale: the job's limit was raised.
    if end.isdigit() and int(end) > time.time():
        left = min(left, int(end) - time.time())
    return time.monotonic() + left - min(_LONGEST_MARGIN_SECONDS, left / 10)
