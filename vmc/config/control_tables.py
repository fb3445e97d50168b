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


def dotted_point(point: Json) -> Json:
    """The same for one of `scan.points`, in which a dotted key may also set a whole table."""
    if not isinstance(point, dict):
        return point
    flat: dict[str, Json] = {}
    for key, value in point.items():
        flat |= {key: value} if "." in key else dotted({key: value})
    return flat


Point = Annotated[dict[str, Json], Field(min_length=1), BeforeValidator(dotted_point)]


class Scan(Table):
    """`[scan]`"""

    key: str | None = None
    """The one key to vary, such as `system.h`."""
    values: Values | None = None
    """That key's value at each point."""
    grid: Annotated[dict[str, Values], Field(min_length=1), BeforeValidator(dotted)] | None = None
    """Instead, the values of several keys. Every combination is a point."""
    points: Annotated[list[Point], Field(min_length=1, max_length=MOST_POINTS)] | None = None
    """Settings that go together. Each is combined with all values of the other keys."""
    warm_start: bool | None = None
    """Whether each point starts from the one before. If left out, it does where that is safe."""
    ranks_per_point: Count | None = None
    """The ranks of each of the groups that take points side by side."""

    @property
    def axes(self) -> dict[str, list[Json]]:
        """The values of each key that varies on its own, however the table spells them."""
        return self.grid or ({str(self.key): self.values} if self.values else {})

    @property
    def keys(self) -> list[str]:
        """All that any point sets. The last varies fastest."""
        return [*dict.fromkeys(key for each in (*(self.points or ()), self.axes) for key in each)]

    @property
    def has_one_key(self) -> bool:
        """Whether it is just a `key` with its `values`."""
        return self.grid is None and self.points is None

    @property
    def row_length(self) -> int:
        """So many points in a row differ in the last key alone, or are those of `points`."""
        return len([*self.axes.values()][-1] if self.axes else self.points or ())

    @property
    def settings(self) -> list[dict[str, Json]]:
        """The keys of every point of the scan, with their values."""
        combinations = itertools.product(self.points or [{}], *self.axes.values())
        return [own | dict(zip(self.axes, values, strict=True)) for own, *values in combinations]

    def sets(self, table: str) -> bool:
        """Return whether any of its keys lies in a table."""
        return any(key.partition(".")[0] == table for key in self.keys)

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        has_a_key = self.key is not None
        if has_a_key != (self.values is not None) or (has_a_key and self.grid) or not self.keys:
            raise ValueError("needs a key with its values or else a grid, or points, or both")
        if len(self.points or [{}]) * math.prod(map(len, self.axes.values())) > MOST_POINTS:
            raise ValueError(f"has more points than the limit of {MOST_POINTS:,}")
        for point in self.points or [{}]:
            for outer, inner in itertools.permutations([*point, *self.axes], 2):
                if f"{inner}.".startswith(f"{outer}."):
                    where = (
                        "in points and beside them" if inner == outer else f"as {outer} holds it"
                    )
                    raise ValueError(f"sets {inner} twice, {where}")
        if self.warm_start and self.keys[-1].partition(".")[0] == "model":
            raise ValueError("has warm_start, but parameters fit only their own model. Remove it")
        return self
