"""The tables that steer training: `[stop]`, `[scan]` and those of the algorithms."""

import itertools
import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from vmc.config.fields import AnyCase, Count, Table
from vmc.io.text import Json

MOST_POINTS = 9999


class AlgorithmTable(Table):
    """The table of an algorithm, such as `[fit]`."""

    fixed_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that a resumed run may not change."""
    budget_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that set the number of steps."""
    takes_warm_starts: ClassVar[bool] = True
    """Whether a run may begin with the parameters of another."""
    is_needed_to_load: ClassVar[bool] = False
    """Whether the table bears on what a run's parameters mean."""

    @property
    def needs_an_earlier_run(self) -> bool:
        """Whether another run may have to come first."""
        return False


class Stop(Table):
    """`[stop]`"""

    rule: Annotated[Literal["converged", "window_median", "threshold", "pq"], AnyCase] | None = None
    """When the optimisation ends before its budget."""
    metric: str | None = None
    """What the rule reads: `loss`, `variance`, `v_score`, `gradient_norm`, or any other metric."""
    window: Annotated[Count, Field(le=100_000)] | None = None
    """The steps over which the rule takes a median or a mean."""
    below: float | None = None
    """The rule's threshold. For `converged`, a share of the verdict's tolerance."""
    patience: Count | None = None
    """For `converged`: the step from which its whole goal holds. Before, it is tighter."""
    finish_from: Annotated[Literal["last", "best"], AnyCase] | None = None
    """Whether the run ends with the `last` parameters, or with the `best`."""


Values = Annotated[list[Json], Field(min_length=1, max_length=MOST_POINTS)]


def dotted(tables: Json, prefix: str = "") -> Json:
    """Return the values of nested tables by their dotted keys.

    A scan's grid needs this, since TOML reads `system.h` without quotes as a table.
    """
    if not isinstance(tables, dict):
        return tables
    flat: dict[str, Json] = {}
    for key, value in tables.items():
        flat |= (
            dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


class Scan(Table):
    """`[scan]`"""

    key: str | None = None
    """The one key to vary, such as `system.h`."""
    values: Values | None = None
    """That key's value at each point."""
    grid: Annotated[dict[str, Values], Field(min_length=1), BeforeValidator(dotted)] | None = None
    """Instead, the values of several keys. Every combination is a point."""
    warm_start: bool | None = None
    """Whether each point starts from the one before. If left out, it does where that is safe."""
    ranks_per_point: Count | None = None
    """The ranks of each of the groups that take points side by side."""

    @property
    def axes(self) -> dict[str, list[Json]]:
        """The values of each key, however the table spells them."""
        return self.grid or {str(self.key): self.values or []}

    @property
    def points(self) -> list[dict[str, Json]]:
        """Every combination, with the last key fastest."""
        combinations = itertools.product(*self.axes.values())
        return [dict(zip(self.axes, values, strict=True)) for values in combinations]

    def sets(self, table: str) -> bool:
        """Return whether any of its keys lies in a table."""
        return any(key.partition(".")[0] == table for key in self.axes)

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.key is None, self.values is None) != (self.grid is not None,) * 2:
            raise ValueError("needs either a key with its values, or a grid")
        if math.prod(map(len, self.axes.values())) > MOST_POINTS:
            raise ValueError(f"has more points than the limit of {MOST_POINTS:,}")
        for outer, inner in itertools.permutations(self.axes, 2):
            if inner.startswith(f"{outer}."):
                raise ValueError(f"sets {inner} twice, since {outer} holds it too")
        if self.warm_start and [*self.axes][-1].partition(".")[0] == "model":
            raise ValueError("has warm_start, but parameters fit only their own model. Remove it")
        return self
