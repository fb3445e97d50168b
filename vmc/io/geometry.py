"""Nuclei, from an xyz file or from a config."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from vmc.errors import InputError
from vmc.io.text import NUMBER, Json, finite_number
from vmc.io.xyz_comment import Comment, read_comment

ELEMENTS = (  # noqa: SIM905
    "H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se "
    "Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy "
    "Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn"
).split()
BOHRS_IN = {"bohr": 1.0, "angstrom": 1 / 0.529177210544}
MAX_GEOMETRIES, MAX_ATOMS = 1024, 64
_CLOSEST_BOHRS = 0.02
_CHARGES = {name: z for z, symbol in enumerate(ELEMENTS, 1) for name in (symbol, f"{z}", f"{z}.0")}


class Atom(NamedTuple):
    """A nucleus, and where the input names it."""

    charge: int
    position: tuple[float, ...]
    place: str


class Geometries(NamedTuple):
    """Arrangements of the same nuclei, in bohr."""

    charges: tuple[int, ...]
    coordinates: tuple[tuple[float, ...], ...]
    names: list[str]
    charge: int | None = None
    """The charge of the whole molecule, if its file says."""
    spin: int | None = None
    """N_up - N_down, likewise."""


def from_config(atoms: Sequence[Json], unit: str) -> Geometries:
    """Return one list of [element, x, y, z], or a list of such lists."""
    is_nested = all(isinstance(a, list) and a and isinstance(a[0], list) for a in atoms)
    frames: list[list[Atom]] = []
    for number, frame in enumerate(atoms if is_nested else [atoms], 1):
        where = f"system.atoms, geometry {number}," if is_nested else "system.atoms,"
        frames.append([])
        for count, cells in enumerate(frame, 1):
            if not isinstance(cells, list) or len(cells) != 4:
                raise InputError(f'{where} atom {count}: write it as ["H", x, y, z].')
            frames[-1].append(_atom([*map(str, cells)], unit, f"{where} atom {count}"))
    return _checked(frames, [""] * len(frames))


def from_xyz(text: str, name: str, unit: str | None) -> Geometries:
    """Return the frames of an xyz file, in `unit`, or else in that of its comments or angstrom."""
    frames: list[list[Atom]] = []
    comments: list[Comment] = []
    lines, names, at = text.rstrip().split("\n"), [], 0
    while at < len(lines):
        if not (cells := _cells(lines[at])):
            at += 1
            continue
        if not re.fullmatch(r"\d{1,9}(\.0*)?", cells[0]) or _is_atom(lines[at]):
            cause = f"The frame before it declares {len(frames[-1])}, too few. " if frames else ""
            raise InputError(
                f"{name}, line {at + 1}: expected the number of atoms, but found "
                f"'{lines[at].strip()[:40]}'. {cause}A frame is a count, a comment, and the atoms."
            )
        count = int(float(cells[0]))
        following = map(_cells, lines[at + 2 : at + 2 + count])
        rows = list(itertools.takewhile(lambda cells: len(cells) > 1, following))
        if len(rows) != count or not count:
            raise InputError(
                f"{name}, line {at + 1}: the atom count is {count}, but {len(rows)} atoms follow "
                "the comment line. Mend the count, and keep that line even if it is blank."
            )
        comments.append(read_comment(lines[at + 1], f"{name}, line {at + 2}"))
        places = [f"{name}, line {at + 3 + k}" for k in range(count)]
        # A later frame need not repeat the unit.
        frame_unit = unit or comments[-1].unit or comments[0].unit or "angstrom"
        frames.append(_frame(rows, comments[-1], frame_unit, places))
        names.append(lines[at + 1].strip()[:80])
        at += 2 + count
    if not frames:
        raise InputError(f"{name}: the file is empty. It needs a count, a comment and the atoms.")
    charges, spins = ({getattr(c, key) for c in comments} - {None} for key in ("charge", "spin"))
    if len(charges) > 1 or len(spins) > 1:
        raise InputError(f"{name}: its frames differ in charge or multiplicity. Split the file.")
    charge, spin = next(iter(charges), None), next(iter(spins), None)
    return _checked(frames, names)._replace(charge=charge, spin=spin)


def _frame(rows: list[list[str]], comment: Comment, unit: str, places: list[str]) -> list[Atom]:
    """Take the columns that the comment names, or else the first four."""
    if comment.columns is None:
        atoms = [_atom(cells, unit, place) for cells, place in zip(rows, places, strict=True)]
        _refuse_a_column_of_labels(rows, atoms)
        return atoms
    (element, position, n_columns), atoms = comment.columns, []
    for cells, place in zip(rows, places, strict=True):
        if len(cells) != n_columns:
            raise InputError(f"{place}: {len(cells)} values, but Properties names {n_columns}.")
        atoms.append(_atom([cells[element], *cells[position : position + 3]], unit, place))
    return atoms


def _cells(line: str) -> list[str]:
    line = line.replace("\N{MINUS SIGN}", "-").replace('"', " ").strip().strip(",;")
    # Where something else separates the cells, a comma can only be a decimal one.
    if len(re.split(r"[\s;]+", line)) >= 4 and not re.search(r",\s|\d\.\d", line):
        line = line.replace(",", ".")
    return re.split(r"[\s,;]+", line) if line.strip() else []


def _is_atom(line: str) -> bool:
    cells = _cells(line)
    return len(cells) >= 4 and all(re.fullmatch(r"[-+.\dEeDd]+", cell) for cell in cells[1:4])


def _atom(cells: list[str], unit: str, place: str) -> Atom:
    if len(cells) < 4:
        raise InputError(f"{place}: expected an element and three coordinates.")
    # Some programs number their atoms, as in H1 and H2.
    symbol = re.sub(r"(?<=[A-Za-z])\d+$", "", cells[0].strip()).capitalize()
    if (charge := _CHARGES.get(symbol)) is None:
        raise InputError(
            f"{place}: '{cells[0][:20]}' is an unknown element. Give a symbol or an atomic number, "
            f"from H to {ELEMENTS[-1]}."
        )
    return Atom(charge, tuple(BOHRS_IN[unit] * finite_number(c, place) for c in cells[1:4]), place)


def _refuse_a_column_of_labels(rows: list[list[str]], atoms: list[Atom]) -> None:
    """GAMESS puts the nuclear charge before the coordinates, and Gaussian a type or a flag."""
    if not all(len(cells) > 4 and NUMBER.fullmatch(cells[4]) for cells in rows):
        return
    are_charges = all(
        finite_number(cells[1], atom.place) == atom.charge
        for cells, atom in zip(rows, atoms, strict=True)
    )
    are_whole = all(re.fullmatch(r"-?\d+", cells[1]) and "." in cells[4] for cells in rows)
    if are_charges or are_whole:
        raise InputError(
            f"{atoms[0].place}: the second column could be x, or else a nuclear charge, a type or "
            "a flag. Keep only the element and three coordinates."
        )


def _checked(frames: list[list[Atom]], names: list[str]) -> Geometries:
    if len(frames) > MAX_GEOMETRIES or len(frames[0]) > MAX_ATOMS:
        raise InputError(
            f"{frames[-1][-1].place}: the limits are {MAX_ATOMS} atoms and {MAX_GEOMETRIES:,} "
            "geometries."
        )
    charges = tuple(atom.charge for atom in frames[0])
    for frame in frames:
        if tuple(atom.charge for atom in frame) != charges:
            raise InputError(
                f"{frame[0].place}: this geometry has other atoms than the first. List the same "
                "elements in the same order."
            )
        for one, other in itertools.combinations(frame, 2):
            if math.dist(one.position, other.position) < _CLOSEST_BOHRS:
                raise InputError(
                    f"{other.place}: this nucleus is on top of that of "
                    f"{one.place.rpartition(', ')[2]}. Move or remove one."
                )
    coordinates = (tuple(value for atom in frame for value in atom.position) for frame in frames)
    return Geometries(charges, tuple(coordinates), names)
