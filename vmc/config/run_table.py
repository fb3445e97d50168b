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
    max_minutes: Positive | None = None
    device: Annotated[Literal["auto", "cpu", "gpu"], AnyCase] = "auto"
    precision: Annotated[Literal["auto", "double", "mixed", "half"], AnyCase] = "auto"
    chunk_size: Count | None = None
    kernels: Annotated[Literal["auto", "cuda", "numba", "jax", "general"], AnyCase] = "auto"
    checkpoint_every: Count = 100
    checkpoint_minutes: Positive = 10.0
    keep_checkpoints: Count = 3
    init_from: FilePath | None = None
    reuse_walkers: bool = True
    max_retries: Annotated[Whole, Field(le=100)] = 5
    watchdog_minutes: NonNegative = 30.0
    extra_metrics: Annotated[list[ExtraMetric], OneOrMany] | None = None
    tensorboard: bool = True
    callbacks: Annotated[list[Factory], OneOrMany] | None = None
    epoch_steps: Count = 100
