"""FCIDUMP files (Knowles and Handy 1989): a Fortran namelist, then one integral on each line."""

import re
from typing import NamedTuple

import numpy as np

from vmc.errors import InputError
from vmc.io import integral_symmetry
from vmc.io.text import finite_number

Indices = tuple[int, ...]
Integrals = dict[Indices, tuple[float, int]]
"""The value of each integral, and its line."""
Entries = dict[str, tuple[str, int]]
"""The header's keys, each with its first value and its line."""

MAX_ORBITALS = 64
_HEADER = re.compile(r"^\s*[&$]FCI\b(.*?)(?:[&$]END\b|/)", re.I | re.S | re.M)
_COMMENT = re.compile(r"[!#].*")
_INDEX = re.compile(r"[0-9]{1,9}")
# Fortran drops the letter of an exponent that has three digits.
_BARE_EXPONENT = re.compile(r"(?<=[\d.])(?=[+-]\d{3}$)")
_RESTRICTED = "Unrestricted integrals are not supported: write them from RHF or ROHF orbitals."


class Fcidump(NamedTuple):
    """The integrals, with all their symmetric copies filled in."""

    counts: tuple[int, int]
    core: float
    one_body: np.ndarray
    two_body: np.ndarray
    """(pq|rs), in chemists' order."""


def read_fcidump(text: str, name: str) -> Fcidump:
    """Return the contents. Orbital energies and point-group labels are skipped."""
    text = _COMMENT.sub("", text)
    header = _HEADER.search(text)
    if header is None:
        raise InputError(
            f"{name}, line 1: there is no header from &FCI to &END or /. The file is truncated, or "
            "is no FCIDUMP."
        )
    entries = {
        entry[1].upper(): (entry[2], text.count("\n", 0, header.start(1) + entry.start()) + 1)
        for entry in re.finditer(r"(\w+)\s*=\s*([^\s,]*)", header[1])
    }
    size, counts = _sizes(entries, name)
    first = text.count("\n", 0, header.end()) + 1
    found = _integrals(text[header.end() :], first, size, name)
    one_body, listed = _arrays(found, size)
    core, core_line = found.get((0, 0, 0, 0), (0.0, 0))
    last_line = max((line for key, (_, line) in found.items() if key[1]), default=first)
    # Nearly all programs end the file with the core energy.
    if core_line < last_line and (missing := _missing(one_body, listed, bool(core_line))):
        raise InputError(
            f"{name}, line {last_line}: the file seems truncated: it lacks {missing}. If it is "
            "whole, end it with the core energy, such as `0.0 0 0 0 0`."
        )
    if _symmetry(listed, header[1], entries, name) == 4:
        return Fcidump(counts, core, one_body, integral_symmetry.fourfold(listed))
    # Of copies that differ by rounding, the first counts.
    firsts = {_for_real_orbitals(indices): entry for indices, entry in reversed(found.items())}
    return Fcidump(counts, core, one_body, integral_symmetry.eightfold(_arrays(firsts, size)[1]))


def _arrays(found: Integrals, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return all one-electron integrals, and the two-electron ones without their copies."""
    one_body, listed = np.zeros((size,) * 2), np.zeros((size,) * 4)
    for (p, q, r, s), (value, _) in found.items():
        if s:
            listed[p - 1, q - 1, r - 1, s - 1] = value
        elif q:
            one_body[p - 1, q - 1] = value
    return np.where(one_body != 0, one_body, one_body.T), listed


def _for_real_orbitals(indices: Indices) -> Indices:
    p, q, r, s = indices
    lower, upper = sorted([(max(p, q), min(p, q)), (max(r, s), min(r, s))])
    return (*upper, *lower)


def _integrals(body: str, first: int, size: int, name: str) -> Integrals:
    found: Integrals = {}
    for number, line in enumerate(body.split("\n"), first):
        if not line.strip(" \t,"):
            continue
        where = f"{name}, line {number}"
        indices, value = _integral(line, size, where)
        if indices in found and not any(indices):
            raise InputError(f"{where}: a second line with four zeros. {_RESTRICTED}")
        earlier, line_before = found.setdefault(indices, (value, number))
        if abs(earlier - value) > integral_symmetry.EQUAL:
            raise InputError(
                f"{where}: this integral is {earlier} on line {line_before}. The integrals must be "
                "real and restricted."
            )
    return found


def _missing(one_body: np.ndarray, listed: np.ndarray, has_core: bool) -> str | None:
    """Name what a file that does not end with its core energy must have lost, if anything."""
    if not (one_body.any() and listed.any()):
        return f"the {'two' if one_body.any() else 'one'}-electron integrals"
    levels, repulsions = np.diag(one_body), np.einsum("ppqq->pq", listed)
    repulsions = np.maximum(repulsions, repulsions.T)
    # Nuclei bind every orbital, and all orbitals repel each other.
    if levels.max() <= 0 < -levels.min() and np.triu(repulsions, 1).any():
        if not (levels.all() and repulsions.all()):
            return "the integrals of some orbitals"
        return None if has_core else "the core energy"
    if np.triu(one_body, 1).any() and not one_body.any(axis=0).all():
        return "the one-electron integrals of some orbitals"
    return None


def _symmetry(listed: np.ndarray, header: str, entries: Entries, name: str) -> int:
    """Return 4 or 8, as the header says or the entries show."""
    stated, line = entries.get("PERMSYM", ("", 1))
    if stated not in ("", "4", "8"):
        raise InputError(f"{name}, line {line}: PERMSYM must be 4 or 8.")
    if stated == "8" and integral_symmetry.contradicts_real_orbitals(listed):
        raise InputError(f"{name}, line {line}: PERMSYM is 8, but some (pq|rs) and (qp|rs) differ.")
    if stated:
        return int(stated)
    if re.search(r"SYMLZ\s*=[-+\s,0]*[1-9]", header, re.I):
        return 4
    if (shown := integral_symmetry.symmetry_of(listed)) is None:
        raise InputError(
            f"{name}: these integrals mean one Hamiltonian if the orbitals are real, and another "
            "if they are complex. Add PERMSYM=8 to the header for real ones, or PERMSYM=4."
        )
    return shown


def _sizes(entries: Entries, name: str) -> tuple[int, tuple[int, int]]:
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


def _integral(line: str, size: int, where: str) -> tuple[Indices, float]:
    """Return the value, and the indices in one order for the copies that any orbitals have."""
    if "(" in line:
        raise InputError(f"{where}: complex integrals are not supported. Use real orbitals.")
    cells = line.replace(",", " ").split()
    if len(cells) != 5 or not all(map(_INDEX.fullmatch, cells[1:])):
        raise InputError(
            f"{where}: expected a value and four indices, but found '{line.strip()[:60]}'. The "
            "file may be truncated."
        )
    p, q, r, s = indices = [*map(int, cells[1:])]
    if max(indices) > size:
        raise InputError(f"{where}: the index {max(indices)} is above NORB = {size}.")
    if (r or s) and not all(indices):
        raise InputError(f"{where}: these four indices are those of no kind of integral.")
    copies = (p, q, r, s), (q, p, s, r), (r, s, p, q), (s, r, q, p)
    return max(copies), finite_number(_BARE_EXPONENT.sub("e", cells[0]), where)
