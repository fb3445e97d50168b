"""The ranks of a job as the host sees them: start-up, small messages, shared errors."""

from __future__ import annotations

import array
import functools
import itertools
import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from vmc.errors import InputError, VmcError
from vmc.parallel.launcher import Launch, detect_launch
from vmc.parallel.library import family, load_mpi, unlink_shared_memory

T = TypeVar("T")

# MPI counts in 32 bits.
_LONGEST_MESSAGE = 2**30


@dataclass(frozen=True, eq=False)
class World:
    """The ranks of the job. Messages are JSON, so no rank ever loads a pickle."""

    rank: int = 0
    size: int = 1
    mpi: Any = None
    """An mpi4py communicator for the host's messages alone; None in one process."""

    @property
    def is_root(self) -> bool:
        """Whether this is the rank that reads, writes and prints."""
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Return every rank's JSON-like value, on every rank."""
        message = json.dumps(value).encode()
        if self.size == 1:
            return [json.loads(message)]
        lengths = array.array("q", [0] * self.size)
        self.mpi.Allgather(array.array("q", [len(message)]), lengths)
        joined = bytearray(sum(lengths))
        self.mpi.Allgatherv(message, [joined, list(lengths)])
        ends = itertools.accumulate(lengths)
        return [json.loads(joined[end - n : end]) for end, n in zip(ends, lengths, strict=True)]

    def first(self, value: T) -> T | None:
        """Return the JSON-like value of the lowest rank whose value is true, if there is one."""
        return next(filter(None, self.gather(value)), None)

    def largest(self, *numbers: float) -> list[float]:
        """Return the maximum of each finite number over the ranks: cheap enough for every step."""
        values = array.array("d", numbers)
        if self.size > 1:
            from mpi4py import MPI

            self.mpi.Allreduce(MPI.IN_PLACE, values, op=MPI.MAX)
        return values.tolist()

    def broadcast(self, data: bytes) -> bytes:
        """Return rank 0's bytes."""
        if self.size == 1:
            return data
        length = array.array("q", [len(data)])
        self.mpi.Bcast(length)
        buffer = memoryview(bytearray(data if self.is_root else length[0]))
        for start in range(0, len(buffer), _LONGEST_MESSAGE):
            self.mpi.Bcast(buffer[start : start + _LONGEST_MESSAGE])
        return buffer.tobytes()

    def collect(self, data: bytes) -> bytes:
        """Join the ranks' bytes, which have one length, on rank 0. The others get none."""
        if self.size == 1:
            return data
        joined = bytearray(len(data) * self.size * self.is_root)
        self.mpi.Gather(data, joined if self.is_root else None)
        return bytes(joined)

    def scatter(self, data: bytes, length: int) -> bytes:
        """Invert `collect`, for parts of this length."""
        if self.size == 1:
            return data
        part = bytearray(length)
        self.mpi.Scatter(data if self.is_root else None, part)
        return bytes(part)

    def from_root(self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0, and give all ranks its JSON-like value or its error."""
        value = failure = None
        if self.is_root:
            try:
                value = action()
            except VmcError as error:
                failure = _described(error)
        value, failure = json.loads(self.broadcast(json.dumps([value, failure]).encode()))
        if failure is not None:
            raise _rebuilt(*failure)
        return value  # type: ignore[return-value]

    def raise_first(self, raised: VmcError | None) -> NoReturn:
        """Raise on all ranks the error of the lowest rank that has one. Some rank must."""
        raise _rebuilt(*next(filter(None, self.gather(_described(raised) if raised else []))))

    @contextmanager
    def agreeing(self) -> Iterator[None]:
        """Raise a block's InputError on all ranks. The block must hold no collective."""
        raised = None
        try:
            yield
        except InputError as error:
            raised = error
        messages = self.gather(None if raised is None else str(raised))
        failed = [rank for rank, message in enumerate(messages) if message is not None]
        if len(failed) == self.size:
            raise raised or InputError(messages[0])
        if failed:
            if raised is not None and raised.__cause__ is not None:
                # Users' code that raises on some ranks only is a failure, not bad input.
                self.fail(raised.__cause__)
            self.gather(None)
            raise InputError(f"{messages[failed[0]]} (on rank {failed[0]})")

    def abort(self, code: int = 1) -> NoReturn:
        """End all ranks now."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        if self.mpi is not None:
            time.sleep(0.2)  # The launcher drops output that it has not yet forwarded.
            self.mpi.Abort(code)
        os._exit(code)

    def fail(self, error: BaseException) -> NoReturn:
        """Print this rank's traceback and end the job, since the others would wait for ever."""
        lines = "".join(traceback.format_exception(error))
        print(f"vmc: rank {self.rank} of {self.size} failed:\n{lines}", file=sys.stderr)
        self.abort()

    @contextmanager
    def aborting(self) -> Iterator[None]:
        """End the job if this rank alone leaves the block, even by `sys.exit`."""
        try:
            yield
        except VmcError:
            raise
        except BaseException as error:
            if self.size > 1:
                self.fail(error)
            raise


def _described(error: VmcError) -> list[str]:
    return [type(error).__name__, str(error)]


def _rebuilt(name: str, message: str) -> VmcError:
    return {kind.__name__: kind for kind in VmcError.__subclasses__()}.get(name, VmcError)(message)


_GROUPS: list[World] = []


def world() -> World:
    """Return the ranks that work together: those of the job, or within `in_groups` this rank's."""
    return _GROUPS[-1] if _GROUPS else _whole_job()


@contextmanager
def in_groups(size: int) -> Iterator[World]:
    """Within the block, let so many neighbouring ranks be each other's whole `world`."""
    ranks = group = world()
    if size < ranks.size:
        group = World(ranks.rank % size, size, ranks.mpi.Split(*divmod(ranks.rank, size)))
    _GROUPS.append(group)
    try:
        yield group
    finally:
        _GROUPS.pop()


@functools.cache
def _whole_job() -> World:
    """Join the job that the launcher started. A process started alone never loads MPI."""
    launch = detect_launch()
    if "mpi4py.MPI" not in sys.modules and (launch is None or launch.size == 1):
        return World()
    try:
        MPI = load_mpi()
    except (ImportError, RuntimeError, OSError) as error:
        assert launch is not None
        raise InputError(
            f"This job was started by {launch.name}, but mpi4py cannot load an MPI library "
            f"({str(error).splitlines()[0]}). Load your cluster's MPI module, or install the "
            "'mpich' extra and use the mpirun that comes with it."
        ) from None
    vendor = MPI.get_vendor()[0]
    if not MPI.Is_initialized():
        # This pair dies as MPI starts, with no word of the cause.
        if launch and (family(launch.name), family(vendor)) == ("Open MPI", "MPICH"):
            raise _wrong_launcher(launch, vendor, "cannot join them")
        MPI.Init_thread()
    if launch and launch.size not in (None, size := MPI.COMM_WORLD.Get_size()):
        raise _wrong_launcher(launch, vendor, f"sees {size}, so each would run the whole job alone")
    if MPI.COMM_WORLD.Get_size() == 1:
        return World()
    joined = World(MPI.COMM_WORLD.Get_rank(), MPI.COMM_WORLD.Get_size(), MPI.COMM_WORLD.Clone())
    sys.excepthook = lambda kind, error, frames: joined.fail(error)
    joined.mpi.Barrier()
    unlink_shared_memory()
    return joined


def _wrong_launcher(launch: Launch, vendor: str, symptom: str) -> InputError:
    return InputError(
        f"Wrong launcher: {launch.name} started {launch.size} processes, but the MPI library "
        f"({vendor}) {symptom}. Use the mpirun that belongs to {vendor} (after `make install` "
        "without a system MPI: .venv/bin/mpirun), or give srun the right --mpi option."
    )
