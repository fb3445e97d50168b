"""The one guard of a descent: it reads the history, and goes on, goes back or stops."""

import dataclasses
import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vmc.algorithms import recovery, setbacks
from vmc.algorithms.base import Algorithm, TrainState
from vmc.algorithms.driver import Observer
from vmc.algorithms.history import History, is_upset
from vmc.algorithms.setbacks import Record, Window
from vmc.algorithms.settling import CONVERGED, Goal, has_settled
from vmc.algorithms.stopping import Ending
from vmc.io.text import Json
from vmc.io.trees import Arrays, filled_from, named_arrays
from vmc.measure.convergence import ErrorModel
from vmc.samplers.chains import Stream
from vmc.stats import Metrics, Stats
from vmc.wavefunction.psi import Params

NAME = "setbacks"
"""Under which checkpoints hold a guard."""
# A step that finds lost configurations raises the energy before it lowers it. So wait this many
# windows before undoing anything.
_PATIENCE = 3
# The levels of `recovery`'s caution that each undoing adds for the rest of the run, and their most.
_LASTING_CAUTION, _MOST_LASTING_CAUTION = 0.25, 1.0


class Decision(enum.Enum):
    """What follows from a step."""

    GO = enum.auto()
    BACK = enum.auto()
    """Go back to the parameters with the lowest energy so far, and lower the learning rate."""
    STOP = enum.auto()
    """It only proposes the end. The verdict on fresh samples confirms that, or else `go_on`."""


class Duties(NamedTuple):
    """What a guard may do. Each is left out where it is None."""

    energy_scale: float | None = None
    """The energy of a local excitation. If given, the guard undoes a lasting setback."""
    goal: tuple[Goal, ErrorModel] | None = None
    """If given, the guard proposes a stop once the energy has settled."""


@dataclass
class _Memory:
    """What the history does not show. Its names are those of the checkpoint format."""

    kept_step: int = 0
    """The steps that had been finished at the kept parameters."""
    n_high_windows: int = 0
    n_undone: int = 0
    went_on_at: int = 0
    """The length of the history when the verdict last refused a stop."""


class Guard(Observer):
    """Every rank must have one. It takes a collective in each window of steps.

    Args:
        params: Any parameters of the model, for their shapes.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        params: Params,
        history: History,
        duties: Duties,
        ending: Ending,
    ) -> None:
        self._algorithm, self._params = algorithm, params
        self._history, self._duties, self._ending = history, duties, ending
        self._ranks, self._record, self.memory = algorithm.chains.comm.world, Record(), _Memory()
        self._decision = Decision.GO

    def amended(self, state: TrainState, metrics: Metrics) -> TrainState:
        """Act on the decision, and log it as the metric `undone`."""
        self._history.add(metrics)
        if is_upset(metrics):
            self._history.last_upset = self._history.n_steps
        self._decision = self.decide(state)
        if self._duties.energy_scale is not None:
            metrics["undone"] = self._decision is Decision.BACK
        if self._decision is Decision.BACK:
            state, self._history.last_upset = self.undone(state), self._history.n_steps
        lasting = min(_LASTING_CAUTION * self.memory.n_undone, _MOST_LASTING_CAUTION)
        caution = max(state.recovery.caution, lasting)
        return state.replace(recovery=state.recovery._replace(caution=caution))

    def after_step(self, state: TrainState, metrics: Metrics) -> bool:
        """A callback has had its say by now. Its stop goes first, as that cannot be taken back."""
        if self._decision is Decision.STOP:
            self._ending.reason = self._ending.reason or CONVERGED
        return self._ending.reason == CONVERGED

    def decide(self, state: TrainState) -> Decision:
        """Judge the history. The ranks may round differently, and get the same answer."""
        history, (energy_scale, goal) = self._history, self._duties
        if energy_scale is not None and not history.n_steps % setbacks.WINDOW:
            self._close_window(state)
            if self.memory.n_high_windows >= _PATIENCE:
                return Decision.BACK
        since = max(history.last_upset, self.memory.went_on_at)
        is_due = goal is not None and not (history.n_steps - since) % goal[0].window
        if goal and is_due and self._ending.is_wished(has_settled(history, since, *goal)):
            return Decision.STOP
        return Decision.GO

    def go_on(self) -> None:
        """Take back a stop, and propose no other until new windows have settled."""
        self._ending.reason, self.memory.went_on_at = None, self._history.n_steps

    def has_ended_in_a_setback(self, state: TrainState, most_batches: float) -> bool:
        """Return whether the last state is clearly above the kept one, by fresh samples.

        No step has seen what the last update did, and a late setback had no time to be undone.
        """
        if self._record.lowest == math.inf:
            return False
        window = self._fresh_window(state, int(np.clip(most_batches, 1, setbacks.WINDOW)))
        return self._ending.is_wished(self._is_lost(self._record.moving_on(window), window))

    def undone(self, state: TrainState) -> TrainState:
        """Return the state at the kept parameters, with chains that have settled there."""
        state, memory = recovery.settled_at(self._params, self._algorithm, state), self.memory
        # If the level was luck, it must not call the run back for ever.
        window = self._fresh_window(state, setbacks.WINDOW)
        self._record = Record(*self._ranks.largest(window.ceiling, window.acceptance, window.floor))
        memory.n_undone, memory.n_high_windows = memory.n_undone + 1, 0
        return state

    def save(self) -> Json:
        lowest, *mobility = self._record
        return dataclasses.asdict(self.memory) | {"lowest": lowest, "mobility": mobility}

    def arrays(self) -> dict[str, np.ndarray]:
        return {} if self._duties.energy_scale is None else named_arrays(self._params, NAME)

    def restore(self, saved: Json, arrays: Arrays) -> None:
        if self._duties.energy_scale is None:
            # An earlier job may have kept parameters to go back to. This one must not.
            self.memory = _Memory(went_on_at=saved.get("went_on_at", 0))
            return
        self._record = Record(saved["lowest"], *saved.get("mobility", ()))
        self.memory = _Memory(**{k: saved[k] for k in vars(self.memory) if k in saved})
        if self._record.lowest < math.inf:
            self._params = filled_from(arrays, self._params, NAME)

    def _close_window(self, state: TrainState) -> None:
        names, memory = ("energy", "energy_error", "acceptance"), self.memory
        energies, errors, acceptances = (self._history.last(n, setbacks.WINDOW) for n in names)
        window = Window(energies, errors, acceptances[-1])
        # A state that is hot rightly moves more than it will.
        is_hot = self._temperature > 0
        record = Record(self._record.lowest) if is_hot else self._record.moving_on(window)
        level, is_lost, is_doubtful = self._ranks.largest(
            window.ceiling, self._is_lost(record, window), record.is_doubtful(window)
        )
        memory.n_high_windows = memory.n_high_windows + 1 if is_lost else 0
        if level < record.lowest and not is_doubtful:
            # The window has not seen what its last update did.
            record, self._params = record._replace(lowest=level), state.recovery.earlier_params
            memory.kept_step = state.step - 1
        self._record = record

    @property
    def _temperature(self) -> float:
        return float(np.nansum(self._history.last("temperature", 1)))

    def _is_lost(self, record: Record, window: Window) -> bool:
        # While E - T S is what falls, E may rise by as much as the entropy can pay for.
        n_states = self._algorithm.chains.sampler.space.n_states
        heat = self._temperature and self._temperature * math.log(n_states)
        return record.is_lost(window, self._duties.energy_scale or 0.0, heat)

    def _fresh_window(self, state: TrainState, n_batches: int) -> Window:
        chains, walkers, found = self._algorithm.chains, state.chains, list[Stats]()
        energies, first = (
            self._algorithm.subject(state).compiled["energy"],
            setbacks.WINDOW * state.step,
        )
        for index in range(first, first + (1 if chains.sampler.is_exact else n_batches)):
            walkers, batch = chains.sample(state.psi, walkers.worn_out(), Stream.SETBACKS, index)
            found += chains.real_statistics(energies(state.psi, batch), batch.weights)
        means, errors = np.array([(each.mean.real, each.error) for each in found]).T
        return Window(means, errors, chains.acceptance(walkers))
