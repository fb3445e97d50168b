"""The tables that steer training: `[stop]`, `[fit]` and `[scan]`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from vmc.config.fields import AnyCase, Count, NonNegative, Positive, Table, absolute

Share = Annotated[float, Field(ge=0, lt=1)]


class Stop(Table):
    """`[stop]`"""

    rule: Annotated[Literal["window_median", "threshold", "pq"], AnyCase] | None = None
    metric: str | None = None
    window: Annotated[Count, Field(le=100_000)] | None = None
    below: float | None = None
    finish_from: Annotated[Literal["last", "best"], AnyCase] | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.rule is None and self.finish_from is None:
            raise ValueError("needs a rule: window_median, threshold or pq")
        if self.rule == "threshold" and self.below is None:
            raise ValueError("has the rule threshold, so it needs `below`")
        if self.rule == "pq" and self.metric in ("energy", "loss"):
            raise ValueError(
                "has the rule pq, whose metric must be a validation loss or a variance"
            )
        return self


class Fit(Table):
    """`[fit]`"""

    data: str
    n_rows: Count | None = None
    validation: Share | None = None
    test: Share | None = None
    batch_size: Count | None = None
    epochs: Count | None = None
    penalty: NonNegative = 0.0
    dropout: Share = 0.0
    posterior_samples: Annotated[Count, Field(ge=2, le=100_000)] | None = None
    posterior_warm_up: Count | None = None
    noise: Positive | None = None
    prior_scale: Positive | None = None

    @field_validator("data")
    @classmethod
    def _path_or_exact(cls, value: str, info: ValidationInfo) -> str:
        return "exact" if value.strip().lower() == "exact" else absolute(value, info)


class Scan(Table):
    """`[scan]`"""

    key: str
    values: Annotated[list[Any], Field(min_length=1, max_length=9999)]
