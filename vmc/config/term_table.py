"""One entry of a list of terms, in `[system]` or in `measure.operators`."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from vmc.config.coefficients import Coefficient, CoefficientKey
from vmc.config.fields import Integer, OneOrMany, Positive, Table
from vmc.io.text import Json

MAX_ORDERS, MAX_TERMS = 64, 100_000
_LARGEST_OFFSET = 10**6


class Cluster(Table):
    """`on`, for sites that lie alike from every cell of a lattice."""

    cluster: list[list[int]]
    """For each index: the offsets of its cell, and then its place in that cell."""


def _is_whole(number: Json) -> bool:
    return type(number) is int or (type(number) is float and number.is_integer())


def _rows(value: Json) -> list[list[int]] | None:
    is_nested = isinstance(value, list) and value and all(isinstance(row, list) for row in value)
    if is_nested and all(_is_whole(index) for row in value for index in row):
        return [[*map(int, row)] for row in value]
    return None


def _where(value: Json) -> Json:
    if isinstance(value, str) and (word := value.strip().lower()) in ("sites", "pairs"):
        return word
    if _is_whole(value) and 1 <= value <= MAX_ORDERS:
        return int(value)
    if isinstance(value, dict) and [*value] == ["cluster"]:
        sites = _rows(value["cluster"])
        if sites and all(abs(number) <= _LARGEST_OFFSET for site in sites for number in site):
            return Cluster(cluster=sites)
    if rows := _rows(value):
        return rows
    raise ValueError(
        f'is {str(value)[:40]}, but must be "sites", "pairs", a neighbour order from 1 to '
        f"{MAX_ORDERS}, lists of sites such as [[0, 1], [2, 3]], or a table such as "
        "{ cluster = [[0, 0, 1], [1, 0, 0]] }"
    )


class TermTable(Table):
    """c times the product `op`, summed over the sites in `on`."""

    c: CoefficientKey = 1.0
    """The coefficient: a number, text such as "1+2j", or a parameter, as in "J" or "2 * K"."""
    op: Annotated[str, Field(max_length=1000)]
    """A product, applied from right to left. Its indices are letters, in alphabetical order."""
    on: Annotated[
        Literal["sites", "pairs"] | int | list[list[int]] | Cluster, BeforeValidator(_where)
    ]
    """"sites"; a neighbour order, each pair once; "pairs", for all; lists of sites; a cluster."""
    hc: bool = False
    """Whether to add the Hermitian conjugate."""
    mean: bool | None = None
    """Whether to divide by the number of its places, as an observable on any size needs."""
    cosine: Annotated[list[Integer], OneOrMany] | None = None
    """A momentum q, as `model.momentum`. The coefficient is then c cos(q . r) at the first site."""
    power: Annotated[Positive, Field(le=64)] | None = None
    """With "pairs": the coefficient is c / r^power, at the shortest distance r."""

    def coefficient(self, parameters: Mapping[str, float | str]) -> complex:
        """Return `c` as a number."""
        found = Coefficient.of(self.c)
        assert found is not None
        return found.given(parameters)


TermList = Annotated[list[TermTable], Field(min_length=1, max_length=MAX_TERMS)]
