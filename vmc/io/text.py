"""Text files as users save them."""

import math
import re
from pathlib import Path
from typing import Any

import charset_normalizer

from vmc.errors import InputError

Json = Any
"""What JSON and TOML can hold."""

MAX_BYTES = 2**27
# Among all encodings, a lone accent would be taken for another alphabet's letter.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([ed][+-]?\d+)?|[+-]?(nan|inf(inity)?)", re.I)


def finite_number(cell: str, where: str) -> float:
    """Return a cell's number, which may have Fortran's exponent."""
    value = float(cell.lower().replace("d", "e")) if NUMBER.fullmatch(cell) else math.nan
    if not math.isfinite(value):
        raise InputError(f"{where}: '{cell[:40]}' is not a finite number.")
    return value


def read_bytes(path: Path) -> bytes:
    """Return the contents of a user's file."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: the file is larger than the limit of {MAX_BYTES >> 20} MiB.")
    return data


def read_text(path: Path) -> str:
    """Return a file's text with plain newlines, whatever its byte-order mark and line ends."""
    found = charset_normalizer.from_bytes(read_bytes(path), cp_isolation=_ENCODINGS).best()
    if found is None or "\0" in (text := str(found)):
        raise InputError(f"{path}: this is not a text file. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
