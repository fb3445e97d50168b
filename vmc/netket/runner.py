"""Runs a NetKet driver with one writer, and with stops that all ranks take together."""

import contextlib
import functools
import io
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import netket as nk
from netket.utils import struct

from vmc.errors import InputError, StoppedError
from vmc.io import checkpoint, files
from vmc.netket.checkpoints import Checkpoint
from vmc.netket.lockstep import Call, together
from vmc.netket.private import AbstractDriver
from vmc.netket.states import MCState, plain
from vmc.parallel.world import world
from vmc.stats import Metrics

_LOGGERS_ORDER = 10
_WRITERS = ("SaveVariationalState", "HDF5Log", "TensorBoardLog", "MLFlowLog", "WandbLog")


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, Iterable) else [value]


def _agree(stop: BaseException | None, rejects: bool = False) -> bool:
    """Raise a stop on all ranks if any has one. Else return whether any rejects the step."""
    _, verdict = together(Call.RUN_CALLBACKS, 2 if stop else rejects)
    if verdict == 2:
        raise stop or nk.callbacks.StopRun("a callback on another rank")
    return bool(verdict)


class _Together(nk.callbacks.AbstractCallback, mutable=True):  # type: ignore[call-arg]
    """Runs this rank's callbacks, and then lets all ranks take the same decision."""

    callbacks: tuple[Any, ...] = struct.field(pytree_node=False)
    order: int = struct.field(pytree_node=False)

    def __init__(self, callbacks: Iterable[Any], order: int) -> None:
        self.callbacks = tuple(sorted(callbacks, key=lambda each: each.callback_order))
        self.order = order

    @property
    def callback_order(self) -> int:
        return self.order

    def _call(self, hook: str, *arguments: object) -> bool:
        stop, rejects = None, False
        for callback in self.callbacks:
            # The later ones must still run: on other ranks, they may wait in a collective.
            try:
                rejects |= getattr(callback, hook)(*arguments) is True
            except nk.callbacks.StopRun as error:
                stop = stop or error
        return _agree(stop, rejects)

    on_run_start = functools.partialmethod(_call, "on_run_start")
    on_step_start = functools.partialmethod(_call, "on_step_start")
    on_compute_update_start = functools.partialmethod(_call, "on_compute_update_start")
    on_compute_update_end = functools.partialmethod(_call, "on_compute_update_end")
    before_parameter_update = functools.partialmethod(_call, "before_parameter_update")
    on_step_end = functools.partialmethod(_call, "on_step_end")

    def on_run_end(self, *arguments: object) -> None:
        for callback in self.callbacks:
            callback.on_run_end(*arguments)

    def on_run_error(self, *arguments: object) -> None:
        for callback in self.callbacks:
            callback.on_run_error(*arguments)


class _Alone:
    """Gives a logger a plain state, with which it can compute without the other ranks."""

    def __init__(self, logger: nk.logging.AbstractLog) -> None:
        self._logger, self._has_logged = logger, False

    def __call__(self, step: int, data: Metrics, state: nk.vqs.MCState = None) -> None:
        self._has_logged = True
        self._logger(step, data, state and plain(state))

    def flush(self, state: nk.vqs.MCState = None) -> None:
        """A call that had finished before takes no step, and must not empty the log of that."""
        if self._has_logged:
            self._logger.flush(state and plain(state))


class _ResumedLog(nk.logging.JsonLog):
    """Holds what an earlier job has logged, until a step is taken. That file then moves aside."""

    def __init__(self, prefix: Path, **intervals: int) -> None:
        self._earlier: Path | None = Path(f"{prefix}.log")
        self._begin = functools.partial(super().__init__, prefix, **intervals)
        try:
            self._begin(mode="append")
        except ValueError:
            self._begin()  # A kill has cut it short.

    def __call__(self, *arguments: object) -> None:
        if self._earlier is not None:
            files.set_aside(self._earlier)
            self._earlier = None
            self._begin()
        super().__call__(*arguments)


def _callbacks(given: list[Any]) -> list[Any]:
    """Return the same number of callbacks on every rank, whatever each rank was given."""
    unfit = nk.callbacks.AutoChunkSize, nk.callbacks.AutoSlurmRequeue
    names = [type(c).__name__ for c in given if isinstance(c, unfit)]
    with world().agreeing():
        if names and world().size > 1:
            raise InputError(
                f"{names[0]} decides on each rank alone. Set chunk_size yourself, and requeue on "
                "the exit code 75 of vmc.netket.Checkpoint."
            )
    given = [c for c in given if world().is_root or type(c).__name__ not in _WRITERS]
    objects = [c for c in given if isinstance(c, nk.callbacks.AbstractCallback)]
    functions = [c for c in given if not isinstance(c, nk.callbacks.AbstractCallback)]

    def go_on(*arguments: object) -> bool:
        wishes = [bool(function(*arguments)) for function in functions]
        return not _agree(None, not all(wishes))

    early = [c for c in objects if c.callback_order < _LOGGERS_ORDER]
    late = [c for c in objects if c.callback_order >= _LOGGERS_ORDER]
    return [_Together(early, 0), go_on, _Together(late, 100)]


def _json_log(prefix: Path, resumes: bool, options: dict[str, Any]) -> Any:
    intervals = {k: v for k, v in options.items() if k in ("save_params_every", "write_every")}
    return (_ResumedLog if resumes else nk.logging.JsonLog)(prefix, **intervals)


def run(
    driver: AbstractDriver,
    n_iter: float,
    out: Any = None,
    obs: object = None,
    *,
    callback: object = None,
    show_progress: bool = True,
    **options: object,
) -> tuple[Any, ...]:
    """Call `driver.run` with these arguments on all ranks, and return this rank's loggers.

    Rank 0 alone prints and writes; a `RuntimeLog` is filled on all. A callback that stops one
    rank stops all, and an exception on one ends the job. If a `Checkpoint` stops the run after a
    signal, the script exits with the code 75.
    """
    ranks, given = world(), _listed(callback)
    if ranks.size > 1 and not isinstance(driver.state, MCState):
        raise InputError(
            "Under mpirun, the driver's state must be a vmc.netket.MCState: see adopt."
        )
    if isinstance(out, str | os.PathLike):
        folders = [c.steps_folder(driver.step_count) for c in given if isinstance(c, Checkpoint)]
        resumes = any(map(checkpoint.steps_in, folders))
        out = _json_log(Path(out), resumes, options) if ranks.is_root else None
    loggers = [out] if callable(out) else _listed(out)
    loggers = [log for log in loggers if ranks.is_root or type(log) is nk.logging.RuntimeLog]
    wrapped = [
        log if isinstance(log, nk.callbacks.AbstractCallback) else _Alone(log) for log in loggers
    ]
    options |= {"callback": _callbacks(given), "show_progress": show_progress and ranks.is_root}
    screen = sys.stdout if ranks.is_root else io.StringIO()
    try:
        with ranks.aborting(), contextlib.redirect_stdout(screen):
            driver.run(n_iter, out=wrapped, obs=obs, **options)
    except StoppedError as error:
        if ranks.is_root:
            print(f"vmc: {error}", file=sys.stderr, flush=True)
        raise SystemExit(error.exit_code) from None
    return tuple(loggers)
