"""The kind of algorithm that fits a model to amplitudes: `[fit]`."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from vmc.algorithms.base import Algorithm, TrainState
from vmc.algorithms.descent import UpdateRule
from vmc.algorithms.driver import Observer
from vmc.algorithms.fitting import SPLITS, Fitting, Splits, Validation, as_batch
from vmc.config.fields import Count, NonNegative, Positive, Share, absolute
from vmc.config.run_table import RunTable
from vmc.config.schema import Optimizer
from vmc.errors import InputError
from vmc.io.text import Json
from vmc.io.trees import Arrays, named_arrays
from vmc.job.plan.algorithms import AlgorithmKind, Measure
from vmc.job.plan.context import Context
from vmc.kinds.optimizers import OptimizerKind
from vmc.measure import posterior
from vmc.measure.final import Measurements
from vmc.measure.spread import spreads
from vmc.objectives.datasets import Dataset
from vmc.objectives.examples import Examples
from vmc.objectives.fit import Amplitudes, Fit
from vmc.phase import Journal, carry_out
from vmc.policy import fits
from vmc.policy.base import Setting
from vmc.policy.optimizers import defaults_of
from vmc.samplers.chains import Chains, Stream, random_key
from vmc.state import VariationalState
from vmc.systems.base import System
from vmc.systems.diagonalization import ground_level

MAX_EXACT_ELEMENTS = 2**26


class FitKind(AlgorithmKind):
    """A fit to a file of amplitudes, to another run, or to the exact ground state."""

    fixed_keys: ClassVar = ("validation", "test")
    budget_keys: ClassVar = ("epochs",)

    data: str
    """An HDF5 or npz file; "exact", for the ground state by diagonalisation; or another run."""
    n_rows: Count | None = None
    """How many samples that run gives: 16,384."""
    validation: Share = 0.1
    """The chance that a row goes to the validation split. It is 0 for "exact"."""
    test: Share = 0.1
    """The same for the test split."""
    batch_size: Count | None = None
    """The rows in a step: 512. An epoch's last batch is padded."""
    epochs: Count | None = None
    """Passes over the data. `run.steps` goes before it."""
    penalty: NonNegative = 0.0
    """Times the squared norm of the parameters, it is added to the loss."""
    dropout: Share = 0.0
    """The chance that a row does without each hidden unit."""
    posterior_samples: Annotated[Count, Field(ge=2, le=100_000)] | None = None
    """Draws of parameters from the posterior, by NUTS."""
    posterior_warm_up: Count | None = None
    """The steps of NUTS before those: 200."""
    noise: Positive | None = None
    """The width of the likelihood in log psi. If left out, the root of the validation loss."""
    prior_scale: Positive | None = None
    """The width of the prior: 1."""

    _splits: Splits
    _rows_at_the_start: int

    @field_validator("data")
    @classmethod
    def _path_or_exact(cls, value: str, info: ValidationInfo) -> str:
        return "exact" if value.strip().lower() == "exact" else absolute(value, info)

    def opened(self, system: System, seed: int, context: Context) -> Self:
        """Read or make the data, and split them."""
        table, ranks = self, context.comm.world
        if system.n_members > 1 or system.is_density_matrix:
            raise InputError("fit: it takes one state of one system, and no density matrix.")
        if self.posterior_samples:
            with ranks.agreeing():
                posterior.require_blackjax()
            table = fits.with_a_posterior(table)
        source: Path | Arrays = Path(self.data)
        if self.data == "exact":
            if system.space.n_states * (system.n_connected + 1) > MAX_EXACT_ELEMENTS:
                raise InputError(
                    f"fit.data: exact diagonalisation takes up to {MAX_EXACT_ELEMENTS:,} matrix "
                    "elements, and this system has more. Give a file or a run."
                )
            with ranks.agreeing():
                source = ground_level(system).state._asdict() if ranks.is_root else {}
            table = table.updated(**dict.fromkeys({*self.fixed_keys} - self.model_fields_set, 0.0))
        elif ranks.from_root(Path(self.data).is_dir):
            table = table.updated(n_rows=(n_wanted := self.n_rows or fits.ROWS_OF_A_RUN))
            source = _samples(context.other_run("fit.data", self.data), system, n_wanted)._asdict()
        data = Dataset(source, system.space, ranks)
        n_rows = data.refresh()
        batch_size = self.batch_size or min(fits.BATCH_SIZE, n_rows)
        table = table.updated(batch_size=batch_size)
        first_rows = data.rows(np.arange(min(n_rows, 64)))
        table._splits = Splits(data, seed, table.validation, table.test, batch_size, first_rows)
        table._splits.shuffled(0, n_rows)
        table._rows_at_the_start = n_rows
        return table

    def optimizer(
        self, given: Optimizer, setting: Setting[System]
    ) -> tuple[Optimizer, OptimizerKind]:
        given.refuse_keys_of_an_energy("a fit")
        return fits.optimizer(
            given, setting.system, self.penalty, self.dropout, self.data == "exact"
        )

    def build(
        self, system: System, chains: Chains, table: Optimizer, rule: UpdateRule
    ) -> Algorithm:
        fit = Fit(Amplitudes(), chains.comm, self.penalty, self.dropout)
        return Fitting(chains, fit, rule, self._splits)

    def rows_in_a_step(self, n_samples: int) -> int:
        return self._splits.batch_size

    def steps(self, run: RunTable, optimizer: Optimizer) -> int | None:
        """Return the steps of whole epochs at the data's present size, unless the clock decides."""
        if run.max_minutes and not self.epochs:
            return None
        n_rows = len(self._splits.indices("train", self._rows_at_the_start))
        in_an_epoch = math.ceil(n_rows / self._splits.batch_size)
        usual = defaults_of(optimizer).steps_of_a_fit
        return in_an_epoch * (self.epochs or math.ceil(usual / in_an_epoch))

    @property
    def validates(self) -> bool:
        """Whether some rows are held out for validation."""
        return bool(self.validation)

    def observers(self, algorithm: Algorithm, measurements: Measurements) -> dict[str, Observer]:
        return {"validation": Validation(self._splits, algorithm.chains.comm)}

    def fingerprint(self) -> Arrays:
        return named_arrays(self._splits.first_rows._asdict(), "data")

    def changed_key(self, stored: Arrays) -> str | None:
        then = Examples(*(stored[f"data/{name}"] for name in Examples._fields))
        return None if self._splits.first_rows.starts_like(then) else "fit.data"

    def results(
        self,
        algorithm: Algorithm,
        state: TrainState,
        measure: Measure,
        journal: Journal,
        observed: Mapping[str, Json],
    ) -> dict[str, Json]:
        """Return the scores of each split, and if asked the results' spread over the posterior."""
        splits, psi, comm = self._splits, state.psi, algorithm.chains.comm
        n_rows = splits.source.refresh()
        found = {name: each for name in SPLITS if (each := splits.scores(psi, name, n_rows, comm))}
        if not (self.posterior_samples and self.posterior_warm_up and self.prior_scale):
            return {"fit": found}
        rows, key = splits.indices("train", n_rows), random_key(splits.seed, Stream.POSTERIOR)
        noise = self.noise or math.sqrt(found.get("validation", found["train"])["loss"] + 1e-12)
        batch = as_batch(splits.source, rows, len(rows), key, comm)
        density = posterior.log_posterior(psi, batch, len(rows) / noise**2, self.prior_scale, comm)
        journal.say(f"Posterior: {self.posterior_warm_up} steps of warm-up")
        chain = posterior.Posterior(
            psi, density, self.posterior_samples, self.posterior_warm_up, key
        )
        draws, report = chain.result(carry_out(chain, journal))
        # Each draw meets the same random numbers, which keeps most of their noise from the spread.
        states = (state.replace(psi=psi.replace(params=params)) for params in draws)
        measured = (measure(s, f"Measuring draw {k}").members[0] for k, s in enumerate(states, 1))
        return {
            "fit": found | {"posterior": report | {"noise": noise, "samples": len(draws)}},
            "spread": spreads([(each.energy, each.observables) for each in measured]),
        }


def _samples(teacher: VariationalState, system: System, n_rows: int) -> Examples:
    if (space := teacher._chains.sampler.space) != system.space:
        raise InputError(f"fit.data: that run is on {space}, not on {system.space}.")
    batches: list[np.ndarray] = []
    while sum(map(len, batches)) < n_rows:
        # Rows that are drawn by their weights would show a peaked state in few configurations.
        batches.append(teacher._next_walkers().reshape(-1, space.size))
    x = np.vstack(batches)[:n_rows]
    return Examples(x, teacher.predict(x), np.ones(n_rows))
