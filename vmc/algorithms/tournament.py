"""Finds the lowest of several starts: train all a little, drop those that cannot win, and go on.

Each round doubles the steps that the trials have had. Where the effort does not last for all that
could still win, those with the best chance go on.

An early lead proves little, since a harder sector learns more slowly, or sticks on a plateau. So
the winner is then trained, and the rivals that were close start again from its parameters.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from vmc.algorithms.base import Algorithm, TrainState, member_figures
from vmc.algorithms.driver import Budget, Training
from vmc.algorithms.schedules import Progress
from vmc.algorithms.snapshot import state_arrays, stored_state, whole_state
from vmc.errors import DivergedError
from vmc.measure.convergence import ErrorModel
from vmc.parallel.compile_time import working_seconds
from vmc.phase import Journal, Page, Phase, Report, carry_out
from vmc.wavefunction.psi import Params, Wavefunction

Label = TypeVar("Label")

_FIRST_ROUND, _FEWEST_STEPS, _MOST_STEPS = 16, 4, 512
# Within these steps, the schedules go through this share of a run. There they stay.
_STEPS_OF_THE_SCHEDULES, _SHARE_OF_THE_SCHEDULES = 32, 0.45
# Only the shift goes on to its end, since a large one would hide what tells close trials apart.
_STEPS_OF_THE_SHIFT = 96
# Before these steps, the better half stays in even if it looks settled.
_STEPS_TO_LEAVE_A_PLATEAU = 64
# A trial may gain this many times what is likely: its last fall, or its way to an eigenstate.
_BENEFIT_OF_THE_DOUBT = 4
# The likely gains of two trials err alike, but for this share.
_SCATTER_OF_GAINS = 0.15
# A rival is close if it lay behind by less than so many times what the winner has gained since.
_GAINS_OF_A_CLOSE_RIVAL = 3
_STEPS_OF_A_WINNER = 256
_SHARE_THAT_IS_SURE = 0.3
_NEGLIGIBLE_SHARE = 0.3
"""Of the tolerance. To pick the higher of two that are so close costs little."""


class Effort(NamedTuple):
    """What a search may spend: steps, seconds, or the first of both."""

    steps: float
    seconds: float

    def times(self, share: float) -> "Effort":
        """Return a share of it."""
        return Effort(share * self.steps, share * self.seconds)


class Trial(NamedTuple):
    """How one start stood after its last turn."""

    number: int
    """Its place among the labels."""
    energy: float = math.inf
    error: float = 0.0
    gain: float = 0.0
    """By how much its energy will likely still fall."""

    @property
    def likely_energy(self) -> float:
        """Where more steps would take it."""
        return self.energy - self.gain


class Winner(NamedTuple, Generic[Label]):
    """The end of a tournament."""

    label: Label
    trial: Trial
    state: TrainState
    rival: str | None
    """The label of a trial that was given up for lack of effort, and may well have been lower."""
    seconds: float
    """Over all jobs, without compiling."""
    runner_up: "Winner[Label] | None" = None
    """A trial that ended level with this one."""
    doubted: tuple[str, ...] = ()
    """All that could be the `rival`, the likeliest first."""


@dataclass
class _Standing:
    """All of a tournament but its train states."""

    trials: list[Trial]
    turn: int = 0
    """The place in `trials` of the one that is being trained."""
    history: list[tuple[float, float]] = field(default_factory=list)
    """The energy and the variance of each step in this turn."""
    turn_seconds: float = 0.0
    goal: int = 0
    """The steps that a trial has after this round. 0 in the first, which the clock may shorten."""
    n_steps: int = 0
    seconds: float = 0.0
    doubts: dict[str, float] = field(default_factory=dict)
    """For each label that was given up: how far it may lie below the leader, in tolerances."""
    standings: list[tuple[int, float, float]] = field(default_factory=list)
    """A trial's number, its energy and the leader's, whenever it has led or been dropped."""
    challenged: list[int] = field(default_factory=list)
    """The winners from which the rivals have started again."""
    runner_up: Trial | None = None
    """Of the last round, if it ended level with the leader."""
    is_over: bool = False

    @property
    def kept(self) -> list[Trial]:
        """The trials whose states are still needed."""
        return [*self.trials, *filter(None, [self.runner_up])]


class Tournament(Phase[_Standing], Generic[Label]):
    """All ranks must run it.

    Args:
        psi: Any wave function with the trials' shapes.
        labels: They print as the keys that select each start.
        start: Returns the first state of a label.
        ceiling: A trial that ends a round above this energy is out, and leaves no doubt.
        restart: Returns a label's state with a winner's parameters. Without it, as for starts in
            one sector, a trial that is out stays so.
        first_round: The steps that each trial gets before any is judged.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        psi: Wavefunction,
        labels: Sequence[Label],
        start: Callable[[Label], TrainState],
        error_model: ErrorModel,
        ceiling: float = math.inf,
        restart: Callable[[Label, Params], TrainState] | None = None,
        first_round: int = _FIRST_ROUND,
    ) -> None:
        self._algorithm, self._psi, self._labels = algorithm, psi, labels
        self._start, self._restart = start, restart
        self._error_model, self._ranks = error_model, algorithm.chains.comm.world
        self._ceiling, self._first_round = ceiling, first_round
        self._standing = _Standing([Trial(number) for number in range(len(labels))])
        self._states: dict[int, TrainState] = {}

    def run(self, effort: Effort, journal: Journal, name: str) -> Winner[Label]:
        """Return the winner. The `name` is that of its page in the journal."""
        self.name, self._effort, self._journal = name, effort, journal
        now = carry_out(self, journal)
        doubtful = (label for label, doubt in now.doubts.items() if doubt > 1)
        doubted = tuple(sorted(doubtful, key=lambda label: -now.doubts[label]))
        rival = next(iter(doubted), None)
        first, *second = (
            Winner(self._labels[each.number], each, self._states[each.number], rival, now.seconds)
            for each in now.kept
        )
        return first._replace(runner_up=next(iter(second), None), doubted=doubted)

    def init(self) -> _Standing:
        return self._standing

    def is_over(self, state: _Standing) -> bool:
        return state.is_over

    def step(self, state: _Standing, seconds_left: float) -> tuple[_Standing, Report]:
        """Take one step of the trial whose turn it is, or pass over that trial."""
        now, trial, self._phase_seconds = state, state.trials[state.turn], seconds_left
        number, label = trial.number, self._labels[trial.number]
        steps_left = (len(now.trials) - now.turn) * max(now.goal / 2, self._first_round)
        place = f"{label} ({now.turn + 1} of {len(now.trials)})"
        is_ahead = number in self._states and 0 < now.goal <= self._states[number].step
        if not now.history and (is_ahead or (now.n_steps and self._seconds_left() <= 0)):
            self._end_turn(trial)
        elif not self._has_stepped(number):
            now.doubts[str(label)] = math.inf
            self._end_turn(Trial(number))
        elif self._has_had_its_turn(self._states[number]):
            self._end_turn(self._judged(number))
        progress = f"Search, after {now.n_steps} steps: {place}"
        return now, Report(progress, steps_left - len(now.history), "this round")

    def _has_stepped(self, number: int) -> bool:
        """Take and book a step of a trial, and return whether its numbers were finite."""
        now, started = self._standing, working_seconds()
        if number not in self._states:
            self._states[number] = self._first_state(self._labels[number])
        training = Training(self._algorithm, self._states[number], _Pace(None), max_retries=1)
        try:
            self._states[number], _ = training.step(training.init(), math.inf)
        except DivergedError:
            return False
        (seconds,) = self._ranks.largest(working_seconds() - started)
        now.seconds, now.turn_seconds = now.seconds + seconds, now.turn_seconds + seconds
        energies, variances = member_figures(training.metrics)
        now.history.append((float(np.mean(energies)), float(np.mean(variances))))
        now.n_steps += 1
        return True

    def _first_state(self, label: Label) -> TrainState:
        if self._restart is None or not self._standing.challenged:
            return self._start(label)
        return self._restart(label, self._states[self._standing.challenged[-1]].psi.params)

    def _has_had_its_turn(self, state: TrainState) -> bool:
        now, n_labels = self._standing, len(self._labels)
        if len(now.history) < _FEWEST_STEPS:
            return False
        if self._seconds_left() <= 0:
            return True
        if now.goal:
            return state.step >= now.goal
        seconds = min(self._effort.seconds, now.seconds + self._seconds_left())
        is_late = now.turn_seconds >= seconds / (n_labels * (_n_halvings(n_labels) + 1))
        return is_late or state.step >= self._first_round

    def _judged(self, number: int) -> Trial:
        history = self._standing.history
        quarter = max(len(history) // 4, 2)
        halves = np.reshape(history[-2 * quarter :], (2, -1, 2)).swapaxes(1, 2)
        (before, _), (last, variances) = halves
        energy, error = last.mean(), last.std(ddof=1) / math.sqrt(quarter)
        gain = max(before.mean() - energy, self._error_model.distance(energy, variances.mean()))
        # The ranks may round differently, and must not decide differently.
        return Trial(number, *self._ranks.largest(energy, error, gain))

    def _end_turn(self, trial: Trial) -> None:
        now = self._standing
        before, now.trials[now.turn] = now.trials[now.turn], trial
        # The energy of a trial that was thrown off is no evidence against its label.
        if trial.energy > before.energy + 3 * before.error + before.gain:
            now.doubts[str(self._labels[trial.number])] = math.inf
        now.turn, now.history, now.turn_seconds = now.turn + 1, [], 0.0
        if now.turn == len(now.trials):
            now.turn = 0
            self._end_round()
            self._states = {t.number: self._states[t.number] for t in self._with_states(now.kept)}

    def _with_states(self, trials: list[Trial]) -> list[Trial]:
        return [trial for trial in trials if trial.number in self._states]

    def _seconds_left(self) -> float:
        """Compiling may have used up the phase's time, and must not have been in vain."""
        least = _SHARE_THAT_IS_SURE * self._effort.seconds - self._standing.seconds
        return max(self._phase_seconds, least)

    def _steps_left(self) -> float:
        now, effort = self._standing, self._effort
        seconds = min(effort.seconds - now.seconds, self._seconds_left())
        return min(effort.steps - now.n_steps, seconds * now.n_steps / max(now.seconds, 1e-9))

    def _end_round(self) -> None:
        now, labels = self._standing, self._labels
        leader, *others = ranked = sorted(self._with_states(now.trials), key=lambda t: t.energy)
        # The time was too short to try these at all.
        now.doubts |= {str(labels[t.number]): math.inf for t in now.trials if t not in ranked}
        n_taken = now.goal or self._states[leader.number].step
        best = (f"{t.energy:.6g} +- {t.error:.1g} for {labels[t.number]}" for t in ranked[:3])
        self._journal.say(f"Search, of {len(ranked)} after {n_taken} steps: {'; '.join(best)}")
        now.goal = n_taken + max(n_taken, _FEWEST_STEPS)
        # The ceiling is evidence enough.
        others = [each for each in others if each.energy <= self._ceiling]
        rivals = self._still_in(leader, others, n_taken)
        now.trials = [leader, *rivals]
        now.standings += [
            (t.number, t.energy, leader.energy) for t in (leader, *others) if t not in rivals
        ]
        if others and not rivals:
            now.runner_up = next((each for each in others if is_level(leader, each)), None)
        now.is_over = not (rivals or self._looks_again(leader))

    def _still_in(self, leader: Trial, others: list[Trial], n_taken: int) -> list[Trial]:
        """Return the rivals for the next round, and note the doubt that the others leave."""
        now, tolerance = self._standing, self._error_model.tolerance(leader.energy)
        n_turns = self._steps_left() / (now.goal - n_taken)
        n_rivals = _affordable(n_turns, len(now.trials)) - 1 if n_taken < _MOST_STEPS else 0
        rivals = contenders(leader, others, tolerance)
        for given_up in rivals[n_rivals:]:
            now.doubts[str(self._labels[given_up.number])] = (
                doubt_left_by(leader, given_up) / tolerance
            )
        if n_taken < _STEPS_TO_LEAVE_A_PLATEAU:
            # A winner that is being challenged has left its plateau, and is not one of the half.
            better_half = others[: (len(others) + bool(now.challenged)) // 2]
            rivals += [each for each in better_half if each not in rivals]
        return rivals[:n_rivals]

    def _looks_again(self, winner: Trial) -> bool:
        """Set up a round that trains the winner, or one for its close rivals, if either is due."""
        now, n_taken = self._standing, self._states[winner.number].step
        now.doubts.pop(str(self._labels[winner.number]), None)
        if self._restart is None or winner.number in now.challenged or len(self._labels) == 1:
            return False
        is_trained = winner.gain < _NEGLIGIBLE_SHARE * self._error_model.tolerance(winner.energy)
        n_left = self._steps_left()
        if not is_trained and n_taken < min(_STEPS_OF_A_WINNER, n_left / 2):
            now.goal = 2 * n_taken
            return True
        close = self._close_rivals(winner)
        # Fewer steps than these would tell nothing that the first trials have not.
        close = close[: int(max(n_left, 0) // _STEPS_TO_LEAVE_A_PLATEAU)]
        if not close:
            return False
        self._journal.say(f"Search: {len(close)} close rivals start again from the winner's state.")
        now.challenged.append(winner.number)
        now.standings = [each for each in now.standings if each[0] not in close]
        for number in close:
            now.doubts.pop(str(self._labels[number]), None)
        now.trials, now.runner_up, now.goal = [winner, *map(Trial, close)], None, _FIRST_ROUND
        self._states = {winner.number: self._states[winner.number]}
        return True

    def _close_rivals(self, winner: Trial) -> list[int]:
        """Return the numbers of those that were not dropped on evidence, the closest first."""
        now, lags = self._standing, dict[int, float]()
        for number, energy, leaders in now.standings:
            lag = (energy - leaders) / max(leaders - winner.likely_energy, 1e-300)
            is_doubted = now.doubts.get(str(self._labels[number]), 0) > 1
            lags[number] = min(lags.get(number, math.inf), 0 if is_doubted else lag)
        close = (n for n, lag in lags.items() if lag < _GAINS_OF_A_CLOSE_RIVAL)
        return sorted({*close} - {winner.number}, key=lags.__getitem__)

    def page(self, state: _Standing) -> Page:
        arrays: dict[str, np.ndarray] = {}
        for number, trial in self._states.items():
            arrays |= state_arrays(whole_state(trial, self._algorithm.chains), str(number))
        return Page(dataclasses.asdict(state), arrays)

    def restored(self, page: Page) -> _Standing:
        trials = [Trial(*fields) for fields in page.notes["trials"]]
        runner_up = (fields := page.notes.get("runner_up")) and Trial(*fields)
        notes = page.notes | {"trials": trials, "runner_up": runner_up}
        # Format 1 has the steps of a turn, which are half of those at the round's end.
        notes.setdefault("goal", 2 * notes.pop("steps_in_a_turn", 0))
        self._standing = _Standing(**notes)
        self._states = {
            trial.number: stored_state(page.arrays, self._algorithm, self._psi, str(trial.number))
            for trial in self._standing.kept
            if f"{trial.number}/step" in page.arrays
        }
        return self._standing


def doubt_left_by(leader: Trial, trial: Trial) -> float:
    """Return how far a trial may well end below the leader, if both are trained to the end."""
    return leader.likely_energy - trial.likely_energy + _SCATTER_OF_GAINS * trial.gain


def is_level(leader: Trial, trial: Trial) -> bool:
    """Return whether its energy as it stands cannot be told from the leader's."""
    # A trial that is falling apart has a huge error, which must not count for it.
    noise = 3 * math.hypot(min(trial.error, 2 * leader.error), leader.error)
    return trial.energy - leader.energy < noise + _SCATTER_OF_GAINS * leader.gain


def contenders(leader: Trial, others: list[Trial], tolerance: float) -> list[Trial]:
    """Return the trials that could end clearly below the leader, the likeliest first."""

    def possible_lead(trial: Trial) -> float:
        doubt = _BENEFIT_OF_THE_DOUBT * trial.gain + 2 * math.hypot(trial.error, leader.error)
        return leader.energy - (trial.energy - doubt)

    found = [trial for trial in others if possible_lead(trial) > _NEGLIGIBLE_SHARE * tolerance]
    # A trial that is far from any eigenstate promises much, but must not push out a proven one.
    return sorted(found, key=lambda trial: (not is_level(leader, trial), trial.likely_energy))


def _n_halvings(n_trials: int) -> int:
    return max(1, math.ceil(math.log2(n_trials)))


def _affordable(n_turns: float, most: int) -> int:
    """Return how many trials can go on, if each later round is to take half as many."""
    return next((n for n in range(most, 1, -1) if n * _n_halvings(n) <= n_turns), 1)


class _Pace(Budget):
    """A trial has no end to go by."""

    def controls(self, algorithm: Algorithm, state: TrainState) -> dict[str, float]:
        step = state.step
        fraction = _SHARE_OF_THE_SCHEDULES * min(step / _STEPS_OF_THE_SCHEDULES, 1)
        further = algorithm.controls(Progress(step, min(step / _STEPS_OF_THE_SHIFT, 1)))
        controls = algorithm.controls(Progress(step, fraction))
        return controls | {key: further[key] for key in {"diag_shift"} & further.keys()}
