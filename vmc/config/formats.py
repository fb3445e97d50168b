"""The formats of a config. Where a release reads a key anew, an earlier format is rewritten.

Format 1 is that of the releases up to 0.2. A run's files of that format do not name it.
"""

import contextlib

from vmc.config.coefficients import number_in
from vmc.errors import InputError
from vmc.io.text import Json

FORMAT = 2
UNNAMED = {"format": 1}
"""What a stored config has, unless it says otherwise."""

LATTICES_OF_FORMAT_1 = {"edges": {"directed": False}, "cell": {"distorted": True}}
"""By the kind of lattice: the keys under which it has the bonds that it had."""


def upgraded(tables: dict[str, Json], name: str) -> dict[str, Json]:
    """Return tables of today's format that mean what these do in theirs, without `format`."""
    tables = dict(tables)
    written = tables.pop("format", FORMAT)
    if type(written) is not int or not 1 <= written <= FORMAT:
        raise InputError(
            f"{name}: format is {written!r}, and this vmc reads 1 to {FORMAT}. Upgrade vmc, or "
            "remove the key."
        )
    if written == FORMAT:
        return tables
    tables = {key: with_plain_coefficients(value) for key, value in tables.items()}
    match tables:
        case {"system": {"lattice": {"kind": str(kind)} as lattice} as system}:
            system["lattice"] = LATTICES_OF_FORMAT_1.get(kind.lower(), {}) | lattice
    return tables


def with_plain_coefficients(value: Json) -> Json:
    """Return a copy of format 1's tables, with each `c` as the number that it was read as."""
    if isinstance(value, list):
        return [with_plain_coefficients(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "op" in value and isinstance(text := value.get("c"), str) and number_in(text) is None:
        with contextlib.suppress(ValueError):
            number = complex(text.replace(" ", "").lower().replace("i", "j"))
            return value | {"c": str(number).strip("()") if number.imag else number.real}
    return {k: each if k == "args" else with_plain_coefficients(each) for k, each in value.items()}
