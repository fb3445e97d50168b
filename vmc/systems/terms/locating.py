"""From a term's `on` to the sites that it acts on."""

import numpy as np

from vmc.config.term_table import Cluster, TermTable
from vmc.errors import InputError
from vmc.operators.terms import require_few_strings
from vmc.systems import clusters
from vmc.systems.clusters import Places
from vmc.systems.lattices import Bonds, Graph, Lattice, neighbours


class Locator:
    """Finds places among so many sites. Without a graph, terms can name no neighbours."""

    def __init__(self, n_sites: int, graph: Graph | None) -> None:
        self._n_sites, self._graph, self._shells = n_sites, graph, list[Bonds]()
        self._lattice = graph if isinstance(graph, Lattice) else None
        self._orders = dict[int, tuple[Places, str]]()

    @property
    def lines(self) -> list[str]:
        """A line for each neighbour order that has been asked for."""
        return [self._orders[order][1] for order in sorted(self._orders)]

    def places(self, entry: TermTable, n_indices: int) -> Places:
        """Return where an entry with so many indices acts, and how strongly."""
        found, lattice = self._places(entry, n_indices), self._lattice
        if entry.cosine is None:
            return found
        if lattice is None or len(entry.cosine) != len(lattice.size):
            raise InputError("'cosine' needs a lattice of cells, and a whole number for each axis.")
        waves = np.cos(lattice.positions[found.rows[:, 0]] @ lattice.momentum(entry.cosine))
        return found._replace(weights=found.weights * waves.round(14))

    def _places(self, entry: TermTable, n_indices: int) -> Places:
        on, n_sites = entry.on, self._n_sites
        if entry.power is not None and not (on == "pairs" and self._lattice):
            raise InputError("'power' needs on = \"pairs\", and a lattice with distances.")
        widths = {*map(len, on)} if isinstance(on, list) else {1 if on == "sites" else 2}
        widths = {len(on.cluster)} if isinstance(on, Cluster) else widths
        if widths != {n_indices}:
            raise InputError(
                f"it has {n_indices} indices, but 'on' gives {min(widths - {n_indices})}."
            )
        if isinstance(on, Cluster):
            if self._lattice is None:
                raise InputError("a cluster needs a lattice of cells. List the sites in 'on'.")
            return clusters.repeated(self._lattice, on.cluster)
        if isinstance(on, list):
            if wrong := [index for row in on for index in row if not 0 <= index < n_sites]:
                raise InputError(f"there is no site {wrong[0]}. They go from 0 to {n_sites - 1}.")
            return self._by_the_shortest_way(np.array(on))
        if isinstance(on, int):
            if on not in self._orders:
                self._orders[on] = self._neighbours(on)
            return self._orders[on][0]
        if on == "sites":
            return self._by_the_shortest_way(np.arange(n_sites)[:, None])
        return self._all_pairs(entry.power or 0)

    def _by_the_shortest_way(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Places:
        turns = np.zeros(rows.shape)
        if self._lattice and self._lattice.is_twisted:
            pairs = np.column_stack([rows[:, 0].repeat(rows.shape[1]), rows.ravel()])
            turns = self._lattice.paths(pairs).turns.reshape(rows.shape)
        return Places(rows, np.ones(len(rows)) if weights is None else weights, turns)

    def _all_pairs(self, power: float) -> Places:
        require_few_strings(self._n_sites * (self._n_sites - 1) // 2)
        pairs = np.column_stack(np.triu_indices(self._n_sites, 1))
        if (lattice := self._lattice) is None:
            return self._by_the_shortest_way(pairs)
        distances = np.linalg.norm(lattice.paths(pairs).displacements, axis=1).round(12)
        rows = _turned(pairs, lattice.runs_backward(pairs))
        return self._by_the_shortest_way(rows, 1 / distances**power)

    def _neighbours(self, order: int) -> tuple[Places, str]:
        if (graph := self._graph) is None:
            raise InputError(
                "this system has no lattice, and so no neighbours. List the sites in 'on'."
            )
        lattice, remark = self._lattice, ""
        if lattice and lattice.repeats_bonds:
            found, length = clusters.all_ways_round(lattice, order)
        else:
            if len(self._shells) < order:
                self._shells = neighbours(graph, order, "'on'")
            (pairs, weights), length = self._shells[order - 1], graph.length_of(order)
            rows = _turned(pairs, graph.runs_backward(pairs, order))
            found = self._by_the_shortest_way(rows, weights)
            if lattice and (n_merged := (lattice.paths(pairs).n_ways > 1).sum()):
                remark = (
                    f". {n_merged:,} of them go round the torus in several ways, and count once: "
                    "see lattice.repeated_bonds"
                )
        return found, f"Bonds of order {order}: {len(found.rows):,} of length {length:.4g}{remark}"


def _turned(pairs: np.ndarray, is_backward: np.ndarray) -> np.ndarray:
    return np.where(is_backward[:, None], pairs[:, ::-1], pairs)
