"""A run from its config to its result."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from vmc.config import paths
from vmc.config.measure_table import Measure
from vmc.config.reading import Source, from_toml, name_of, read_config, to_toml
from vmc.config.schema import Config, Optimizer
from vmc.config.sequences import Part, given_tables, minutes_of, parts_of
from vmc.errors import InputError
from vmc.io.files import check_output, is_moved_aside
from vmc.io.text import Json
from vmc.job.output.supervision import Supervisor, check_folder, supervising
from vmc.parallel import devices, garbage
from vmc.parallel.interrupts import WallTime, catching_signals, wall_time
from vmc.parallel.resources import claim_resources
from vmc.parallel.watchdog import Watchdog
from vmc.parallel.world import world

if TYPE_CHECKING:
    from vmc.algorithms.callbacks import Callback
    from vmc.job.output.result import Result
    from vmc.job.plan.assembly import Plan
    from vmc.job.resume.origin import Origin
    from vmc.job.resume.restoring import Restorer
    from vmc.parallel.communicator import Communicator
    from vmc.state import VariationalState


def start(device: devices.Wanted = "auto") -> Communicator:
    """Join the job, take this rank's threads and GPU, and turn on float64.

    `solve` and `VariationalState` do so themselves. Call it first in a script that imports
    NetKet or computes with JAX before them. The result has `rank` and `size`.

    Args:
        device: "auto", "cpu" or "gpu", as `run.device` in a config.
    """
    devices.take_device(device)
    from vmc.parallel.communicator import communicator

    return communicator()


def solve(
    config: Source,
    *,
    overrides: Sequence[str] = (),
    fresh: bool = False,
    evaluate: bool = False,
    walltime: float | None = None,
    callbacks: Sequence[Callback] = (),
    task: int | None = None,
    n_tasks: int | None = None,
    launched: float | None = None,
) -> Result:
    """Run or resume a config, given as a path or a dict, and return one result on every rank.

    Args:
        config: The config. Under mpirun, rank 0's is used.
        overrides: Settings such as "run.steps=100", as for `--set`.
        fresh: Move an earlier run in the output folder aside.
        evaluate: Measure the stored state, and take no step.
        walltime: Stop within this many seconds, or as soon after as a step has ended.
        callbacks: Objects of `vmc.Callback`, beside those that `run.callbacks` names.
        task: Run only this task of a scan's job array, counting from 1.
        n_tasks: The number of tasks, if they are to be fewer than the scan has work for.
        launched: The `time.monotonic` from which `walltime` and `run.max_minutes` count, if
            not from this call.

    Raises:
        InputError: The input is bad. Nothing has been written.
        DivergedError: The optimisation gave numbers that are not finite.
        StoppedError: A signal or the wall time stopped the run. The same call resumes it.
        OutputError: The disk is full, or the folder can no longer be written.
    """
    launched = time.monotonic() if launched is None else launched
    ranks, wall = world(), wall_time(walltime, launched)
    with ranks.aborting(), catching_signals(), garbage.collected_rarely():
        if fresh and evaluate:
            raise InputError("--fresh would move aside the run that --evaluate measures. Drop one.")
        if task is not None and (fresh or evaluate):
            raise InputError(
                "--task runs beside other tasks, so it takes no --fresh or --evaluate."
            )
        if n_tasks is not None and not 0 < (task or 0) <= n_tasks:
            raise InputError(f"--tasks is {n_tasks}, so it needs a --task from 1 to {n_tasks}.")
        given, job = read(config, overrides), _Job(name_of(config), callbacks, wall)
        if task is not None and given.scan is None:
            raise InputError("--task is for a config with a [scan].")
        with supervising(ranks, given.folder, wall, launched) as supervisor:
            supervisor.say(f"Preparing {job.name}.")
            supervisor.watch(given.run.watchdog_minutes)
            tables = given_tables(given)
            supervisor.reserve_folder(_file_of(config), fresh, paths.small_inputs(tables), task)
            if fresh:
                ranks.from_root(lambda: _require_sources_to_stay(tables))
            if not (given.stages or given.scan):
                return job.run(given, supervisor, evaluate)
            start(given.run.device)
            from vmc.job import sequence

            if task is not None:
                return sequence.run_task(given, supervisor, job, task, n_tasks)
            return sequence.run(given, supervisor, job, evaluate, may_split=not callbacks)


class _Job(NamedTuple):
    """What all the runs of one call share: its points, its stages, and any that must come first."""

    name: str
    callbacks: Sequence[Callback] = ()
    wall: WallTime | None = None

    def run(
        self, given: Config, supervisor: Supervisor, evaluate: bool, follows: bool = False
    ) -> Result:
        """Carry out one run, in a folder that has been reserved."""
        origin = _find_origin(given, supervisor.starts_fresh)
        if evaluate and origin.source is None:
            raise InputError(
                f"--evaluate: {given.output} holds no checkpoint. Run it first, or set "
                "run.init_from."
            )
        origin = dataclasses.replace(origin, is_only_measured=evaluate, follows=follows)
        if not origin.resumes and (earlier_run := self._earlier_run(origin)):
            supervisor.open_folder()
            supervisor.say(f"First, the run in {earlier_run.output}.")
            supervisor.stop_watching()
            self.solve(Part("", earlier_run), False)
        supervisor.watch(origin.config.run.watchdog_minutes)
        restorer = _build(origin, self.name, callbacks=self.callbacks, supervisor=supervisor)
        from vmc.job.execution import Execution

        return Execution(restorer, supervisor).run(evaluate)

    def solve(self, part: Part, evaluate: bool) -> Result:
        """Carry out a run within the job's folder, under a supervisor of its own."""
        with supervising(world(), part.folder, self.wall) as supervisor:
            supervisor.watch(part.config.run.watchdog_minutes)
            supervisor.reserve_folder(None, False, [])
            return self.run(part.config, supervisor, evaluate, part.follows)

    def check(self, part: Part, n_ranks: int) -> Restorer:
        """Return the plan of a new stage or point on so many ranks, or refuse it."""
        origin = _find_origin(part.config, fresh=True)
        name = f"{self.name}: {part.title}"
        restorer = _build(origin, name, False, self.callbacks, n_ranks=n_ranks)
        restorer.check()
        return restorer

    def _earlier_run(self, origin: Origin) -> Config | None:
        """Return the run that must come before a new one, once that has passed its checks."""
        if not any(table.needs_an_earlier_run for table in origin.config.algorithms.values()):
            return None
        plan = _build(origin, self.name, False, self.callbacks).plan
        return plan.kinds.algorithm.earlier_run(origin.config, plan.config)


def _file_of(config: Source) -> Path | None:
    return None if isinstance(config, Mapping) else Path(config)


def _require_sources_to_stay(tables: dict[str, Json]) -> None:
    for key, path in paths.other_runs_and_data(tables):
        if is_moved_aside(Path(path), Path(tables["output"])):
            raise InputError(f"--fresh would move aside what {key} names. Choose another output.")


def load(
    path: str | os.PathLike[str], *, member: int = 0, like: VariationalState | None = None
) -> VariationalState:
    """Return the state in a run's newest checkpoint, or in a checkpoint file, with its walkers.

    It writes nothing, so the run may be going on. Python files that the run's config names are
    run again. All ranks must call it. `member` picks one of several states or systems. For a
    script's run with a model or a rule of its own, `like` is a state that has those.
    """
    ranks = world()
    claim_resources()
    from vmc.job.resume.origin import stored_origin
    from vmc.job.scripts import stored_states

    with ranks.aborting():
        if found := stored_states.of_a_driver(Path(path).expanduser(), ranks):
            return stored_states.loaded(found, like, member)
        if like is not None:
            raise InputError(f"like is for the run of vmc.VMC or vmc.TDVP, and {path} is none.")
        origin = stored_origin(Path(path).expanduser(), ranks)
        # No step will be taken, so the run's optimiser need not fit into this machine.
        config = origin.config.for_loading().updated(
            optimizer=Optimizer(kind="sgd"),
            measure=Measure(),
            stop=None,
            run=origin.config.run.updated(callbacks=None),
        )
        restorer = _build(dataclasses.replace(origin, config=config), os.fspath(path))
        state = restorer.first_state()
        subject = restorer.plan.algorithm.subject(state)._replace(
            is_settled=not origin.config.algorithms
        )
        for note in origin.source.notes if origin.source and ranks.is_root else ():
            print(note, file=sys.stderr)
        from vmc.state import VariationalState

        loaded = VariationalState._of_run(subject, state.n_batches, member)
        loaded.hamiltonian = restorer.plan.system.hamiltonian
        return loaded


def check(
    config: Source,
    overrides: Sequence[str] = (),
    fresh: bool = False,
    card: str | None = None,
    n_ranks: int | None = None,
) -> str:
    """Return the resolved config, under comments that describe the run. Write nothing.

    With a `card`, as for `--card`, and with `n_ranks`, plan for another job than this.
    """
    with world().aborting(), planning_for_card(card):
        found, given = checked_parts(config, overrides, fresh, n_ranks), read(config, overrides)
        # The points of a scan may be thousands, and differ in a few keys.
        shown = found[:1] if given.scan else found
        head = _as_comments(minutes_of(parts_of(given)))
        return head + "\n".join(_description(*each) for each in shown)


@contextlib.contextmanager
def planning_for_card(card: str | None) -> Iterator[None]:
    """Within the block, plan for the card that is named, if any, and compute on the CPU."""
    if card is None:
        yield
        return
    device = devices.named_card(card)
    start("cpu")
    with devices.planning_for(device):
        yield


def checked_parts(
    config: Source,
    overrides: Sequence[str] = (),
    fresh: bool = False,
    n_ranks: int | None = None,
    as_tasks: bool = False,
) -> list[tuple[str | None, Restorer]]:
    """Refuse what `solve` would refuse, but search no sector. Return the plans, with their titles.

    They are those of the run, of each stage, or of the points that stand for all of a scan.
    `as_tasks`, each point has all the ranks.
    """
    ranks, given, name = world(), read(config, overrides), name_of(config)
    limit = 60 * given.run.watchdog_minutes
    with contextlib.closing(Watchdog(ranks, limit, log=lambda line: None)) as watchdog:
        ranks.from_root(lambda: check_folder(given.folder, None if fresh else _file_of(config)))
        if fresh:
            ranks.from_root(lambda: _require_sources_to_stay(given_tables(given)))
        if not (given.stages or given.scan):
            restorer = _build(_find_origin(given, fresh), name, search=False, n_ranks=n_ranks)
            restorer.check()
            return [(None, restorer)]
        start(given.run.device)
        from vmc.job import sequence

        whole, n_ranks = sequence.Sequence.of(given, ranks, fresh), n_ranks or ranks.size
        n_ranks = n_ranks if as_tasks else whole.group_size(n_ranks, may_split=True)
        return [*whole.checked(_Job(name), n_ranks, watchdog, begun_too=True)]


def _description(title: str | None, restorer: Restorer) -> str:
    from vmc.job.plan.summary import summary

    lines = "\n".join([*filter(None, [title]), *summary(restorer.plan), *restorer.notes])
    return _as_comments(lines.splitlines()) + "\n" + to_toml(restorer.plan.config)


def _as_comments(lines: Sequence[str]) -> str:
    return "".join(f"# {line}\n" for line in lines)


def restorer_for(source: Source, overrides: Sequence[str] = ()) -> Restorer:
    """Read and check everything, and build the parts of the run and its way to start."""
    given = read(source, overrides)
    world().from_root(lambda: check_output(given.folder))
    return _build(_find_origin(given, fresh=False), name_of(source))


def prepare(source: Source, overrides: Sequence[str] = ()) -> Plan:
    """Return the plan of a run, after its searches and with its parameters."""
    return restorer_for(source, overrides).plan


def read(source: Source, overrides: Sequence[str]) -> Config:
    """Return rank 0's config on all ranks."""
    # The kinds that a config names load NumPy and JAX, which must find the threads chosen.
    claim_resources()
    text = world().from_root(lambda: to_toml(read_config(source, overrides), given_only=True))
    return from_toml(text)


def _find_origin(given: Config, fresh: bool) -> Origin:
    from vmc.job.resume.origin import find_origin

    return find_origin(given, world(), fresh)


def _build(
    origin: Origin,
    name: str,
    search: bool = True,
    callbacks: Sequence[Callback] = (),
    supervisor: Supervisor | None = None,
    n_ranks: int | None = None,
) -> Restorer:
    """Only a job that will write has a `supervisor`, and so may keep what it compiles."""
    from vmc.kinds.systems.building import read_inputs

    inputs, comm = read_inputs(origin.config, world()), start(origin.config.run.device)
    from vmc.job.model_check import with_model_checked
    from vmc.job.output.journal_file import JournalFile
    from vmc.job.plan.context import Context
    from vmc.job.resume.origin import placeless
    from vmc.job.resume.restoring import Restorer
    from vmc.job.resume.warm_start import plan_from
    from vmc.parallel.compile_cache import keep_compilations
    from vmc.phase import Journal

    origin, journal = origin.on_device(devices.planned().name), Journal()
    if supervisor is not None:
        keep_compilations(writes=world().is_root)
    if supervisor is not None and not origin.resumes:
        subject = placeless(origin.config), inputs.digest, [*inputs.sources.values()]
        journal = JournalFile(supervisor, subject, origin.config.run)
    other_run = functools.cache(_other_run)
    context = Context(
        inputs, comm, n_ranks or comm.size, other_run, journal, callbacks, search, origin.resumes
    )
    try:
        if (path := origin.config.measure.fidelity_with) is not None:
            other_run("measure.fidelity_with", path)
        plan, origin = plan_from(origin, context)
        # Stored parameters, and a user's own code, can be checked only by running the model.
        must_run = search or origin.source or not plan.kinds.model.is_built_in
        return Restorer(with_model_checked(plan) if must_run else plan, origin)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error.__cause__


def _other_run(key: str, path: str) -> VariationalState:
    try:
        # That state is computed with, even while this run is planned for another device.
        with devices.planning_for(devices.take_device()):
            return load(path)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
