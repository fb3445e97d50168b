"""Many sums of terms in one pass: correlations of spins and densities, hopping and pairing.

A site that lacks an operator, as a spin lacks a number of electrons, adds 0.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from flax import struct
from jax import Array

from vmc.measure import passes
from vmc.measure.observables import fixed
from vmc.operators.rows import Rows, String
from vmc.operators.sites import AnySites
from vmc.operators.terms import Terms, require_few_strings
from vmc.wavefunction.psi import Wavefunction

Strings = dict[String, complex]
_HOPS = ("bdag", "b"), ("cdag", "c"), ("cdag_up", "c_up"), ("cdag_down", "c_down")


class Bundle(struct.PyTreeNode):
    """The real parts of operators that share their ratios of amplitudes."""

    rows: Rows
    n_channels: int = fixed()

    def channels(self, psi: Wavefunction, rows: passes.SampleRows) -> Array:
        return self.rows.local_values_of_each(psi, rows.x).real


def _bundle(sites: AnySites, operators: Iterable[Strings]) -> Bundle:
    listed = [*operators]
    return Bundle(Rows.of(sites.zero.n_sites, sites.levels, listed), len(listed))


def _on_rows(
    sites: AnySites, product: Callable[..., Terms], rows: Sequence[Sequence[int]]
) -> Iterable[Strings]:
    """Yield `product(few, *row)` for each row of sites. It is worked out once for each pattern."""
    patterns: dict[object, Terms] = {}
    for row in rows:
        pattern = tuple(map(row.index, row))
        if (key := (pattern, *map(sites.one, row))) not in patterns:
            patterns[key] = product(sites.at(row), *pattern)
            require_few_strings(len(rows) * len(patterns[key].strings) * (len({*row}) == len(row)))
        yield dict(patterns[key].moved(sites.modes(row)))


def _operator(few: AnySites, name: str, *indices: int) -> Terms:
    having = few.having("Sz" if name == "SS" else name)
    return few.operator(name, *indices) if {*indices} <= {*having} else few.zero


def _upper(size: int) -> list[tuple[int, int]]:
    return [*itertools.combinations_with_replacement(range(size), 2)]


def matrix(upper: np.ndarray, sign: int = 1) -> np.ndarray:
    """Return the symmetric or antisymmetric matrix with an upper triangle."""
    found = np.zeros((size := math.isqrt(2 * len(upper)), size))
    found[np.triu_indices(size)] = upper
    return found + sign * np.triu(found, 1).T


def hermitian_matrix(means: np.ndarray) -> np.ndarray:
    """Return the matrix with the real parts of an upper triangle, and then the imaginary ones."""
    real, imaginary = np.split(means, 2)
    return matrix(real) + 1j * matrix(imaginary, -1)


def magnetization(sites: AnySites) -> Bundle:
    """Return the mean of sigma = 2 S over the sites that have a spin, along x, y and z."""
    every = sites.having("Sz")
    totals = (sites.zero.sum_of(sites.operator(f"S{a}", i) for i in every) for a in "xyz")
    return _bundle(sites, ((2 / len(every) * total).strings for total in totals))


def with_densities(sites: AnySites) -> np.ndarray:
    """Return whether each site has one. Among particles, a spin's projector on up is none."""
    kinds = [sites.one(i).kind for i in range(sites.n_sites)]
    is_a_particle = np.not_equal(kinds, "spin")
    return is_a_particle if is_a_particle.any() else np.isin(range(len(kinds)), sites.having("n"))


def density(sites: AnySites) -> Bundle:
    """Return <n_i>."""
    has_one = with_densities(sites)
    return _bundle(sites, (sites.n(i).strings if has else {} for i, has in enumerate(has_one)))


def density_correlations(sites: AnySites) -> Bundle:
    """Return the upper triangle of <n_i n_j>."""
    has_one, pairs = with_densities(sites), _upper(sites.n_sites)
    found = _on_rows(
        sites, lambda few, i, j: _operator(few, "n", i) @ _operator(few, "n", j), pairs
    )
    both = (has_one[i] and has_one[j] for i, j in pairs)
    return _bundle(sites, (each if has else {} for each, has in zip(found, both, strict=True)))


def _exchange(few: AnySites, i: int, j: int) -> Terms:
    return 4 * _operator(few, "SS", i, j)


def spin_correlations(sites: AnySites) -> Bundle:
    """Return the upper triangle of <sigma_i . sigma_j>, with sigma = 2 S."""
    return _bundle(sites, _on_rows(sites, _exchange, _upper(sites.n_sites)))


def _pairs_of(bonds: np.ndarray) -> list[list[int]]:
    return [[*bonds[a].tolist(), *bonds[b].tolist()] for a, b in _upper(len(bonds))]


def dimers(sites: AnySites, bonds: np.ndarray) -> Bundle:
    """Return B = sigma_i . sigma_j on each bond, and then the upper triangle of Re <B_a B_b>."""

    def product(few: AnySites, *row: int) -> Terms:
        return ((both := _exchange(few, *row[:2]) @ _exchange(few, *row[2:])) + both.H) / 2

    require_few_strings(4 * len(bonds) ** 2)
    own = _on_rows(sites, _exchange, bonds.tolist())
    return _bundle(sites, itertools.chain(own, _on_rows(sites, product, _pairs_of(bonds))))


def _hermitian_parts(
    sites: AnySites, product: Callable[..., Terms], rows: Sequence[Sequence[int]]
) -> Iterable[Strings]:
    """Yield the real parts of all products, and then the imaginary ones."""
    for factor in (0.5, -0.5j):
        yield from _on_rows(sites, lambda *row, c=factor: (a := c * product(*row)) + a.H, rows)


def one_body(sites: AnySites) -> Bundle:
    """Return <c_i^+ c_j>, summed over the spin, for `hermitian_matrix`."""

    def hop(few: AnySites, i: int, j: int) -> Terms:
        return few.zero.sum_of(_operator(few, a, i) @ _operator(few, b, j) for a, b in _HOPS)

    return _bundle(sites, _hermitian_parts(sites, hop, _upper(sites.n_sites)))


def _pair_hop(few: AnySites, *row: int) -> Terms:
    """Return D_a^+ D_b for singlets D = (c_i,up c_j,down - c_i,down c_j,up) / sqrt 2 on bonds."""

    def singlet(i: int, j: int) -> Terms:
        return (few.c_up(i) @ few.c_down(j) - few.c_down(i) @ few.c_up(j)) / math.sqrt(2)

    return singlet(*row[:2]).H @ singlet(*row[2:])


def pairing(sites: AnySites, bonds: np.ndarray) -> Bundle:
    """Return <D_a^+ D_b>, for `hermitian_matrix`."""
    require_few_strings(16 * len(bonds) ** 2)
    return _bundle(sites, _hermitian_parts(sites, _pair_hop, _pairs_of(bonds)))


def real_pairing(sites: AnySites, bonds: np.ndarray) -> Bundle:
    """Return the upper triangle of Re <D_a^+ D_b>. A pair hops only one way, for half the work."""
    require_few_strings(16 * len(bonds) ** 2)
    return _bundle(sites, _on_rows(sites, _pair_hop, _pairs_of(bonds)))
