"""Products of named operators, as they are written on paper."""

import re
import string
from typing import NamedTuple

from vmc.errors import InputError

MAX_FACTORS = 26

_FACTOR = re.compile(r"\s*(?:S\s*\(\s*(\w+)\s*\)\s*[.·]\s*S|(\w+))\s*\(\s*(\w+)\s*\)\s*[*@]?\s*")


class Factor(NamedTuple):
    """One operator of a product. The product's indices count from 0, in alphabetical order."""

    name: str
    indices: tuple[int, ...]


def parsed(text: str) -> list[Factor]:
    """Read a product such as "Sp(i) Sm(j)". The factor S(i).S(j) is called "SS"."""
    found, place = list[tuple[str, list[str]]](), 0
    while place < len(text) or not found:
        if (match := _FACTOR.match(text, place)) is None:
            raise InputError(
                f"cannot be read from {text[place:][:20]!r} on. Write one product, such as "
                "'Sp(i) Sm(j)' or 'S(i).S(j)', and give each part of a sum a term of its own."
            )
        letters = [index for index in (match[1], match[3]) if index]
        if unknown := [letter for letter in letters if letter not in [*string.ascii_lowercase]]:
            raise InputError(
                f"has the index '{unknown[0]}'. Use single lower-case letters, and list sites in "
                "'on'."
            )
        found.append((match[2] or "SS", letters))
        if len(found) > MAX_FACTORS:
            raise InputError(f"has more factors than the limit of {MAX_FACTORS}.")
        place = match.end()
    used = sorted({letter for _, letters in found for letter in letters})
    return [Factor(name, tuple(map(used.index, letters))) for name, letters in found]
