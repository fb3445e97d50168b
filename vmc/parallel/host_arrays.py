"""Collectives on NumPy arrays, outside jit. All ranks must make each call."""

import io
from collections.abc import Callable, Iterable

import numpy as np

from vmc.parallel.world import World


def summed(ranks: World, local: np.ndarray) -> np.ndarray:
    """Return the sum over the ranks, on every rank."""
    if ranks.size == 1:
        return local
    total = np.empty_like(local, order="C")
    ranks.mpi.Allreduce(np.ascontiguousarray(local), total)
    return total


def from_root(ranks: World, make: Callable[[], Iterable[np.ndarray]]) -> list[np.ndarray]:
    """Make arrays on rank 0, and give all ranks those or its error."""
    if ranks.size == 1:
        return [*map(np.asarray, make())]
    buffer = io.BytesIO()
    ranks.from_root(lambda: np.savez(buffer, *make()))
    with np.load(io.BytesIO(ranks.broadcast(buffer.getvalue())), allow_pickle=False) as arrays:
        return [*arrays.values()]


def scattered(ranks: World, rows: np.ndarray, n_rows: int) -> np.ndarray:
    """Deal out rank 0's rows in blocks of `n_rows`, repeating them if they are too few.

    The other ranks give an array of the same kind, which needs no rows.
    """
    whole = rows[np.arange(n_rows * ranks.size) % len(rows)] if ranks.is_root else rows[:0]
    like = np.empty((n_rows, *rows.shape[1:]), rows.dtype)
    part = ranks.scatter(whole.tobytes(), like.nbytes)
    return np.frombuffer(part, like.dtype).reshape(like.shape)
