"""From a `[fit]` table to its data."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vmc.algorithms.fitting import Splits
from vmc.errors import InputError
from vmc.measure.posterior import require_blackjax
from vmc.objectives.datasets import Dataset, shared
from vmc.objectives.examples import Examples
from vmc.parallel.world import World
from vmc.systems.diagonalization import ground_state
from vmc.systems.recipe import Recipe

MAX_EXACT_ELEMENTS = 2**26
_USUAL_STEPS = {"sr": 200, "kfac": 400}


class Data(NamedTuple):
    """A fit's data, and their size at the start of the job."""

    splits: Splits
    n_rows: int


def _samples(state: Any, n_rows: int) -> Examples:
    batches: list[np.ndarray] = []
    while sum(map(len, batches)) < n_rows:
        # Rows that are drawn by their weights would show a peaked state in few configurations.
        batches.append(np.vstack(state._next_walkers()))
    x = np.vstack(batches)[:n_rows]
    return Examples(x, state.predict(x), np.ones(n_rows))


def open_data(table: Any, recipe: Recipe, seed: int, ranks: World) -> tuple[Any, Data]:
    """Return the complete table and its data. All ranks must call it."""
    system, teacher = recipe.system, recipe.inputs.teacher
    if system.n_levels * system.n_systems > 1 or system.operator is not system.hamiltonian:
        raise InputError("fit: it takes one state of one system, and no density matrix.")
    if table.posterior_samples:
        with ranks.agreeing():
            require_blackjax()
        table = table.filled(posterior_warm_up=200, prior_scale=1.0)
    source: Any = Path(table.data)
    if table.data == "exact":
        if system.space.n_states * (system.n_connected + 1) > MAX_EXACT_ELEMENTS:
            raise InputError(
                f"fit.data: exact diagonalisation takes up to {MAX_EXACT_ELEMENTS:,} matrix "
                "elements, and this system has more. Give a file or a run."
            )
        source = shared(lambda: ground_state(system), ranks)._asdict()
        table = table.filled(validation=0.0, test=0.0)
    elif teacher is not None:
        if teacher._chains.sampler.space != system.space:
            raise InputError(
                f"fit.data: that run is on {teacher._chains.sampler.space}, not on {system.space}."
            )
        table = table.filled(n_rows=2**14)
        source = _samples(teacher, table.n_rows)._asdict()
    data = Dataset(source, system.space, ranks)
    n_rows = data.refresh()
    table = table.filled(validation=0.1, test=0.1, batch_size=min(512, n_rows))
    splits = Splits(
        data,
        seed,
        table.validation,
        table.test,
        table.batch_size,
        data.rows(np.arange(min(n_rows, 64))),
    )
    splits.shuffled(0, n_rows)
    return table, Data(splits, n_rows)


def default_steps(config: Any, data: Data) -> int:
    """Return the steps of `fit.epochs` epochs, at the data's present size."""
    (splits, n_rows), table, optimizer = data, config.fit, config.optimizer
    in_an_epoch = -(-len(splits.indices("train", n_rows)) // splits.batch_size)
    return in_an_epoch * (table.epochs or -(-_USUAL_STEPS.get(optimizer.kind, 2000) // in_an_epoch))
