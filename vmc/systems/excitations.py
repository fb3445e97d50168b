"""The operators that make a lattice's excitations, from the most compact on."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vmc.algorithms.spectrum.subspace import Subspace
from vmc.errors import InputError
from vmc.io.text import Json
from vmc.operators.rows import change_of
from vmc.operators.sites import AnySites
from vmc.operators.terms import Terms, Weighted
from vmc.spaces.base import is_local
from vmc.systems.base import System
from vmc.systems.lattices import Lattice
from vmc.systems.space_group import lattice_group, n_translations
from vmc.systems.symmetries import on_modes
from vmc.systems.terms.placing import keeps_sums
from vmc.systems.zone import Zone

# So many of the nearest modes go into the products of one, two, three and four levels.
_NEAREST_MODES = {1: 64, 2: 24, 3: 12, 4: 10}
# In bonds: what a factor adds to an operator's extent beside its distance, and what a term does.
_EXTENT_OF_A_FACTOR, _SHARE_OF_A_TERMS_DISTANCE = 0.5, 0.5
_WITH_A_PARITY = "X", "Y", "Z", "Sx", "Sy", "Sz"

Change = tuple[tuple[int, int], ...]


class _Candidate(NamedTuple):
    """An operator of the first cell."""

    extent: float
    site: int
    """Where the probe acts."""
    change: Change
    """That of a term of H, or none."""
    modes: tuple[int, ...]


class Excitations:
    """A probe of one site, on a system with translations. Anything else is refused."""

    def __init__(self, system: System, name: str, momenta: Sequence[Sequence[int]] | None) -> None:
        sites, lattice, space = system.any_sites, system.graph, system.space
        if not (isinstance(system.hamiltonian, Terms) and sites and is_local(space)):
            raise InputError("[spectrum] needs a Hamiltonian of terms on a lattice.")
        if not isinstance(lattice, Lattice) or n_translations(lattice, system.keeps) == 1:
            raise InputError(
                "[spectrum] needs translations, and this system has none: it has no periodic axis, "
                "or its terms differ from cell to cell."
            )
        self._system, self._lattice, self._name = system, lattice, name
        self._sites: AnySites = sites
        try:
            sites.operator(name, next(iter(having := sites.having(name)), 0))
        except InputError as error:
            raise InputError(f"spectrum.operator: {error}") from None
        self._moves = lattice_group(lattice, with_point_group=False).group.permutations
        self._mode_moves = on_modes(self._moves, space)
        self._firsts = np.unique(self._moves.min(axis=0)[having]).tolist()
        self.keeps_the_sector = keeps_sums(self._probe(self._firsts[0]), space)
        self.is_diagonal = self._probe(self._firsts[0]).rows.are_diagonal[0]
        self.momenta = self._checked(momenta)

    def _checked(self, momenta: Sequence[Sequence[int]] | None) -> np.ndarray:
        torus = self._lattice.translations
        if momenta is None:
            return torus.dual.points
        counts = np.full(len(torus.size), len(torus)) if torus.is_tilted else np.array(torus.size)
        # The sites of a cell tell further zones apart.
        reach = np.where(counts > 1, counts * (1 + self._lattice.cell.zones.max(axis=0)), 1)
        for momentum in momenta:
            if len(momentum) != len(reach) or (np.abs(momentum) >= reach).any():
                raise InputError(
                    f"spectrum.momenta: the {self._lattice} has no momentum {[*momentum]}. Give "
                    f"whole numbers m for k = 2 pi m / length, below {reach.tolist()} in size."
                )
        return np.array(momenta)

    @property
    def n_cells(self) -> int:
        """The number of translations."""
        return len(self._moves)

    def _probe(self, site: int) -> Terms:
        """Under a twist, a probe takes the phase with which translations hold again."""
        probe, gauge = self._sites.operator(self._name, site), self._system.gauge
        for mode in self._sites.modes([site]) if gauge is not None else ():
            phases = np.diag(gauge[mode] ** -np.arange(probe.levels[mode].n_levels))  # type: ignore[index]
            unitary = probe.like(
                Terms.on_site(probe.n_sites, probe.levels, mode, phases).strings.items()
            )
            probe = unitary @ probe @ unitary.H
        return probe

    @cached_property
    def _terms(self) -> dict[Change, Terms]:
        """The terms of H that make each change."""
        hamiltonian, strings = (
            self._system.hamiltonian,
            collections.defaultdict[Change, list[Weighted]](list),
        )
        for string, weight in hamiltonian.strings.items():
            strings[change_of(string, hamiltonian.levels)].append((string, weight))
        return {change: self._sites.zero.like(each) for change, each in strings.items() if change}

    def _seed(self, site: int | None, change: Change) -> Terms:
        """Return the probe on a site, if any, times the terms that make a change, if any."""
        terms = self._terms[change] if change else self._sites.zero + 1
        return terms if site is None else self._probe(site) @ terms

    def _seed_in(self, cell: int, operator: _Candidate) -> tuple[int | None, Change]:
        site = None if self.is_diagonal else int(self._moves[cell, operator.site])
        return site, tuple(sorted((int(self._mode_moves[cell, i]), k) for i, k in operator.change))

    def _distances(self, site: int) -> np.ndarray:
        """Return how many bonds each mode lies from a site."""
        lattice, found = self._lattice, np.zeros(self._system.space.size)
        pairs = np.column_stack([np.full(lattice.n_sites, site), range(lattice.n_sites)])
        lengths = np.linalg.norm(lattice.paths(pairs).displacements, axis=1)
        for other, length in enumerate(lengths / lattice.shortest_bond):
            found[self._sites.modes([other])] = round(length, 3)
        return found

    def _products(self, site: int) -> list[_Candidate]:
        """Return the probe times products of levels, and first the probe alone."""
        system, distances = self._system, self._distances(site)
        nearest, levels = np.argsort(distances, kind="stable").tolist(), self._sites.levels
        # A state that a spin flip keeps has no part in a product of the other parity.
        is_even = (
            system.has_spin_flip and self._sites.nouns == "spin" and self._name in _WITH_A_PARITY
        )
        found = [_Candidate(0, site, (), ())]
        for count, reach in _NEAREST_MODES.items():
            for modes in itertools.combinations_with_replacement(nearest[:reach], count):
                if (not is_even or count % 2 == 0) and all(
                    modes.count(i) < levels[i].n_levels for i in modes
                ):
                    extent = distances[[*modes]].sum() + _EXTENT_OF_A_FACTOR * count
                    found.append(_Candidate(extent, site, (), modes))
        return sorted(found)

    def _exchanges(self, count: int) -> list[_Candidate]:
        """Return the probe times each of the nearest terms."""
        found = [
            _Candidate(
                _SHARE_OF_A_TERMS_DISTANCE * distances[[i for i, _ in change]].mean(),
                site,
                change,
                (),
            )
            for site, distances in ((site, self._distances(site)) for site in self._firsts)
            for change in self._terms
        ]
        return [*itertools.islice(self._distinct(sorted(found)), count)]

    @property
    def most_exchanges(self) -> int:
        """How many seeds with a term of H there are, at most."""
        return len(self._firsts) * len(self._terms)

    def _distinct(self, candidates: list[_Candidate]) -> Iterator[_Candidate]:
        """Leave out those that are 0, or a multiple of a translation of an earlier one."""
        zero, seen, cells = self._sites.zero, set[object](), self._mode_moves.argmin(axis=0)
        for each in candidates:
            factors = (zero.like([(((i, (0, 1)),), 1)]) for i in each.modes)
            product = math.prod(factors, start=zero + 1) @ self._seed(each.site, each.change)
            largest = max(map(abs, product.strings.values()), default=0)
            forms = (
                sorted(
                    (s, round(abs(w) / largest, 6))
                    for s, w in product.moved(self._mode_moves[cell].tolist())
                )
                for cell in {cells[i] for string in product.strings for i, _ in string}
            )
            if (form := tuple(min(forms, default=[]))) and form not in seen:
                seen.add(form)
                yield each

    def subspace(self, size: int, n_exchanges: int) -> Subspace:
        """Return up to so many operators. Of their seeds, so many have a term of H."""
        products = {site: self._products(site) for site in self._firsts}
        exchanges = self._exchanges(min(n_exchanges, 2 * size // 3))
        dressed = (
            own._replace(extent=1 + own.extent + other.extent, modes=other.modes)
            for own in exchanges
            for other in products[own.site][1:size]
        )
        n_probes, plain = len(products), sorted(itertools.chain(*products.values()))
        richer = [
            *itertools.islice(
                self._distinct(exchanges + sorted(dressed)), max(size // 2, len(exchanges))
            )
        ]
        plain = [*itertools.islice(self._distinct(plain), max(size - len(richer), n_probes))]
        # Both kinds grow alike, so that a smaller basis is a fair earlier stage.
        ranked = [
            (k / len(part), each)
            for part in (plain[n_probes:], richer)
            for k, each in enumerate(part)
        ]
        return self._assembled(plain[:n_probes] + [each for _, each in sorted(ranked)])

    def _assembled(self, operators: list[_Candidate]) -> Subspace:
        lattice, cells = self._lattice, range(self.n_cells)
        placed = [[self._seed_in(cell, each) for cell in cells] for each in operators]
        seeds = {seed: k for k, seed in enumerate(dict.fromkeys(itertools.chain(*placed)))}
        ranks = [self._firsts.index(each.site) for each in operators]
        factors = np.full(
            (len(operators), len(cells), max(1, *(len(e.modes) for e in operators))), -1
        )
        for row, each in zip(factors, operators, strict=True):
            row[:, : len(each.modes)] = self._mode_moves[:, each.modes]
        zone = Zone(lattice.cell.vectors)
        q = lattice.momentum(self.momenta)
        shifts = lattice.positions[self._moves[:, 0]] - lattice.positions[0]
        probe = np.exp(1j * q @ lattice.positions[self._firsts].T)
        labels: list[dict[str, Json]] = [
            {
                "momentum": m,
                "q": k.tolist(),
                "name": zone.name_of(zone.folded(k)),
                "operator": self._name,
            }
            for m, k in zip(self.momenta.tolist(), q, strict=True)
        ]
        return Subspace(
            [*map(self._probe, self._moves[:, self._firsts].T.ravel().tolist())],
            [*itertools.starmap(self._seed, seeds)],
            np.array([[seeds[seed] for seed in row] for row in placed]),
            factors,
            np.add.outer(len(cells) * np.array(ranks), cells) if self.is_diagonal else None,
            np.exp(1j * q @ shifts.T),
            probe / math.sqrt(len(cells) * len(self._firsts)),
            labels,
            self.keeps_the_sector,
        )
