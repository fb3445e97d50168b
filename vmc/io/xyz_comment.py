"""What the comment line of an xyz frame says, as extended xyz or in a few plain words."""

import re
from typing import NamedTuple

from vmc.errors import InputError
from vmc.io.text import finite_number

_ENTRY = re.compile(r"""([A-Za-z_]+)\s*[=:]\s*("[^"]*"|'[^']*'|\[[^\]]*\]|[^\s,;]+)""")
_UNIT = re.compile(r"\b(?:in|units?\s*[=:]?)\s*\W?(bohr|angstr|\u00e5ngstr)|\((bohr|angstr)", re.I)
_CHARGE_KEYS = "charge", "total_charge", "chrg"
_MULTIPLICITY_KEYS = "multiplicity", "mult", "spin_multiplicity"


class Comment(NamedTuple):
    """None stands for what the line leaves open."""

    columns: tuple[int, int, int] | None
    """The element's column, the position's first, and how many there are in all."""
    unit: str | None
    charge: int | None
    spin: int | None
    """N_up - N_down, which is the multiplicity less 1."""


def read_comment(line: str, where: str) -> Comment:
    """Return what the line says, and refuse a crystal."""
    entries = {key.lower(): value.strip("\"'[]") for key, value in _ENTRY.findall(line)}
    # In extended xyz, a cell of nine numbers is periodic unless `pbc` denies it.
    has_cell = len(entries.get("lattice", "").split()) == 9
    if re.search(r"\b(t|true|1)\b", entries.get("pbc", "T" if has_cell else "F"), re.I):
        raise InputError(
            f"{where}: this frame is periodic, and only molecules can be solved. If it is one, "
            'write pbc="F F F".'
        )

    def whole(keys: tuple[str, ...]) -> int | None:
        key = next((key for key in keys if key in entries), None)
        if key is None:
            return None
        if (value := finite_number(entries[key], f"{where}, {key}")) != round(value):
            raise InputError(f"{where}: {key} is {value}, but it must be a whole number.")
        return round(value)

    multiplicity = whole(_MULTIPLICITY_KEYS)
    if multiplicity is not None and multiplicity < 1:
        raise InputError(f"{where}: the multiplicity is 2S + 1, so it must be at least 1.")
    unit = None
    if named := _UNIT.search(line):
        unit = "bohr" if "bohr" in named[0].lower() else "angstrom"
    return Comment(
        _columns(entries["properties"], where) if ":" in entries.get("properties", "") else None,
        unit,
        whole(_CHARGE_KEYS),
        None if multiplicity is None else multiplicity - 1,
    )


def _columns(properties: str, where: str) -> tuple[int, int, int]:
    """Read triples of name, type and width, such as species:S:1:pos:R:3."""
    starts, n_columns = {}, 0
    for name, width in re.findall(r"([^:]+):[SRIL]:(\d{1,4})(?::|$)", properties, re.I):
        starts[name.lower(), int(width)] = n_columns
        n_columns += int(width)
    element, position = starts.get(("species", 1), starts.get(("z", 1))), starts.get(("pos", 3))
    if element is None or position is None:
        raise InputError(f"{where}: Properties must name species:S:1 or Z:I:1, and pos:R:3.")
    return element, position, n_columns
