"""FCIDUMP files (Knowles and Handy 1989): a Fortran namelist, then one integral on each line."""

import re
from typing import NamedTuple

import numpy as np

from vmc.errors import InputError
from vmc.io.text import finite_number

MAX_ORBITALS = 64
_HEADER = re.compile(r"\s*[&$]FCI\b(.*?)(?:[&$]END\b|/)", re.I | re.S)
_RESTRICTED = "Unrestricted integrals are not supported: write them from RHF or ROHF orbitals."


class Fcidump(NamedTuple):
    """The integrals, with all their symmetric copies filled in."""

    counts: tuple[int, int]
    core: float
    one_body: np.ndarray
    two_body: np.ndarray
    """(pq|rs), in chemists' order."""


def read_fcidump(text: str, name: str) -> Fcidump:
    """Return the contents. Orbital energies and symmetry labels are skipped."""
    header = _HEADER.match(text)
    if header is None:
        raise InputError(
            f"{name}, line 1: there is no header from &FCI to &END or /. The file is truncated, or "
            "is no FCIDUMP."
        )
    size, counts = _sizes(text, header, name)
    first = text.count("\n", 0, header.end()) + 1
    found: dict[tuple[int, ...], tuple[float, int]] = {}
    for number, line in enumerate(text[header.end() :].rstrip().split("\n"), first):
        if not line.strip(" \t,"):
            continue
        where = f"{name}, line {number}"
        indices, value = _integral(line, size, where)
        if indices in found and not any(indices):
            raise InputError(f"{where}: a second line with four zeros. {_RESTRICTED}")
        earlier, line_before = found.setdefault(indices, (value, number))
        if abs(earlier - value) > 1e-7:
            raise InputError(
                f"{where}: this integral is {earlier} on line {line_before}. The orbitals must be "
                "real and restricted."
            )
    one_body, two_body = np.zeros((size,) * 2), np.zeros((size,) * 4)
    for (p, q, r, s), (value, _) in found.items():
        if s:
            two_body[p - 1, q - 1, r - 1, s - 1] = value
        elif q:
            one_body[p - 1, q - 1] = value
    core, core_line = found.get((0, 0, 0, 0), (0.0, 0))
    # Nearly all programs end the file with the core energy.
    is_last = core_line >= max((n for key, (_, n) in found.items() if key[1]), default=0)
    if not (core_line and (is_last or np.diag(one_body).all())):
        missing = "one-electron integrals" if core_line else "core energy, `value 0 0 0 0`"
        raise InputError(f"{name}, line {number}: the file is truncated: it lacks the {missing}.")
    for axes in ((1, 0, 2, 3), (0, 1, 3, 2), (2, 3, 0, 1)):
        two_body = np.where(two_body != 0, two_body, two_body.transpose(axes))
    return Fcidump(counts, core, np.where(one_body != 0, one_body, one_body.T), two_body)


def _sizes(text: str, header: re.Match[str], name: str) -> tuple[int, tuple[int, int]]:
    entries = {
        entry[1].upper(): (entry[2], text.count("\n", 0, header.start(1) + entry.start()) + 1)
        for entry in re.finditer(r"(\w+)\s*=\s*([^\s,]*)", header[1])
    }
    for key in {"UHF", "IUHF", "TREL"} & entries.keys():
        if entries[key][0].strip(".")[:1].upper() not in ("0", "F"):
            raise InputError(f"{name}, line {entries[key][1]}: {key} is set. {_RESTRICTED}")

    def whole(key: str, default: str = "") -> int:
        value, line = entries.get(key, (default, 1))
        if not re.fullmatch(r"[+-]?\d{1,9}", value):
            raise InputError(f"{name}, line {line}: the header needs a whole number for {key}.")
        return int(value)

    size, n = whole("NORB"), whole("NELEC")
    spin = whole("MS2", str(n % 2))
    if not 1 <= size <= MAX_ORBITALS:
        raise InputError(
            f"{name}, line {entries['NORB'][1]}: NORB = {size}, but it must be from 1 to "
            f"{MAX_ORBITALS}. Choose an active space."
        )
    counts = (n + spin) // 2, (n - spin) // 2
    if n < 1 or (n + spin) % 2 or min(counts) < 0 or max(counts) > size:
        raise InputError(
            f"{name}, line {entries['NELEC'][1]}: the spin MS2 = {spin} does not fit NELEC = {n} "
            f"electrons in NORB = {size} orbitals."
        )
    return size, counts


def _integral(line: str, size: int, where: str) -> tuple[tuple[int, ...], float]:
    """Return the value, and the indices in one order for all symmetric copies."""
    if "(" in line:
        raise InputError(f"{where}: complex integrals are not supported. Use real orbitals.")
    cells = line.replace(",", " ").split()
    if len(cells) != 5 or not all(cell.isascii() and cell.isdigit() for cell in cells[1:]):
        raise InputError(
            f"{where}: expected a value and four indices, but found '{line.strip()[:60]}'. The "
            "file may be truncated."
        )
    p, q, r, s = indices = [*map(int, cells[1:])]
    if max(indices) > size:
        raise InputError(f"{where}: the index {max(indices)} is above NORB = {size}.")
    if (r or s) and not all(indices):
        raise InputError(f"{where}: these four indices are those of no kind of integral.")
    lower, upper = sorted([(max(p, q), min(p, q)), (max(r, s), min(r, s))])
    return (*upper, *lower), finite_number(cells[0], where)
