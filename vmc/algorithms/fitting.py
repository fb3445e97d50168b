"""Descent on batches of data, which every rank count cuts alike."""

import functools
from dataclasses import dataclass

import jax
import numpy as np

from vmc.algorithms.base import Cursor, TrainState
from vmc.algorithms.descent import Descent, UpdateRule
from vmc.algorithms.driver import Observer
from vmc.algorithms.schedules import Progress
from vmc.errors import InputError
from vmc.objectives.examples import Examples, Source, scores
from vmc.objectives.fit import Fit
from vmc.parallel import host_arrays
from vmc.parallel.communicator import Communicator
from vmc.samplers.base import SamplerState
from vmc.samplers.chains import Chains, Stream, random_key
from vmc.stats import Metrics, Stats, exact_statistics
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction

SPLITS = ("train", "validation", "test")
_SHARE_WITH_DROPOUT = 0.5


@dataclass(frozen=True, eq=False)
class Splits:
    """Each row draws its split by itself, so adding rows moves no earlier one."""

    source: Source
    seed: int
    validation: float
    test: float
    batch_size: int
    first_rows: Examples
    """A checkpoint keeps them, to know the data again."""

    @functools.lru_cache(maxsize=3)  # noqa: B019
    def indices(self, split: str, n_rows: int) -> np.ndarray:
        """Return the rows of a split among the first so many."""
        lots = np.random.default_rng([self.seed, 0]).random(n_rows, np.float32)
        edges = [1 - self.validation - self.test, 1 - self.test]
        return np.flatnonzero(np.digitize(lots, edges) == SPLITS.index(split))

    @functools.lru_cache(maxsize=1)  # noqa: B019
    def shuffled(self, epoch: int, n_rows: int) -> np.ndarray:
        """Return the training rows in the order of an epoch."""
        if not len(rows := self.indices("train", n_rows)):
            raise InputError("fit: no row is left to train on. Lower fit.validation and fit.test.")
        return np.random.default_rng([self.seed, 1, epoch]).permutation(rows)

    def scores(
        self, psi: Wavefunction, split: str, n_rows: int, comm: Communicator
    ) -> dict[str, float]:
        """Return the loss and the fidelity of a split; nothing if it is empty."""
        rows = self.indices(split, n_rows)
        return scores(psi, self.source, rows, self.batch_size, comm) if len(rows) else {}


def as_batch(
    source: Source, rows: np.ndarray, size: int, key: jax.Array, comm: Communicator
) -> Batch:
    """Return this rank's shard of rows that are padded to `size`, with weights that sum to 1."""
    x, labels, weights = source.shard(rows, size)
    weights = weights / host_arrays.summed(comm.world, weights.sum(keepdims=True))
    targets = labels, _row_keys(key, comm.shard(size).indices)
    return Batch(x[None, :, None], weights[None, :, None], targets=targets)  # type: ignore[arg-type]


_row_keys = jax.jit(jax.vmap(jax.random.fold_in, (None, 0)))


class Fitting(Descent):
    """Takes its batches from data. Its chains wait for the final measurement."""

    moves_its_chains = False
    objective: Fit

    def __init__(self, chains: Chains, fit: Fit, rule: UpdateRule, splits: Splits) -> None:
        super().__init__(chains, fit, rule)
        self.splits, self.n_rows = splits, splits.batch_size

    def init(self, psi: Wavefunction, walkers: SamplerState | None = None) -> TrainState:
        return super().init(psi, walkers).replace(cursor=Cursor())

    def controls(self, progress: Progress) -> dict[str, float]:
        """Dropout pulls psi away from the data, so it fades out before the run ends."""
        found = super().controls(progress)
        if self.objective.dropout:
            found["dropout_weight"] = max(1 - progress.fraction / _SHARE_WITH_DROPOUT, 0.0)
        return found

    def draw(self, state: TrainState, index: int) -> tuple[TrainState, Batch]:
        assert state.cursor is not None
        splits, (epoch, position, n_rows) = self.splits, state.cursor
        if not position:
            n_rows = splits.source.refresh()
        order, end = splits.shuffled(epoch, n_rows), position + splits.batch_size
        rows = np.sort(order[position:end])
        key = random_key(splits.seed, Stream.TRAINING, index)
        cursor = Cursor(epoch, end, n_rows) if end < len(order) else Cursor(epoch + 1, 0, n_rows)
        batch = as_batch(splits.source, rows, self.n_rows, key, self.chains.comm)
        return state.replace(cursor=cursor), batch

    def statistics(self, values: np.ndarray, weights: np.ndarray) -> list[Stats]:
        """The rows are no chains."""
        return [exact_statistics(values, weights, self.chains.total)]


class Validation(Observer):
    """Adds `epoch` to each step's metrics, and `validation_loss` to the last of an epoch."""

    def __init__(self, splits: Splits, comm: Communicator) -> None:
        self._splits, self._comm = splits, comm

    def after_step(self, state: TrainState, metrics: Metrics) -> None:
        assert state.cursor is not None
        epoch, position, n_rows = state.cursor
        metrics["epoch"] = epoch + bool(position)
        found = {} if position else self._splits.scores(state.psi, "validation", n_rows, self._comm)
        if found:
            metrics["validation_loss"] = found["loss"]
