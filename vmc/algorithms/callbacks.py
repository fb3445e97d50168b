"""Users' hooks into a run."""

import json
from collections.abc import Sequence

import jax
import numpy as np

from vmc.algorithms.base import Algorithm, TrainState
from vmc.algorithms.driver import Observer
from vmc.algorithms.stopping import Ending
from vmc.config.sealed import Sealed
from vmc.errors import InputError, VmcError
from vmc.io.text import Json
from vmc.io.trees import Arrays
from vmc.state import VariationalState
from vmc.stats import Metrics
from vmc.wavefunction.psi import Params

# A run acts on these wherever it finds them.
_RESERVED = ("loss", "cost", "energy", "scaled_energy", "temperature")


class Run(Sealed):
    """A run at one moment, as a callback sees it. Nothing that it gives out changes the run."""

    def __init__(self, state: TrainState, algorithm: Algorithm, epoch_steps: int) -> None:
        self._state, self._algorithm = state, algorithm
        self.rank: int = algorithm.chains.comm.rank
        self.step: int = state.step
        """Steps finished."""
        self.seconds: float = state.seconds
        self.epoch: int = state.cursor.epoch if state.cursor else state.step // epoch_steps
        """Epochs finished: passes over the data of a fit, or else `run.epoch_steps` steps."""
        position = state.cursor.position if state.cursor else state.step % epoch_steps
        self._is_between_epochs = not position
        self._seal()

    @property
    def parameters(self) -> Params:
        """The model's parameters."""
        return jax.tree.map(lambda leaf: leaf, self._state.psi.params)

    def state(self, member: int = 0) -> VariationalState:
        """Return a copy of a member's state, with its walkers. All ranks must call it."""
        return VariationalState._of_run(
            self._algorithm.subject(self._state), self._state.n_batches, member
        )


class Callback:
    """Override any of the hooks. Each runs on every rank.

    A hook before or after a step or an epoch may return True, on any rank, to end the optimisation
    on all. Numbers and arrays that it adds to `metrics` are logged, as rank 0 has them.
    """

    def before_run(self, run: Run) -> None:
        """Called before the first step of each job, so also on a resume."""

    def before_epoch(self, run: Run) -> bool | None:
        """Called before `before_step`, when an epoch starts."""
        return None

    def before_step(self, run: Run) -> bool | None:
        """Called before each step."""
        return None

    def after_step(self, run: Run, metrics: Metrics) -> bool | None:
        """Called after each step."""
        return None

    def after_epoch(self, run: Run, metrics: Metrics) -> bool | None:
        """Called after `after_step`, when an epoch ends."""
        return None

    def after_run(self, run: Run, result: object) -> None:
        """Called with the `vmc.Result`, after the measurement."""

    def save(self) -> Json:
        """Return what a checkpoint should keep: JSON's types, or arrays. Only rank 0 is asked."""
        return None

    def restore(self, saved: Json) -> None:
        """Take back, on every rank, what `save` returned. Arrays have become lists."""


class UserCallbacks(Observer):
    """Calls users' hooks, and makes their wishes collective."""

    def __init__(
        self, callbacks: Sequence[Callback], algorithm: Algorithm, epoch_steps: int, ending: Ending
    ) -> None:
        for callback in callbacks:
            if not isinstance(callback, Callback):
                raise InputError(f"run.callbacks: a {type(callback).__name__} is no vmc.Callback.")
        self._callbacks, self._ending = callbacks, ending
        self._algorithm, self._epoch_steps = algorithm, epoch_steps

    def call(self, hook: str, state: TrainState, *arguments: object) -> bool:
        """Call one hook of all callbacks, and return whether any wants a stop."""
        run = Run(state, self._algorithm, self._epoch_steps)
        if hook.endswith("epoch") and not run._is_between_epochs:
            return False
        ranks, wishes, failure = self._algorithm.chains.comm.world, [], None
        try:
            wishes = [getattr(callback, hook)(run, *arguments) for callback in self._callbacks]
        except VmcError as error:
            failure = error
        # The other ranks would wait for this one in their next collective.
        if self._callbacks and ranks.largest(failure is not None)[0]:
            ranks.raise_first(failure)
        return any(wishes)

    def before_step(self, state: TrainState) -> bool:
        """Return whether a callback on any rank wants a stop."""
        wish = self.call("before_epoch", state) | self.call("before_step", state)
        return self._ending.vote(wish, "callback")

    def after_step(self, state: TrainState, metrics: Metrics) -> bool:
        """Add the callbacks' metrics. They cannot overwrite the run's own."""
        extended = metrics | self._algorithm.all_samples(metrics)
        wish = self.call("after_step", state, extended) | self.call("after_epoch", state, extended)
        stops = self._ending.vote(wish, "callback")
        for name in [name for name in extended if name not in metrics]:
            value = np.asarray(extended[name])
            if not str(name).isidentifier() or value.dtype.kind not in "biufc" or not value.size:
                raise InputError(
                    f"A callback's metric {name!r} must hold numbers, and have a name of letters, "
                    "digits and underscores."
                )
            if name in _RESERVED:
                raise InputError(f"A callback's metric cannot be called {name!r}. Rename it.")
            metrics[name] = value if value.ndim else value.item()
        return stops

    def _named(self) -> dict[str, Callback]:
        kinds = [type(callback).__name__ for callback in self._callbacks]
        pairs = enumerate(zip(kinds, self._callbacks, strict=True))
        return {f"{kind} {kinds[:k].count(kind)}": callback for k, (kind, callback) in pairs}

    def save(self) -> Json:
        """Return each callback's state, under the name of its class."""

        def listed(value: object) -> Json:
            if hasattr(value, "tolist"):
                return value.tolist()
            raise InputError(
                f"A callback's save() returned a {type(value).__name__}, which JSON lacks."
            )

        saved = {name: callback.save() for name, callback in self._named().items()}
        return json.loads(json.dumps(saved, default=listed))

    def restore(self, saved: Json, arrays: Arrays) -> None:
        for name, callback in self._named().items():
            if saved.get(name) is not None:
                callback.restore(saved[name])
