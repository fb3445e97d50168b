"""Checks that all ranks of a script make the same calls, which would otherwise hang or mix."""

import atexit
import enum
import functools

from vmc.errors import VmcError
from vmc.parallel.world import world


class Call(enum.IntEnum):
    """What a rank is about to do with the others."""

    CREATE_A_STATE = enum.auto()
    SAMPLE = enum.auto()
    EVALUATE = enum.auto()
    USE_THE_QGT = enum.auto()
    RUN_CALLBACKS = enum.auto()
    EXIT = enum.auto()


def together(call: Call, number: float = 0) -> tuple[float, float]:
    """Meet the other ranks, and return the least and the greatest of their numbers."""
    _meet_at_exit()
    ranks = world()
    last, first, greatest, least = ranks.largest(call, -call, number, -number)
    if last != -first:
        one, other = (Call(int(abs(n))).name.lower().replace("_", " ") for n in (first, last))
        ranks.fail(
            VmcError(
                f"One rank is about to {one}, and another to {other}. All ranks must make the same "
                "calls: compute outside `if rank == 0`, and only print or write inside it."
            )
        )
    return -least, greatest


@functools.cache
def _meet_at_exit() -> None:
    atexit.register(together, Call.EXIT)
