"""One entry of a list of terms, in `[system]` or in `measure.operators`."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from vmc.config.fields import Positive, Table
from vmc.io.text import Json

MAX_ORDERS, MAX_TERMS = 64, 100_000
# A variance's error holds its fourth power.
_LARGEST_COUPLING = 1e50

Coupling = Annotated[float, Field(ge=-_LARGEST_COUPLING, le=_LARGEST_COUPLING)]


def number_in(text: str) -> complex | None:
    """Return the number that text such as "1 + 2j" or "-i" spells, if it can mean nothing else."""
    tight = re.sub(r"\s*([-+()i])\s*", r"\1", text)
    # J and j are the usual names of couplings, so only a j straight after its digits is the unit.
    if re.search(r"J|(?<![\d.])j", tight):
        return None
    try:
        return complex(tight.replace("i", "j"))
    except ValueError:
        return None


def _coefficient(value: object) -> object:
    number = number_in(value) if isinstance(value, str) else value
    if isinstance(number, bool) or not isinstance(number, int | float | complex):
        raise ValueError(
            f'is {value!r}, but must be one number, or text such as "1+2j". Write a coupling\'s '
            'value in place of its name, and "1j" for the imaginary unit'
        )
    # The parts go first, since the modulus of two huge ones overflows.
    if not all(abs(part) <= _LARGEST_COUPLING for part in (number.real, number.imag, number)):
        raise ValueError(f"must be finite, and at most {_LARGEST_COUPLING:g} in size")
    return str(value) if isinstance(value, complex) else value


def _where(value: Json) -> Json:
    def is_whole(number: Json) -> bool:
        return type(number) is int or (type(number) is float and number.is_integer())

    if isinstance(value, str) and (word := value.strip().lower()) in ("sites", "pairs"):
        return word
    if is_whole(value) and 1 <= value <= MAX_ORDERS:
        return int(value)
    is_nested = isinstance(value, list) and value and all(isinstance(row, list) for row in value)
    if is_nested and all(is_whole(index) for row in value for index in row):
        return [[*map(int, row)] for row in value]
    raise ValueError(
        f'is {str(value)[:40]}, but must be "sites", "pairs", a neighbour order from 1 to '
        f"{MAX_ORDERS}, or lists of sites such as [[0, 1], [2, 3]]"
    )


class TermTable(Table):
    """c times the product `op`, summed over the sites in `on`."""

    c: Annotated[float | str, BeforeValidator(_coefficient)] = 1.0
    """The coefficient: a number, or text such as "1+2j"."""
    op: Annotated[str, Field(max_length=1000)]
    """A product over the indices i j k l, applied from right to left."""
    on: Annotated[Literal["sites", "pairs"] | int | list[list[int]], BeforeValidator(_where)]
    """"sites"; a neighbour order, each pair once; "pairs", for all; or lists of sites."""
    hc: bool = False
    """Whether to add the Hermitian conjugate."""
    power: Annotated[Positive, Field(le=64)] | None = None
    """With "pairs": the coefficient is c / r^power, at the shortest distance r."""

    @property
    def coefficient(self) -> complex:
        """`c` as a number."""
        return number_in(self.c) or 0 if isinstance(self.c, str) else self.c


TermList = Annotated[list[TermTable], Field(min_length=1, max_length=MAX_TERMS)]
