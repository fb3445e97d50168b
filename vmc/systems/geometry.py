"""A system's sites and bonds, as the log tells them and as a result keeps them for drawing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vmc.io.text import Json
from vmc.systems.lattices import Graph, Lattice

_MOST_TERMS_SHOWN = 24
# Beyond these, a drawing would show nothing, and the result would grow by megabytes.
_MOST_SITES_DRAWN, _MOST_PLACES_DRAWN = 2048, 8192


class PlacedTerm(NamedTuple):
    """An entry of a list of terms, with the sites of its products, [products, indices]."""

    op: str
    coefficient: complex
    rows: np.ndarray

    def __str__(self) -> str:
        c = self.coefficient
        return f"{f'({c:.6g})' if c.imag else f'{c.real:.6g}'} {self.op[:80]}"


def term_lines(placed: Sequence[PlacedTerm]) -> list[str]:
    """Return a line on the sites of each of the first terms."""

    def line(number: int, term: PlacedTerm) -> str:
        count, width = term.rows.shape
        noun = {1: "site", 2: "bond"}.get(width, "cluster") + "s" * (count > 1)
        first = ("-".join(map(str, row)) for row in term.rows[:4].tolist())
        return (
            f"Term {number}: {term} on {count:,} {noun}: {', '.join(first)}{', ...' * (count > 4)}"
        )

    lines = [line(*each) for each in enumerate(placed[:_MOST_TERMS_SHOWN])]
    n_more = len(placed) - len(lines)
    return lines + [f"And {n_more:,} more terms."] * (n_more > 0)


def recognised(graph: Graph | None) -> list[str]:
    """Return the line on the lattice of a Hamiltonian that has named none."""
    if isinstance(graph, Lattice):
        return [f"Lattice: the bonds are those of the {graph}."]
    return [f"Lattice: none is recognised, so the bonds form a {graph}."] if graph else []


def geometry(graph: Graph | None, placed: Sequence[PlacedTerm]) -> dict[str, Json] | None:
    """Return a lattice's entry of result.json. Without terms, it has the nearest bonds."""
    if not isinstance(graph, Lattice):
        return None
    found = {
        "lattice": graph.kind,
        "size": np.asarray(graph.extent).tolist(),
        "periodic": [*graph.periodic],
        "vectors": graph.cell.vectors.tolist(),
        "periods": graph.periods.tolist(),
    } | ({"twist": [*graph.twist]} if graph.twist else {})
    if graph.n_sites > _MOST_SITES_DRAWN:
        return found
    terms = [(str(each), each.rows) for each in placed if each.coefficient][:_MOST_TERMS_SHOWN]
    terms = terms or [("Nearest neighbours", graph.shells(1)[0].pairs)]
    return found | {
        "positions": graph.positions.round(9).tolist(),
        "terms": [
            {"term": label, "sites": rows.tolist()}
            for label, rows in terms
            if rows.shape[1] > 1 and len(rows) <= _MOST_PLACES_DRAWN
        ],
    }
