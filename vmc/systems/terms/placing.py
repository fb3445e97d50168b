"""From a list of terms, as a config has them, to an operator on the sites of a graph."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from vmc.config.term_table import TermTable
from vmc.errors import InputError
from vmc.operators.invariance import Invariance
from vmc.operators.sites import INDICES, Factor, Sites, parsed
from vmc.operators.terms import Terms, Weighted, require_few_strings
from vmc.spaces.base import LocalSpace
from vmc.systems.lattices import Bonds, Graph, Lattice, neighbours


def term(
    c: float, op: str, on: object, *, hc: bool = False, power: float | None = None
) -> TermTable:
    """Return an entry, for a kind that spells its own terms."""
    return TermTable.model_construct(c=c, op=op, on=on, hc=hc, power=power)  # type: ignore[arg-type]


def by_order(graph: Graph, key: str, values: Sequence[float]) -> list[tuple[int, float]]:
    """Return each order of neighbours whose coupling is not zero, with that coupling."""
    found = [(order, value) for order, value in enumerate(values, 1) if value]
    if found and found[-1][0] > 1:
        neighbours(graph, found[-1][0], f"system.{key}")
    return found


class Placing:
    """Terms on these sites. Without a graph, they can name no neighbours."""

    def __init__(self, sites: Sites, graph: Graph | None) -> None:
        self._sites, self._graph, self._shells = sites, graph, list[Bonds]()
        self._few = dataclasses.replace(sites, n_sites=len(INDICES))
        self._n_strings, self._feels_the_twist = 0, False
        self._orders = dict[int, str]()
        self._twisted_lattice = graph if isinstance(graph, Lattice) and graph.is_twisted else None

    @property
    def bonds(self) -> list[str]:
        """A line for each neighbour order that the terms so far have used."""
        return [self._orders[order] for order in sorted(self._orders)]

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
        return self._sum(self.parts(entries, key))

    def hamiltonian(self, entries: Sequence[TermTable], space: LocalSpace, key: str) -> Terms:
        """Return the sum of the entries, if that is Hermitian and keeps the space's sector."""
        total = self._sum(parts := self.parts(entries, key))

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
        if self._twisted_lattice and not self._feels_the_twist:
            raise InputError(
                "system.lattice.twist would change nothing: no term carries a particle, or S^z, "
                "across that boundary. Remove it."
            )
        return total

    def strings(self, entry: TermTable) -> Iterator[Weighted]:
        """Yield the strings of one entry."""
        factors = parsed(entry.op)
        used = sorted({index for factor in factors for index in factor.indices})
        factors = [Factor(name, tuple(map(used.index, indices))) for name, indices in factors]
        rows, weights = self._rows(entry, len(used))
        patterns: dict[object, Terms] = {}
        all_turns = self._turns(rows)
        for row, weight, turns in zip(rows.tolist(), weights.tolist(), all_turns, strict=True):
            # Rows differ only in which of their sites coincide, and in the boundaries between them.
            if (key := (pattern := tuple(map(row.index, row)), turns.tobytes())) not in patterns:
                local = self._twisted(self._few.product(factors, pattern), pattern, turns)
                local = entry.coefficient * local
                patterns[key] = local + local.H if entry.hc else local
                if len(patterns) == 1:
                    self._n_strings += len(rows) * len(patterns[key].strings)
                    require_few_strings(self._n_strings)
            places = self._sites.modes(row + [0] * (len(INDICES) - len(row)))
            yield from ((string, weight * each) for string, each in patterns[key].moved(places))

    def _sum(self, parts: list[Terms]) -> Terms:
        return self._sites.zero.like(each for part in parts for each in part.strings.items())

    def _rows(self, entry: TermTable, n_indices: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the sites of each product, [products, indices], and the factor on it."""
        on, n_sites = entry.on, self._sites.n_sites
        if entry.power is not None and not (on == "pairs" and isinstance(self._graph, Lattice)):
            raise InputError("'power' needs on = \"pairs\", and a lattice with distances.")
        widths = {*map(len, on)} if isinstance(on, list) else {1 if on == "sites" else 2}
        if widths != {n_indices}:
            raise InputError(
                f"it has {n_indices} indices, but 'on' gives {min(widths - {n_indices})}."
            )
        if isinstance(on, list):
            if wrong := [index for row in on for index in row if not 0 <= index < n_sites]:
                raise InputError(f"there is no site {wrong[0]}. They go from 0 to {n_sites - 1}.")
            return np.array(on), np.ones(len(on))
        if on == "sites":
            return np.arange(n_sites)[:, None], np.ones(n_sites)
        return self._neighbours(on) if isinstance(on, int) else self._all_pairs(entry.power or 0)

    def _all_pairs(self, power: float) -> tuple[np.ndarray, np.ndarray]:
        require_few_strings(self._sites.n_sites * (self._sites.n_sites - 1) // 2)
        pairs = np.column_stack(np.triu_indices(self._sites.n_sites, 1))
        if not isinstance(lattice := self._graph, Lattice):
            return pairs, np.ones(len(pairs))
        distances = np.linalg.norm(lattice.paths(pairs).displacements, axis=1).round(12)
        return _turned(pairs, lattice.runs_backward(pairs)), 1 / distances**power

    def _neighbours(self, order: int) -> tuple[np.ndarray, np.ndarray]:
        if (graph := self._graph) is None:
            raise InputError(
                "this system has no lattice, and so no neighbours. List the sites in 'on'."
            )
        if len(self._shells) < order:
            self._shells = neighbours(graph, order, "'on'")
        pairs, weights = self._shells[order - 1]
        if order not in self._orders:
            length = graph.length_of(order)
            self._orders[order] = f"Bonds of order {order}: {len(pairs):,} of length {length:.4g}"
        return _turned(pairs, graph.runs_backward(pairs, order)), weights

    def _turns(self, rows: np.ndarray) -> np.ndarray:
        """Return the twist on the way from the first site of each row to each."""
        if self._twisted_lattice is None:
            return np.zeros(rows.shape)
        pairs = np.column_stack([rows[:, 0].repeat(rows.shape[1]), rows.ravel()])
        return self._twisted_lattice.paths(pairs).turns.reshape(rows.shape)

    def _twisted(self, local: Terms, pattern: tuple[int, ...], turns: np.ndarray) -> Terms:
        """Give what annihilates on a site the phase of its turns."""
        levels = np.arange(local.levels.width + 1)
        for site, share in dict(zip(pattern, turns, strict=True)).items():
            if share == 0:
                continue
            phases = np.diag(np.exp(2j * np.pi * np.nan_to_num(share, nan=0.1) * levels))
            turned = local
            for mode in self._few.modes([site]):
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


def _turned(pairs: np.ndarray, is_backward: np.ndarray) -> np.ndarray:
    return np.where(is_backward[:, None], pairs[:, ::-1], pairs)


def keeps_sums(terms: Terms, space: LocalSpace) -> bool:
    """Return whether an operator conserves the charges that a space fixes."""
    conserves = Invariance(terms).conserves
    return all(conserves(first, end) for first, end, _ in space.sums)


def _named(key: str, number: int, entry: TermTable) -> str:
    """A kind that spells its own terms has no list to point into."""
    return key if key == "system" else f"{key}[{number}] ({entry.op[:60]!r})"
