"""The contract of an algorithm: what takes a wave function from one step to the next."""

import abc
import math
import time
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np
from flax import struct

from vmc.algorithms.schedules import Progress, Schedule
from vmc.measure.final import Subject
from vmc.parallel.communicator import PyTree
from vmc.parallel.compiling import Call
from vmc.samplers.base import SamplerState
from vmc.samplers.chains import Chains
from vmc.stats import Metrics, Stats
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.force import Controls
from vmc.wavefunction.psi import Params, Wavefunction

SAMPLE_METRICS = ("local_energies", "weights")
"""The metrics with a value for each of this rank's samples, [members, chains, length]. Any other
metric is a number, a vector over the members, or a matrix over pairs of states, for each system if
there are several. A member that is not in the step has NaN."""


class Cursor(NamedTuple):
    """Where a run is in its data."""

    epoch: int = 0
    position: int = 0
    n_rows: int = 0
    """The rows that there were when the epoch began."""


class Recovery(NamedTuple):
    """What is kept against steps that are not finite."""

    earlier_params: Params
    """The parameters before the last update."""
    caution: float = 0.0
    """Rises by 1 with each failed step, by less with a halved one, and fades with good ones."""
    n_retries: int = 0


class TrainState(struct.PyTreeNode):
    """All that a step reads and writes. Only `chains` differs between the ranks."""

    step: int
    """Steps finished."""
    psi: Wavefunction
    chains: SamplerState
    memory: dict[str, PyTree]
    """The algorithm's own arrays, under their names in a checkpoint."""
    recovery: Recovery
    seconds: float = 0.0
    """The time spent on those steps, over all restarts."""
    cursor: Cursor | None = None
    """Only if the batches come from data."""

    @property
    def n_batches(self) -> int:
        """The batches drawn so far. A retry must not draw the one that has just failed."""
        return self.step + self.recovery.n_retries


class Outcome(NamedTuple):
    """What a step gives back, the same on all ranks but for the chains."""

    state: TrainState
    metrics: Metrics
    is_finite: bool = True
    """If false, the new state must not be used."""


class Algorithm(abc.ABC):
    """Advances a train state. It knows nothing of files, logs or when to stop.

    A new one needs `step`. Any `memory` that it keeps is checkpointed.

    Args:
        chains: The run's sampler on its ranks. The final measurement goes on from its walkers.
        schedules: The settings that change during a run, by their names in `[optimizer]`.
    """

    loss_name = "energy"
    """The metric that the algorithm lowers: "energy", "cost" or "loss"."""
    minimises = True
    """If false, the algorithm only logs that metric, and no state is better than another."""
    moves_its_chains = True
    """Whether the walkers follow psi from step to step."""

    def __init__(self, chains: Chains, schedules: Mapping[str, Schedule]) -> None:
        self.chains, self.schedules = chains, schedules
        self.n_rows = chains.sampler.n_chains
        """The chains of a batch over all ranks, without padding."""

    def memory(self, psi: Wavefunction) -> dict[str, PyTree]:
        """Return the algorithm's memory before its first step, the same on all ranks."""
        return {}

    @abc.abstractmethod
    def step(self, state: TrainState, controls: Controls, index: int) -> Outcome:
        """Return the next psi, chains and memory, and the `losses` before the update.

        Args:
            controls: This step's value of each schedule.
            index: Counts the batches of the run. All random numbers must follow from it.
        """

    def init(self, psi: Wavefunction, walkers: SamplerState | None = None) -> TrainState:
        """Return the state before the first step, with new walkers unless given some."""
        if walkers is None:
            walkers = self.chains.scatter()
            walkers = self.chains.burn_in(psi, walkers) if self.moves_its_chains else walkers
        return TrainState(0, psi, walkers, self.memory(psi), Recovery(psi.params))

    def calls(self, psi: Wavefunction) -> Iterator[Call]:
        """Yield the programs that its steps will run, if it can tell them from shapes."""
        yield from ()

    def progress(self, state: TrainState) -> float:
        """Return the share of its way that a state has come, if it has an end of its own."""
        return 0.0

    def controls(self, progress: Progress) -> dict[str, float]:
        """Return each schedule's value."""
        return {name: float(schedule(progress)) for name, schedule in self.schedules.items()}

    def advance(self, state: TrainState, controls: Controls) -> Outcome:
        """Take one `step`, and count and time it."""
        started, step = time.perf_counter(), state.step + 1
        new, metrics, is_finite = self.step(state, controls, state.n_batches + 1)
        recovery = state.recovery._replace(earlier_params=state.psi.params)
        is_finite = is_finite and math.isfinite(metrics[f"{self.loss_name}_variance"])
        metrics = {"step": step, **metrics, **controls}
        metrics["step_seconds"] = time.perf_counter() - started
        return Outcome(new.replace(step=step, recovery=recovery), metrics, is_finite)

    def losses(self, members: list[Stats], batch: Batch, n_levels: int = 1) -> Metrics:
        """Return each member's loss, and the first state's as the mean over the batch's systems."""
        name, first = self.loss_name, members[: len(members) // n_levels]
        losses: Metrics = {
            name: sum(m.mean for m in first) / len(first),
            f"{name}_error": math.hypot(*(m.error for m in first)) / len(first),
            f"{name}_variance": sum(m.variance for m in first) / len(first),
        }
        if len(members) > 1 or batch.has_system is not None:
            for suffix, figure in (("", "mean"), ("_variance", "variance")):
                by_level = np.reshape([getattr(m, figure) for m in members], (n_levels, -1))
                each = batch.over_all_systems(jax.device_put(by_level))
                losses[f"member_{name}{suffix}"] = np.ravel(each)
        return losses

    def all_samples(self, metrics: Metrics, names: Collection[str] = SAMPLE_METRICS) -> Metrics:
        """Return some of the `SAMPLE_METRICS` with the rows of all ranks. All must call it."""
        found = (name for name in SAMPLE_METRICS if name in metrics and name in names)
        return {name: self.chains.gather(metrics[name])[:, : self.n_rows] for name in found}

    def subject(self, state: TrainState) -> Subject:
        """Return what a measurement takes of a state."""
        return Subject(state.psi, self.chains, state.chains, is_settled=self.moves_its_chains)


def loss_name(metrics: Metrics) -> str:
    """Return the name of the metric that a run minimises."""
    return next(name for name in ("loss", "cost", "energy") if name in metrics)


def total_loss(metrics: Metrics) -> float:
    """Return one loss that stands for all members."""
    name = loss_name(metrics)
    names = "scaled_energy", f"member_{name}", name
    return float(np.nansum(next(metrics[each] for each in names if each in metrics)))


def member_figures(metrics: Metrics, loss: str = "energy") -> tuple[np.ndarray, np.ndarray]:
    """Return the loss of each member, and its variance."""
    name = f"member_{loss}" if f"member_{loss}" in metrics else loss
    return np.ravel(metrics[name]), np.ravel(metrics[f"{name}_variance"])
