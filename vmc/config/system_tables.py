"""What the `[system]` tables of all kinds share."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from vmc.config.fields import AnyCase, Count, Factory, NonNegative, Table
from vmc.io.text import Json

MAX_STATES = 32


class Dissipation(Table):
    """`[system.dissipation]`: the rate of each jump on every site, and a user's own jumps."""

    decay: NonNegative = 0.0
    pump: NonNegative = 0.0
    dephasing: NonNegative = 0.0
    factory: Factory | None = None
    args: dict[str, Json] | None = None


class SystemTable(Table):
    """`[system]`: the keys of any kind."""

    kind: Annotated[str, AnyCase]
    n_states: Annotated[Count, Field(le=MAX_STATES)] = 1
    dissipation: Dissipation | None = None

    @model_validator(mode="after")
    def _one_steady_state(self) -> Self:
        if self.dissipation and (self.n_states > 1 or getattr(self, "total_sz", None) is not None):
            raise ValueError("asks for a steady state, so remove n_states and total_sz")
        return self
