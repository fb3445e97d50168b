"""Coefficients as they are written: numbers, and names of parameters. Nothing is evaluated."""

import re
from collections.abc import Mapping
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from vmc.errors import InputError, suggest

# A variance's error holds its fourth power.
_LARGEST_COUPLING = 1e50

Coupling = Annotated[float, Field(ge=-_LARGEST_COUPLING, le=_LARGEST_COUPLING)]

_NAME = r"[^\W\d]\w*"
# A sum needs its brackets here, as "1 + 2j * J" would otherwise be misread.
_FACTOR = r"\([^()]*\)|[\d.]+(?:[eE][-+]?\d+)?j?|i"
_PRODUCT = re.compile(
    rf"(?P<sign>[-+]?)\s*(?:(?P<before>{_FACTOR})\s*\*\s*)?(?P<name>{_NAME})"
    rf"\s*(?:(?P<operation>[*/])\s*(?P<after>{_FACTOR}))?"
)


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


class Coefficient(NamedTuple):
    """A number, times the parameter of a name if it has one."""

    number: complex
    name: str | None = None

    @classmethod
    def of(cls, value: object) -> "Coefficient | None":
        """Read a number, or text such as "1j", "-t", "2 * K" or "J / 4"."""
        if isinstance(value, int | float | complex) and not isinstance(value, bool):
            return cls(value)
        if not isinstance(value, str):
            return None
        if (number := number_in(value)) is not None:
            return cls(number)
        if (match := _PRODUCT.fullmatch(value.strip())) is None:
            return None
        before, after = (number_in(match[part] or "1") for part in ("before", "after"))
        if before is None or after is None or (match["operation"] == "/" and not after):
            return None
        number = before / after if match["operation"] == "/" else before * after
        return cls(-number if match["sign"] == "-" else number, match["name"])

    def given(self, parameters: Mapping[str, float | str]) -> complex:
        """Return its value."""
        if self.name is None:
            return self.number
        if self.name not in parameters:
            cure = suggest(self.name, parameters) if parameters else "Add it there."
            raise InputError(f"'{self.name}' is not in system.parameters. {cure}")
        value = parameters[self.name]
        product = self.number * (number_in(value) or 0 if isinstance(value, str) else value)
        if abs(product) > _LARGEST_COUPLING:
            raise InputError(f"its coefficient must be at most {_LARGEST_COUPLING:g} in size.")
        return product


def _coefficient(value: object) -> object:
    if (found := Coefficient.of(value)) is None:
        raise ValueError(
            f'is {value!r}, but must be one number, text such as "1+2j", or a name of '
            'system.parameters with at most one factor, as in "2 * K". Give each part of a sum a '
            "term of its own"
        )
    # The parts go first, since the modulus of two huge ones overflows.
    parts = found.number.real, found.number.imag, found.number
    if not all(abs(part) <= _LARGEST_COUPLING for part in parts):
        raise ValueError(f"must be finite, and at most {_LARGEST_COUPLING:g} in size")
    return str(value) if isinstance(value, complex) else value


def _number(value: object) -> object:
    if (found := Coefficient.of(value)) is None or found.name is not None:
        raise ValueError(f'is {value!r}, but must be one number, or text such as "1+2j"')
    return _coefficient(value)


def _with_proper_names(parameters: dict[str, float | str]) -> dict[str, float | str]:
    for name in parameters:
        if not re.fullmatch(_NAME, name) or number_in(name) is not None:
            raise ValueError(
                f"has the name {name!r}. Use letters, digits and _, and nothing that is a number"
            )
    return parameters


CoefficientKey = Annotated[float | str, BeforeValidator(_coefficient)]
Parameters = Annotated[
    dict[str, Annotated[float | str, BeforeValidator(_number)]], AfterValidator(_with_proper_names)
]


def names_in(tables: object) -> set[str]:
    """Return the parameters that the terms anywhere in nested tables use."""
    if isinstance(tables, list):
        return set[str]().union(*map(names_in, tables))
    if not isinstance(tables, dict):
        return set()
    if "op" not in tables:
        return names_in([*tables.values()])
    found = Coefficient.of(tables.get("c"))
    return {found.name} if found and found.name else set()
