"""The permutations of sites that map a lattice or a graph onto itself."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vmc.errors import InputError
from vmc.spaces.groups import MAX_ORDER, Group
from vmc.systems.lattices import EdgeGraph, Lattice

# Sites lie at multiples of 1/2 and 1/3 of the primitive vectors.
_STEPS_PER_CELL = 6


class SpaceGroup(NamedTuple):
    """A group whose first elements are the translations."""

    group: Group
    shifts: np.ndarray
    """Each translation in cells, [translations, axes]."""
    periods: np.ndarray
    """The number of translations along each axis."""
    names: list[str]

    @classmethod
    def without_translations(cls, permutations: ArrayLike) -> "SpaceGroup":
        """Return a group that has no geometry to it."""
        given = Group.of_sites(permutations)
        identity = np.arange(given.permutations.shape[1])
        if len(given) > MAX_ORDER:
            raise InputError(f"The group has {len(given):,} elements; the limit is {MAX_ORDER:,}.")
        group = Group.of_sites(np.vstack([identity, given.permutations]))
        names = [f"the permutation {row.tolist()}" for row in group.permutations]
        return cls(group, np.zeros((1, 0), int), np.zeros(0, int), names)


def n_translations(lattice: Lattice) -> int:
    """Return the number of translations, without listing them."""
    return int(np.where(lattice.periodic, lattice.size, 1).prod())


def lattice_group(lattice: Lattice, with_point_group: bool = True) -> SpaceGroup:
    """Return NetKet's space group, or what open boundaries leave of it."""
    if n_translations(lattice) > MAX_ORDER:
        raise InputError(
            f"The lattice has more translations than the limit of {MAX_ORDER:,}. Set "
            'model.symmetry = "none".'
        )
    vectors, n_axes = lattice.cell.vectors, len(lattice.size)
    points = np.rint(_STEPS_PER_CELL * lattice.positions @ np.linalg.inv(vectors)).astype(int)
    extent, wraps = _STEPS_PER_CELL * np.array(lattice.size), np.array(lattice.periodic)
    site_at = np.full(extent, -1)
    site_at[tuple(points.T)] = np.arange(len(points))

    def permutation(moved: np.ndarray) -> np.ndarray | None:
        moved = np.where(wraps, moved % extent, moved)
        if ((moved < 0) | (moved >= extent)).any():
            return None
        sites = site_at[tuple(moved.T)]
        return sites if len(np.unique(sites[sites >= 0])) == len(sites) else None

    periods = np.where(wraps, lattice.size, 1)
    shifts = np.indices(periods.tolist()).reshape(n_axes, -1).T
    translations = np.array([permutation(points + _STEPS_PER_CELL * shift) for shift in shifts])
    if not with_point_group:
        names = [_formula(np.eye(n_axes))] * len(shifts)
        group = Group(translations.astype(np.int32), np.ones(len(shifts), np.int8))
        return SpaceGroup(group, shifts, periods, names)
    elements, names, seen = [], [], set()
    for matrix in _point_operations(vectors):
        # The periods must go to periods, or the map would tear the torus.
        images = np.diag(extent)[wraps] @ matrix
        if np.where(wraps, images % extent, images).any():
            continue
        for target in points:
            found = permutation((points - points[0]) @ matrix + target)
            if found is not None and found.tobytes() not in seen:
                elements += list(coset := translations[:, found])
                names += [_formula(matrix)] * len(coset)
                seen |= {row.tobytes() for row in coset}
            if found is not None:
                break
    return SpaceGroup(Group.of_sites(np.array(elements)), shifts, periods, names)


def _point_operations(vectors: np.ndarray) -> list[np.ndarray]:
    """Return the rotations and reflections of a Bravais lattice, on rows of its coordinates."""
    n, metric = len(vectors), vectors @ vectors.T
    matrices = np.array(list(itertools.product((1, 0, -1), repeat=n * n))).reshape(-1, n, n)
    kept = matrices[
        np.isclose(matrices @ metric @ matrices.swapaxes(1, 2), metric).all(axis=(1, 2))
    ]
    return sorted(kept, key=lambda matrix: (-round(np.linalg.det(matrix)), -np.trace(matrix)))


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


def group_of(graph: Lattice | EdgeGraph, with_point_group: bool = True) -> SpaceGroup:
    """Return the group of either kind of graph."""
    if isinstance(graph, Lattice):
        return lattice_group(graph, with_point_group)
    return graph_group(graph)
