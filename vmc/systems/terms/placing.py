"""From a list of terms, as a config has them, to an operator on the sites of a graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from vmc.config.term_table import TermTable
from vmc.errors import InputError
from vmc.operators.invariance import Invariance
from vmc.operators.products import parsed
from vmc.operators.sites import AnySites
from vmc.operators.terms import Terms, Weighted, require_few_strings
from vmc.spaces.base import LocalSpace
from vmc.spaces.mixed import weights_of
from vmc.systems.geometry import PlacedTerm
from vmc.systems.lattices import Graph, Lattice, neighbours
from vmc.systems.terms.locating import Locator


def term(
    c: float, op: str, on: object, *, hc: bool = False, power: float | None = None
) -> TermTable:
    """Return an entry, for a kind that spells its own terms."""
    return TermTable.model_construct(c=c, op=op, on=on, hc=hc, power=power)  # type: ignore[arg-type]


def by_order(graph: Graph, key: str, values: Sequence[float]) -> list[tuple[int, float]]:
    """Return each order of neighbours whose coupling is not zero, with that coupling."""
    found = [(order, value) for order, value in enumerate(values, 1) if value]
    if found and found[-1][0] > 1 and not (isinstance(graph, Lattice) and graph.repeats_bonds):
        neighbours(graph, found[-1][0], f"system.{key}")
    return found


class Placing:
    """Terms on these sites, whose coefficients may name these parameters."""

    def __init__(
        self, sites: AnySites, graph: Graph | None, parameters: Mapping[str, float | str]
    ) -> None:
        self._sites, self._parameters = sites, parameters
        self._n_strings, self._feels_the_twist = 0, False
        self._is_twisted = isinstance(graph, Lattice) and graph.is_twisted
        self.locator = Locator(sites.n_sites, graph)
        self.placed = list[PlacedTerm]()
        """Each entry so far, with its sites."""

    def parts(self, entries: Sequence[TermTable], key: str) -> list[Terms]:
        """Return the operator of each entry."""
        found = []
        for number, entry in enumerate(entries):
            try:
                found.append(self._sites.zero.like(self.strings(entry)))
            except InputError as error:
                raise InputError(f"{_named(key, number, entry)}: {error}") from None
        return found

    def operator(self, entries: Sequence[TermTable], key: str) -> Terms:
        """Return the sum of the entries."""
        return self._sites.zero.sum_of(self.parts(entries, key))

    def hamiltonian(self, entries: Sequence[TermTable], space: LocalSpace, key: str) -> Terms:
        """Return the sum of the entries, if that is Hermitian and keeps the space's sector."""
        total = self._sites.zero.sum_of(parts := self.parts(entries, key))

        def require(holds: Callable[[Terms], bool], fault: str) -> None:
            if not holds(total):
                # Terms may fail alone and hold together, as do Sx Sx and Sy Sy.
                suspects = [k for k, part in enumerate(parts) if not holds(part)]
                number = next((k for k in suspects[:64] if holds(total - parts[k])), suspects[-1])
                raise InputError(f"{_named(key, number, entries[number])} {fault}")

        if not any(total.strings):
            raise InputError(f"{key}: every coupling is zero, so there is nothing to solve.")
        require(
            lambda a: a.is_hermitian,
            "makes the sum not Hermitian. Set hc = true, or add its conjugate.",
        )
        keys = " or ".join(f"system.{name}" for name in self._sites.sector_keys)
        require(
            lambda a: keeps_sums(a, space), f"breaks the sector that {keys} fixes. Remove the key."
        )
        if self._is_twisted and not self._feels_the_twist:
            raise InputError(
                "system.lattice.twist would change nothing: no term carries a particle, or S^z, "
                "across that boundary. Remove it."
            )
        return total

    def strings(self, entry: TermTable) -> Iterator[Weighted]:
        """Yield the strings of one entry."""
        factors, sites = parsed(entry.op), self._sites
        coefficient = entry.coefficient(self._parameters)
        n_indices = 1 + max(index for factor in factors for index in factor.indices)
        rows, weights, all_turns = self.locator.places(entry, n_indices)
        coefficient /= len(rows) if entry.mean else 1
        self.placed.append(PlacedTerm(entry.op + " + h.c." * entry.hc, coefficient, rows))
        patterns: dict[object, Terms] = {}
        for row, weight, turns in zip(rows.tolist(), weights.tolist(), all_turns, strict=True):
            # Rows differ only in which of their sites coincide, in their kinds, and in their twist.
            pattern = tuple(map(row.index, row))
            if (key := (pattern, *map(sites.one, row), turns.round(14).tobytes())) not in patterns:
                local = sites.at(row).product(factors, pattern)
                local = coefficient * self._twisted(local, row, turns)
                patterns[key] = local + local.H if entry.hc else local
                if len(patterns) == 1:
                    self._n_strings += len(rows) * len(patterns[key].strings)
                    require_few_strings(self._n_strings)
            moved = patterns[key].moved(sites.modes(row))
            yield from ((string, weight * each) for string, each in moved)

    def _twisted(self, local: Terms, row: list[int], turns: np.ndarray) -> Terms:
        """Give what annihilates on a site the phase of its turns."""
        few, is_felt = self._sites.at(row), self._sites.levels.feel_a_twist
        for place, (site, share) in enumerate(zip(row, turns, strict=True)):
            if share == 0 or site in row[:place] or not is_felt[site % len(is_felt)]:
                continue
            levels, turned = np.arange(local.levels[place].n_levels), local
            phases = np.diag(np.exp(2j * np.pi * np.nan_to_num(share, nan=0.1) * levels))
            for mode in few.modes([place]):
                unitary = Terms.on_site(local.n_sites, local.levels, mode, phases)
                turned = unitary.H @ turned @ unitary
            if (turned - local).strings:
                if np.isnan(share):
                    raise InputError(
                        "two ways around the lattice are equally short for it, and "
                        "system.lattice.twist gives them different phases. Lengthen that axis."
                    )
                local, self._feels_the_twist = turned, True
        return local


def keeps_sums(terms: Terms, space: LocalSpace) -> bool:
    """Return whether an operator conserves the charges that a space fixes."""
    return all(map(Invariance(terms).conserves_weighted, weights_of(space)))


def _named(key: str, number: int, entry: TermTable) -> str:
    """A kind that spells its own terms has no list to point into."""
    return key if key == "system" else f"{key}[{number}] ({entry.op[:60]!r})"
