"""The `[run]` table: how long a job runs, and how it uses the machine."""

from typing import Annotated, Literal

from vmc.config.fields import AnyCase, Count, Positive, Table


class Run(Table):
    """`[run]`"""

    steps: Count | None = None
    max_minutes: Positive | None = None
    precision: Annotated[Literal["double", "mixed"], AnyCase] = "double"
    chunk_size: Count | None = None
    kernels: Annotated[Literal["auto", "numba", "jax", "general"], AnyCase] = "auto"
