"""A run from its config to its result."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vmc.config.inputs import read_inputs
from vmc.config.reading import Source, from_toml, name_of, read_config, to_toml
from vmc.config.schema import Config, Measure, Optimizer
from vmc.errors import InputError
from vmc.io.files import check_output
from vmc.io.supervision import supervising
from vmc.parallel.interrupts import catching_signals
from vmc.parallel.resources import claim_resources
from vmc.parallel.world import world

if TYPE_CHECKING:
    from vmc.config.origin import Origin
    from vmc.config.plan import Plan
    from vmc.config.restoring import Restorer
    from vmc.io.result import Result
    from vmc.parallel.communicator import Communicator
    from vmc.state import VariationalState


def start() -> Communicator:
    """Join the job, take this rank's threads and GPU, and turn on float64.

    `solve` and `VariationalState` do so themselves. Call it first in a script that imports
    NetKet or computes with JAX before them. The result has `rank` and `size`.
    """
    claim_resources()
    from vmc.parallel.communicator import communicator

    return communicator()


def solve(
    config: Source,
    *,
    overrides: Sequence[str] = (),
    fresh: bool = False,
    evaluate: bool = False,
    walltime: float | None = None,
) -> Result:
    """Run or resume a config, given as a path or a dict, and return one result on every rank.

    Args:
        config: The config. Under mpirun, rank 0's is used.
        overrides: Settings such as "run.steps=100", as for `--set`.
        fresh: Move an earlier run in the output folder aside.
        evaluate: Measure the stored state, and take no step.
        walltime: Stop within this many seconds.

    Raises:
        InputError: The input is bad. Nothing has been written.
        DivergedError: The optimisation gave numbers that are not finite.
        StoppedError: A signal or the wall time stopped the run. The same call resumes it.
        OutputError: The disk is full, or the folder can no longer be written.
    """
    ranks = world()
    with ranks.aborting(), catching_signals():
        if fresh and evaluate:
            raise InputError("--fresh would move aside the run that --evaluate measures. Drop one.")
        given = _read(config, overrides)
        with supervising(ranks, Path(str(given.output)), walltime) as supervisor:
            supervisor.reserve_folder()
            origin = _find_origin(given, fresh)
            if evaluate and origin.source is None:
                raise InputError(
                    f"--evaluate: {given.output} holds no checkpoint. Run it first, "
                    f"or set run.init_from."
                )
            watchdog = supervisor.watch(origin.config.run.watchdog_minutes)
            restorer = _build(origin, name_of(config))
            from vmc.execution import Execution

            return Execution(restorer, supervisor, watchdog).run(fresh, evaluate)


def load(path: str | os.PathLike[str], *, member: int = 0) -> VariationalState:
    """Return the state in a run's newest checkpoint, or in a checkpoint file, with its walkers.

    It writes nothing, so the run may be going on. Python files that the run's config names are
    run again. All ranks must call it. `member` picks one of several states or systems.
    """
    ranks = world()
    claim_resources()
    from vmc.config.origin import stored_origin

    with ranks.aborting():
        origin = stored_origin(Path(path).expanduser(), ranks)
        # No step will be taken, so the run's optimiser need not fit into this machine.
        idle = {"optimizer": Optimizer(kind="sgd"), "measure": Measure()}
        config = origin.config.model_copy(update=idle)
        restorer = _build(dataclasses.replace(origin, config=config), os.fspath(path))
        system = restorer.plan.system
        if not 0 <= member < (n_members := system.n_levels * system.n_systems):
            raise InputError(f"member must be from 0 to {n_members - 1} for {path}.")
        state = restorer.first_state()
        for note in origin.source.notes if origin.source and ranks.is_root else ():
            print(note, file=sys.stderr)
        from vmc.state import VariationalState

        n_batches = state.step + state.recovery.n_retries
        chains, walkers = restorer.plan.loop.chains.of_member(state.chains, member)
        psi = state.psi.state(member // system.n_systems)
        return VariationalState._restored(psi, chains, walkers, n_batches)


def check(config: Source, overrides: Sequence[str] = (), fresh: bool = False) -> str:
    """Return the resolved config, under comments that describe the run. Write nothing."""
    with world().aborting():
        restorer = _prepare(config, overrides, fresh, search=False)
        restorer.check()
        from vmc.config.summary import summary

        lines = "\n".join(summary(restorer.plan) + restorer.notes).splitlines()
        return "".join(f"# {line}\n" for line in lines) + "\n" + to_toml(restorer.plan.config)


def prepare(source: Source, overrides: Sequence[str] = (), fresh: bool = False) -> Plan:
    """Read and check everything, and build the parts of the run."""
    return _prepare(source, overrides, fresh).plan


def _prepare(
    source: Source, overrides: Sequence[str], fresh: bool, search: bool = True
) -> Restorer:
    given = _read(source, overrides)
    world().from_root(lambda: check_output(Path(str(given.output))))
    return _build(_find_origin(given, fresh), name_of(source), search)


def _read(source: Source, overrides: Sequence[str]) -> Config:
    claim_resources()
    text = world().from_root(lambda: to_toml(read_config(source, overrides), given_only=True))
    return from_toml(text)


def _find_origin(given: Config, fresh: bool) -> Origin:
    # NumPy loads only now, and finds the threads chosen.
    from vmc.config.origin import find_origin

    return find_origin(given, world(), fresh)


def _build(origin: Origin, name: str, search: bool = True) -> Restorer:
    inputs = read_inputs(origin.config, world())
    # JAX loads only now: it takes seconds, and must find the threads and device chosen.
    comm = start()
    from vmc.config.plan import make_plan
    from vmc.config.restoring import Restorer

    try:
        inputs = inputs._replace(reference=_reference(origin.config.measure.fidelity_with))
        plan = make_plan(origin.config, inputs, comm, search)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error.__cause__
    return Restorer(plan, origin, inputs)


def _reference(path: str | None) -> VariationalState | None:
    try:
        return None if path is None else load(path)
    except InputError as error:
        raise InputError(f"measure.fidelity_with: {error}") from None
