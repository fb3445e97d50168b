"""The `[run]` table: how long a job runs, and how it uses the machine."""

from typing import Annotated, Literal

from pydantic import Field

from vmc.config.fields import (
    AnyCase,
    Count,
    Factory,
    FilePath,
    NonNegative,
    OneOrMany,
    Positive,
    Table,
    Whole,
)

ExtraMetric = Annotated[Literal["local_energies", "weights", "walkers", "parameters"], AnyCase]


class RunTable(Table):
    """`[run]`"""

    steps: Count | None = None
    """Optimisation steps. A run without these or minutes stops once it has converged."""
    max_minutes: Positive | None = None
    """Bounds the whole run, from its launch to its result."""
    device: Annotated[Literal["auto", "cpu", "gpu"], AnyCase] = "auto"
    """What each rank computes on."""
    precision: Annotated[Literal["auto", "double", "mixed", "half"], AnyCase] = "auto"
    """`mixed` runs the model in float32, and `half` trains it in float16. A CPU takes `double`."""
    chunk_size: Count | None = None
    """The most configurations in one call of the model. No result depends on it."""
    kernels: Annotated[Literal["auto", "cuda", "numba", "jax", "general"], AnyCase] = "auto"
    """The back end of the hot loops. `general` also ignores a model's fast paths."""
    checkpoint_every: Count = 100
    """The steps after which a checkpoint is due."""
    checkpoint_minutes: Positive = 10.0
    """The minutes after which one is due."""
    keep_checkpoints: Count = 3
    """How many of the newest are kept, beside the first and the best."""
    init_from: FilePath | None = None
    """A run, a checkpoint, a parameters.npz or a NetKet .mpack whose parameters start this run."""
    reuse_walkers: bool = True
    """Whether `init_from` also takes the walkers, and skips the burn-in."""
    max_retries: Annotated[Whole, Field(le=100)] = 5
    """How often a step that is not finite is taken again. With 0, a run never goes back."""
    watchdog_minutes: NonNegative = 30.0
    """Ends a job that makes no progress in this time; 0 for never."""
    extra_metrics: Annotated[list[ExtraMetric], OneOrMany] | None = None
    """Large datasets for metrics.h5."""
    tensorboard: bool = True
    """Whether to write TensorBoard's events."""
    callbacks: Annotated[list[Factory], OneOrMany] | None = None
    """Classes of `vmc.Callback`, or functions that return one, as "file.py:name"."""
    epoch_steps: Count = 100
    """The steps in an epoch, for callbacks. A fit's epoch is a pass over its data."""
