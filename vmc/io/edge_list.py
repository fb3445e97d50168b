"""Edge lists: two sites and an optional weight on each line."""

import re
from pathlib import Path
from typing import NamedTuple

from vmc.errors import InputError
from vmc.io.text import NUMBER, finite_number, read_text

_COMMENT = re.compile(r"#|//|^\s*[%!]")
_NETWORKX_DATA = re.compile(r"\{\s*(?:['\"]weight['\"]\s*:\s*([^,}]+))?\}\s*$")
_WEIGHT_NAMES = {"w", "weight", "weights", "coupling", "strength", "value", "jij", "j_ij"}
_LABEL_NAMES = {"color", "colour", "order", "type", "kind", "id", "index", "label"}


class EdgeList(NamedTuple):
    """Edges with i < j, and sites counted from 0."""

    n_sites: int
    pairs: list[tuple[int, int]]
    weights: list[float]
    first_label: int
    """What the file calls site 0."""


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def is_text(self) -> bool:
        return not any(map(NUMBER.fullmatch, self.cells[:2]))


def read_edge_list(path: Path, n_sites: int | None = None) -> EdgeList:
    """Read a list whose sites count from 0, or from 1 if there is no 0 and `n_sites` allows."""
    rows = _rows(path)
    edges: dict[tuple[int, int], tuple[float, int]] = {}
    for row in rows:
        where = f"{path}, line {row.line}"
        if len(row.cells) not in (2, 3):
            raise InputError(
                f"{where}: expected two sites and an optional weight, but found "
                f"{len(row.cells)} values. Decimals need a point, and comments a '#'."
            )
        if len(row.cells) != len(rows[0].cells):
            raise InputError(
                f"{where}: {len(row.cells)} values, but line {rows[0].line} has "
                f"{len(rows[0].cells)}. Give a weight on all lines or on none."
            )
        i, j = sorted(_site(cell, where) for cell in row.cells[:2])
        if i == j:
            raise InputError(f"{where}: the edge joins site {i} to itself. Remove it.")
        if (i, j) in edges:
            raise InputError(
                f"{where}: the edge {i}-{j} is already on line {edges[i, j][1]}. List each once."
            )
        edges[i, j] = finite_number(row.cells[2], where) if row.cells[2:] else 1.0, row.line
    first, n_sites = _numbering(path, {site for pair in edges for site in pair}, n_sites)
    pairs = sorted(edges)
    shifted = [(i - first, j - first) for i, j in pairs]
    return EdgeList(n_sites, shifted, [edges[pair][0] for pair in pairs], first)


def _rows(path: Path) -> list[_Row]:
    """Return the lines that hold edges, as cells in the order site, site, weight."""
    rows = [_Row(n, _cells(line)) for n, line in enumerate(read_text(path).split("\n"), 1)]
    rows = [row for row in rows if row.cells]
    header = None
    while rows and rows[0].is_text:
        header = rows.pop(0)
    if not rows:
        raise InputError(f"{path}: no edges found. Put two site numbers on each line.")
    if header is None:
        return _without_counts(path, rows)
    names = [name.lower() for name in header.cells]
    if len(names) == len(rows[0].cells) - 1 and len(names) > 1 and _count_up(rows):
        rows = [_Row(row.line, row.cells[1:]) for row in rows]  # A data frame's row numbers.
    if len(names) == 3 == len(rows[0].cells):
        if labels := _LABEL_NAMES.intersection(names):
            raise InputError(
                f"{path}, line {header.line}: the column '{labels.pop()}' would be read as a site "
                "or a weight. Keep two sites and an optional weight."
            )
        weight = next((k for k, name in enumerate(names) if name in _WEIGHT_NAMES), 2)
        order = [k for k in range(3) if k != weight] + [weight]
        rows = [_Row(n, [c[k] for k in order] if len(c) == 3 else c) for n, c in rows]
    return rows


def _count_up(rows: list[_Row]) -> bool:
    firsts = [row.cells[0] for row in rows]
    return any(firsts == [str(k + start) for k in range(len(rows))] for start in (0, 1))


def _without_counts(path: Path, rows: list[_Row]) -> list[_Row]:
    """Drop a first line that gives the numbers of sites and edges, where that is certain."""
    (line, cells), rest = rows[0], rows[1:]
    sites = {cell for row in rest for cell in row.cells[:2]}
    if not rest or cells not in ([str(len(sites))], [str(len(sites)), str(len(rest))]):
        return rows
    if len(cells) == len(rest[0].cells):
        raise InputError(
            f"{path}, line {line}: '{' '.join(cells)}' could be an edge, or the numbers of sites "
            "and edges. Remove it if it is those, or else put the header 'i j' above it."
        )
    return rest


def _cells(line: str) -> list[str]:
    line = _COMMENT.split(line.replace("\N{MINUS SIGN}", "-"))[0]
    line = _NETWORKX_DATA.sub(lambda match: f" {match[1] or 1}", line)
    # One number in brackets may be a spreadsheet's negative, so it stays, to be refused.
    line = re.sub(r"(\([\d.]+\))|[()\[\]\"']", lambda match: match[1] or " ", line)
    line = line.strip().strip(",;| \t")
    # Where semicolons or tabs separate the cells, a comma can only be a decimal one.
    if re.search(r"\d\s*[;\t]\s*\d", line):
        line = re.sub(r"(?<=\d),(?=\d)(?!\d{3}\b)", ".", line)
    return re.split(r"\s*[,;|]\s*|\s+", line) if line else []


def _site(cell: str, where: str) -> int:
    value = finite_number(cell, where)
    if value < 0 or value != int(value):
        raise InputError(
            f"{where}: '{cell}' is not a site. Sites are whole numbers from 0 or 1 up."
        )
    return int(value)


def _numbering(path: Path, labels: set[int], n_sites: int | None) -> tuple[int, int]:
    """Return the first label and the number of sites."""
    if n_sites is not None:
        first = int(0 not in labels and max(labels) == n_sites)
        if max(labels) >= first + n_sites:
            raise InputError(f"{path}: site {max(labels)} does not fit n_sites = {n_sites}.")
        return first, n_sites
    first = int(0 not in labels)
    missing = next(label for label in range(first, max(labels) + 2) if label not in labels)
    if missing < max(labels):
        raise InputError(
            f"{path}: site {missing} is in no edge, though the numbers go up to {max(labels)}. "
            "Renumber the sites, or set system.lattice.n_sites if it is meant to be alone."
        )
    return first, len(labels)
