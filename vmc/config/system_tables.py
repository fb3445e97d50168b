"""What the `[system]` tables of all kinds share."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from vmc.config.fields import AnyCase, Count, Factory, NonNegative, Table
from vmc.io.text import Json

MAX_STATES = 32


class Dissipation(Table):
    """`[system.dissipation]`: the rate of each jump on every site, and a user's own jumps."""

    decay: NonNegative = 0.0
    """The rate of sigma^- on each site."""
    pump: NonNegative = 0.0
    """The rate of sigma^+ on each site."""
    dephasing: NonNegative = 0.0
    """The rate of sigma^z on each site."""
    factory: Factory | None = None
    """"file.py:function", which returns a list of further jumps."""
    args: dict[str, Json] | None = None
    """That function's arguments."""


class SystemTable(Table):
    """`[system]`: the keys of any kind."""

    kind: Annotated[str, AnyCase]
    """How the Hamiltonian is written. That kind's own keys stand beside these."""
    n_states: Annotated[Count, Field(le=MAX_STATES)] = 1
    """How many of the lowest states are wanted."""
    dissipation: Dissipation | None = None
    """Asks for the steady state under these jumps."""

    @model_validator(mode="after")
    def _one_steady_state(self) -> Self:
        if self.dissipation and (self.n_states > 1 or getattr(self, "total_sz", None) is not None):
            raise ValueError("asks for a steady state, so remove n_states and total_sz")
        return self
