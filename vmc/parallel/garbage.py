"""Imports and tracing make millions of objects that last. Scanning them is a quarter of a start."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_USUAL = gc.get_threshold()
_AT_THE_START = (100_000, 50, 100)


@contextmanager
def collected_rarely() -> Iterator[None]:
    """Collect rarely, unless the program has its own settings, until the end or `collect_again`."""
    is_ours = gc.get_threshold() == _USUAL
    if is_ours:
        gc.set_threshold(*_AT_THE_START)
    try:
        yield
    finally:
        if is_ours:
            collect_again()


def collect_again() -> None:
    """From here on, garbage may hold large arrays."""
    if gc.get_threshold() == _AT_THE_START:
        gc.set_threshold(*_USUAL)
