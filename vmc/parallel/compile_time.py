"""A clock that stands while JAX compiles, so that a first call shows the speed of later ones."""

import functools
import math
import threading
import time

import jax.monitoring

_spans: list[tuple[float, float, float]] = [(-math.inf, -math.inf, 0.0)]
"""When each stretch of compiling began and ended, and the seconds of all up to its end."""
_lock = threading.Lock()


def _note(event: str, start_time: float, end_time: float, **details: str | int) -> None:
    if not event.startswith("/jax/core/compile/"):
        return
    # Compilations nest, and on several threads they overlap.
    with _lock:
        while _spans[-1][1] >= start_time:
            began, ended, _ = _spans.pop()
            start_time, end_time = min(began, start_time), max(ended, end_time)
        _spans.append((start_time, end_time, _spans[-1][2] + end_time - start_time))


@functools.cache
def _listen() -> None:
    jax.monitoring.register_event_time_span_listener(_note)


def compiling_seconds() -> float:
    """Return the time spent on tracing, lowering and compiling since the first call."""
    _listen()
    with _lock:
        return _spans[-1][2]


def working_seconds() -> float:
    """Return `time.monotonic`, less the time spent on compiling."""
    return time.monotonic() - compiling_seconds()
