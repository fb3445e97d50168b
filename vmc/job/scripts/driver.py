"""Steps of any algorithm on a script's own state, with or without a folder to resume from."""

import functools
import os
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from vmc.algorithms.base import Algorithm, TrainState
from vmc.algorithms.callbacks import Callback, UserCallbacks
from vmc.algorithms.driver import Budget, Observer, train
from vmc.algorithms.history import History
from vmc.algorithms.snapshot import state_arrays, stored_state
from vmc.algorithms.stopping import Ending
from vmc.config.run_table import RunTable
from vmc.config.sealed import Sealed
from vmc.errors import InputError
from vmc.io import checkpoint, files
from vmc.io.checkpoint import Checkpoint
from vmc.io.trees import Arrays, named_arrays
from vmc.job.output.session import Session
from vmc.job.output.supervision import Supervisor, supervising
from vmc.job.resume.origin import can_resume
from vmc.job.resume.probes import TOLERANCES, Probe
from vmc.job.scripts import stored_states
from vmc.operators.base import Operator
from vmc.operators.conversion import UsersOperator, compilable
from vmc.parallel.communicator import Communicator, PyTree
from vmc.parallel.interrupts import catching_signals
from vmc.preconditioners.solvers import warn_of_troubles
from vmc.spaces.base import Space
from vmc.state import VariationalState
from vmc.stats import Metrics
from vmc.wavefunction.psi import Wavefunction

_FOLDERS = weakref.WeakKeyDictionary[VariationalState, set[Path]]()
"""Where each state has been trained. A second driver would take that for its own finished run."""


class _Warnings(Observer):
    def __init__(self, comm: Communicator) -> None:
        self._comm = comm

    def after_step(self, state: TrainState, metrics: Metrics) -> None:
        warn_of_troubles(metrics, self._comm)


class Within(NamedTuple):
    """An operator for which psi counts as zero outside a space."""

    operator: Operator
    space: Space

    def local_values(self, psi: Wavefunction, x: Array) -> Array:
        return self.operator.local_values(psi.confined(self.space), x)


class _Unchanged(Observer):
    """Refuses what a callback sets on a script's objects, since the steps go on without it."""

    def __init__(self, driver: "ScriptDriver") -> None:
        self._driver, self._params = driver, driver.state._psi.params

    def after_step(self, state: TrainState, metrics: Metrics) -> None:
        driver = self._driver
        with driver.state._comm.world.agreeing():
            if driver._is_outdated() or driver.state._psi.params is not self._params:
                raise InputError(
                    "A callback has changed the state or the preconditioner. Do that between two "
                    "calls of run, or give a function of the step."
                )


class ScriptDriver(Sealed):
    """What `VMC` and `TDVP` share. Each has `_built`, and ends its constructor with `_begin`."""

    _algorithm: Algorithm

    def __init__(self, hamiltonian: UsersOperator, state: VariationalState) -> None:
        name = type(self).__name__
        if not getattr(hamiltonian, "is_hermitian", True):
            raise InputError(f"{name} needs a Hermitian operator.")
        self.state, self._hamiltonian = state, hamiltonian
        state._require_pure(name)
        operator, space = state._checked(hamiltonian)
        self._operator = Within(compilable(operator), space)
        if state._comm.size > 1:
            state._evaluate(hamiltonian)  # It refuses operators that differ among the ranks.

    def _built(self) -> Algorithm:
        """Return the algorithm for the present `_settings`."""
        raise NotImplementedError

    def _settings(self) -> list[object]:
        """Return what a script can set once the driver is built."""
        return [self.state._chains]

    def _begin(self) -> None:
        self._algorithm, self._built_for = self._built(), self._settings()
        self._last = self._algorithm.init(self.state._psi, self.state._chains.scatter())
        self._seal()

    def _is_outdated(self) -> bool:
        return self._settings() != self._built_for

    def _catch_up(self) -> None:
        """Take over what the script has set since, and keep each memory that still fits."""
        if not self.state._comm.world.largest(self._is_outdated())[0]:
            return
        last = self._last
        self._begin()

        def kept(name: str, new: PyTree) -> PyTree:
            old = last.memory.get(name)
            fits = str(jax.tree.map(np.shape, old)) == str(jax.tree.map(np.shape, new))
            return old if fits else new

        self._last = last.replace(memory={k: kept(k, new) for k, new in self._last.memory.items()})

    @property
    def step_count(self) -> int:
        """The steps finished."""
        return self._last.step

    def _advance(
        self,
        budget: Budget,
        out: str | os.PathLike[str] | None,
        callbacks: Sequence[Callback],
        checkpoint_every: int,
        own: Mapping[str, Observer],
    ) -> None:
        """Take steps until the budget is spent, with the driver's `own` observers."""
        state, ranks = self.state, self.state._comm.world
        run = RunTable(checkpoint_every=checkpoint_every)
        if state._walkers is None:
            state.thermalize()
        first = self._last.replace(psi=state._psi, chains=state._walkers)
        start, ending = first.step, Ending(ranks)
        hooks = UserCallbacks(callbacks, self._algorithm, run.epoch_steps, ending)
        if budget.is_spent(first):
            return
        users: dict[str, Observer] = {"callbacks": hooks, "unchanged": _Unchanged(self)}
        own = {**own, **users} if callbacks else own
        parts = stored_states.described(state, self._hamiltonian) if out is not None else {}
        with ranks.aborting():
            if out is None:
                hooks.call("before_run", first)
                watch = self._guard(History(), ending)
                observers = [_Warnings(state._comm), *own.values(), *watch.values()]
                self._keep(train(self._algorithm, first, budget, observers))
                return
            out = Path(out).expanduser().absolute()
            folder = files.folder_of_a_call(out, first.step)
            if folder in _FOLDERS.setdefault(state, set()):
                raise InputError(
                    f"Another driver has trained this state in {folder}. Choose another."
                )
            with catching_signals(), supervising(ranks, folder, None) as supervisor:
                first, stored = self._resumed(first, supervisor)
                ending.reason = stored.callbacks.get("ending") if stored else None
                watch = self._guard(History.stored(folder, first.step, ranks), ending)
                controllers = {**own, **watch} | ({"ending": ending} if callbacks else {})
                describe = functools.partial(self._describe, parts)
                session = Session(supervisor, self._algorithm, budget, run, controllers, describe)
                supervisor.watch(run.watchdog_minutes)
                with session.writing(first, stored, {"n_parameters": state.n_parameters}) as saver:
                    saver.write(first)
                    hooks.call("before_run", first)
                    self._keep(first if ending.reason else session.train(first))
                    if self._last.step > start:
                        _FOLDERS[state].add(folder)
                    saver.write(self._last, again=bool(ending.reason))
                if not (ending.reason or budget.is_spent(self._last)):
                    raise supervisor.stopped(f"at step {self.step_count}")
                self._conclude(out, self._last.step > first.step)

    def _guard(self, history: History, ending: Ending) -> dict[str, Observer]:
        """Return the guard of one call, if it has one. Between calls, a script may set psi anew."""
        return {}

    def _conclude(self, folder: Path, has_stepped: bool) -> None:
        """Write what a finished call leaves beside its checkpoints."""

    def _keep(self, last: TrainState) -> None:
        state, self._last = self.state, last
        state._psi, state._walkers, state._batch = last.psi, last.chains, None
        state._n_batches = max(state._n_batches, last.n_batches)

    @functools.cached_property
    def _probe(self) -> Probe:
        return Probe(self._operator)

    def _describe(self, parts: Arrays, whole: TrainState) -> Checkpoint:
        facts = {"seed": self._algorithm.chains.seed, "sign_rule": whole.psi.ansatz.sign_rule}
        probes = self._probe.arrays(whole.psi, np.asarray(whole.chains.walkers))
        return Checkpoint(state_arrays(whole) | named_arrays(facts) | probes | {**parts}, "", "")

    def _resumed(
        self, first: TrainState, supervisor: Supervisor
    ) -> tuple[TrainState, Checkpoint | None]:
        """Open the folder, and return the state in it if there is one that fits this driver."""
        folder, ranks = supervisor.folder, supervisor.ranks
        supervisor.reserve_folder(None, False, [])
        if not ranks.from_root(lambda: can_resume(folder)):
            supervisor.open_folder()
            return first, None
        found = checkpoint.read_newest(folder, ranks)
        arrays, tolerance = found.checkpoint.arrays, TOLERANCES[first.psi.ansatz.precision]
        try:
            if arrays.get("seed") != self._algorithm.chains.seed:
                raise InputError("it has another seed, or is not from this driver")
            state = stored_state(arrays, self._algorithm, first.psi)
            if ranks.from_root(lambda: self._probe.changed(state.psi, arrays, tolerance)):
                raise InputError("it has another Hamiltonian or model")
        except InputError as error:
            raise InputError(
                f"The run in {folder} cannot go on: {error}. Undo the change, or choose another "
                "folder."
            ) from None
        supervisor.open_folder()
        ranks.from_root(found.set_damaged_aside)
        supervisor.say(*found.notes, f"Resuming from step {state.step}, in {found.path}.")
        return state, found.checkpoint
