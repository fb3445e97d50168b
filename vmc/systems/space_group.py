"""The permutations of sites that map a lattice or a graph onto itself."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vmc.errors import InputError
from vmc.spaces.groups import MAX_ORDER, Group
from vmc.spaces.torus import Torus
from vmc.systems.lattices import EdgeGraph, Graph, Lattice

Keeps = Callable[[np.ndarray], bool]
"""Whether a permutation of the sites leaves a Hamiltonian as it is."""

_LONGEST_NAME = 24


class SpaceGroup(NamedTuple):
    """A group whose first elements are the translations, in the order of the torus' points."""

    group: Group
    torus: Torus
    names: list[str]

    @classmethod
    def without_translations(cls, permutations: ArrayLike) -> "SpaceGroup":
        """Return a group that has no geometry to it."""
        given = Group.of_sites(permutations)
        identity = np.arange(given.permutations.shape[1])
        if len(given) > MAX_ORDER:
            raise InputError(f"The group has {len(given):,} elements; the limit is {MAX_ORDER:,}.")
        group = Group.of_sites(np.vstack([identity, given.permutations]))
        names = [f"the permutation {row[:_LONGEST_NAME].tolist()}" for row in group.permutations]
        return cls(group, Torus(()), names)

    def phases(self, momentum: ArrayLike) -> np.ndarray:
        """Return k . shift / 2 pi for each translation."""
        return self.torus.shares(self.torus.points) @ np.asarray(momentum)


def _translated(lattice: Lattice, shift: np.ndarray) -> np.ndarray:
    cells, basis = lattice.torus.index(lattice.torus.points + shift), len(lattice.cell.sites)
    return (basis * cells[:, None] + np.arange(basis)).ravel()


def n_translations(graph: Graph | None, keeps: Keeps) -> int:
    """Return the number of translations if all are symmetries, and else 1, without listing them."""
    if not isinstance(graph, Lattice):
        return 1
    steps = np.eye(len(graph.size), dtype=int)[np.array(graph.periodic)]
    return len(graph.translations) if all(keeps(_translated(graph, s)) for s in steps) else 1


def lattice_group(lattice: Lattice, with_point_group: bool = True) -> SpaceGroup:
    """Return NetKet's space group, or what the boundaries leave of it."""
    torus, cell, wraps = lattice.translations, lattice.cell, np.array(lattice.periodic)
    if len(torus) > MAX_ORDER:
        raise InputError(
            f"The lattice has more translations than the limit of {MAX_ORDER:,}. Set "
            'model.symmetry = "none".'
        )
    translations = np.array([_translated(lattice, shift) for shift in torus.points])
    if not with_point_group:
        names = [_formula(np.eye(len(wraps)))] * len(torus)
        group = Group(translations.astype(np.int32), np.ones(len(torus), np.int8))
        return SpaceGroup(group, torus, names)
    offsets = lattice.positions - lattice.positions[0]
    along = cell.in_cells(offsets)
    # The legs of a ladder, or the layers of a bilayer, may change places too.
    across = offsets - along @ cell.vectors
    targets = lattice.positions[np.unique(translations.min(axis=0))]
    elements, names, seen = [], [], set()
    for side in (1, -1) if np.abs(across).max() > 1e-9 else (1,):
        for matrix in cell.point_operations:
            # The periods must go to periods, or the map would tear the torus.
            images = lattice.torus.matrix[wraps] @ matrix
            if np.where(wraps, lattice.torus.wrapped(images), images).any():
                continue
            name = _formula(matrix) + (", mirrored" if side < 0 else "")
            turned = along @ matrix @ cell.vectors + side * across
            for number, found in enumerate(_permutations(lattice, turned, targets)):
                if found.tobytes() not in seen:
                    elements += list(coset := translations[:, found])
                    label = f"{name}, shifted to site {found[0]}" if number else name
                    names += [label] * len(coset)
                    seen |= {row.tobytes() for row in coset}
    return SpaceGroup(Group.of_sites(np.array(elements)), torus, names)


def _permutations(
    lattice: Lattice, turned: np.ndarray, targets: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield where the sites go, for each shift that puts these positions onto the lattice.

    There are several only if the cell is larger than it need be.
    """
    some = turned[:: max(len(turned) // 8, 1)], turned
    for target in targets:
        if all((lattice.sites_at(part + target) >= 0).all() for part in some):
            sites = lattice.sites_at(turned + target)
            if len(np.unique(sites)) == len(sites):
                yield sites


def _formula(matrix: np.ndarray) -> str:
    def combination(column: np.ndarray) -> str:
        terms = (f"{'-+'[int(c > 0)]}{axis}" for c, axis in zip(column, "xyz", strict=False) if c)
        return "".join(terms).lstrip("+")

    return f"({', '.join('xyz'[: len(matrix)])}) -> ({', '.join(map(combination, matrix.T))})"


def graph_group(graph: EdgeGraph) -> SpaceGroup:
    """Return the automorphisms that keep the edges' weights."""
    from netket.graph import Graph

    colours = np.unique(graph.edges.weights, return_inverse=True)[1]
    coloured = Graph(np.column_stack([graph.edges.pairs, colours]).tolist(), n_nodes=graph.n_sites)
    if coloured.to_igraph().count_automorphisms() > MAX_ORDER:
        raise InputError(f"The graph has more automorphisms than the limit of {MAX_ORDER:,}.")
    return SpaceGroup.without_translations(np.asarray(coloured.automorphisms()))


def group_of(graph: Graph, keeps: Keeps, with_point_group: bool = True) -> SpaceGroup:
    """Return the part of a graph's group that a Hamiltonian keeps.

    If that lacks some of the translations, the others are elements like any, without a momentum.
    """
    if isinstance(graph, Lattice) and n_translations(graph, keeps) == len(graph.translations):
        whole, count = lattice_group(graph, with_point_group), len(graph.translations)
        is_kept = np.repeat([*map(keeps, whole.group.permutations[::count])], count)
        names = [name for name, kept in zip(whole.names, is_kept, strict=True) if kept]
        return SpaceGroup(whole.group[is_kept], whole.torus, names)
    whole = lattice_group(graph) if isinstance(graph, Lattice) else graph_group(graph)
    return SpaceGroup.without_translations([*filter(keeps, whole.group.permutations)])


def n_symmetries(graph: Graph | None, keeps: Keeps) -> int:
    """Return the order of `group_of`, or 0 if its elements are too many to list."""
    try:
        return 1 if graph is None else len(group_of(graph, keeps).group)
    except InputError:
        return 0
