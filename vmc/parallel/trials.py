"""Tries each collective that the engine uses, and knows what it must give."""

import statistics
import time
from typing import NamedTuple

import jax
import numpy as np

from vmc.parallel.transports import Transport

COLLECTIVES = ("sum", "max", "gather", "alltoall")


class CollectiveTrial(NamedTuple):
    """What one rank has found."""

    seconds: float
    """The median."""
    is_right: bool


def tried(
    transport: Transport, name: str, rank: int, size: int, n_bytes: int, repeats: int
) -> CollectiveTrial:
    """Run a collective that fills about so many bytes. All ranks must call it."""
    length = max(n_bytes // 8 // (1 if name in ("sum", "max") else size), 1)
    ramp, ranks = np.arange(length, dtype=float), np.arange(size)[:, None]
    sent, expected = {
        "sum": (ramp + rank, size * ramp + ranks.sum()),
        "max": (ramp + rank, ramp + size - 1),
        "gather": (ramp + rank, ramp + ranks),
        "alltoall": (ramp + rank * size + ranks, ramp + ranks * size + rank),
    }[name]
    collective, message, seconds = jax.jit(getattr(transport, name)), jax.device_put(sent), []
    for _ in range(repeats):
        started = time.perf_counter()
        received = collective(message).block_until_ready()
        seconds.append(time.perf_counter() - started)
    return CollectiveTrial(statistics.median(seconds), np.array_equal(received, expected))
