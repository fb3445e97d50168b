"""NetKet's operators as terms. It reads their public attributes, and does not import NetKet."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from vmc.operators import letters
from vmc.operators.terms import Terms, Weighted
from vmc.spaces.foreign import levels_in
from vmc.spaces.sites import FERMION, FERMIONS, SPINS, Levels, Site

# A matrix of so many rows has 65,536 strings at most.
_MOST_ROWS_OF_A_TERM = 256
# Those of a molecule's integrals are far more, and NetKet's own tables suit them better.
_MOST_PRODUCTS = 20_000
_MOST_MODES = 288
_PAULI = {"X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": [[1, 0], [0, -1]]}


class _UnknownError(Exception):
    """The operator, or a part of it, is of no kind that is known here."""


def terms_of(operator: Any) -> Terms | None:
    """Return the operator as it stands now, if its kind is known."""
    if not _is_netkets(operator) or (levels := levels_in(operator.hilbert)) is None:
        return None
    try:
        return _Reader(operator.hilbert, levels).read(operator)
    except _UnknownError:
        return None


def _is_netkets(operator: Any) -> bool:
    """A user's subclass may have changed what the operator does."""
    return type(operator).__module__.startswith("netket.") and hasattr(operator, "get_conn_padded")


class _Reader:
    def __init__(self, hilbert: Any, levels: Levels) -> None:
        self._hilbert, self._levels, self._zero = hilbert, levels, Terms(hilbert.size, levels)
        self._on_site = functools.cache(self._named)

    def read(self, operator: Any) -> Terms:
        def has(*names: str) -> bool:
            return _is_netkets(operator) and all(hasattr(operator, name) for name in names)

        zero, levels = self._zero, self._levels
        if has("h", "J", "edges") and levels == SPINS:
            bonds = [(operator.J, [(i, "Z"), (j, "Z")]) for i, j in _edges(operator)]
            return self._sum(bonds + [(-operator.h, [(i, "X")]) for i in range(zero.n_sites)])
        if has("U", "V", "J", "mu", "edges"):
            return self._sum(self._bose_hubbard(operator))
        if has("terms", "weights") and levels == FERMIONS and len(operator.terms) <= _MOST_PRODUCTS:
            products = ([(i, "-+"[int(is_up)]) for i, is_up in term] for term in operator.terms)
            return self._sum(zip(operator.weights, products, strict=True))
        if has("operators", "weights") and levels.width == 1 and FERMION not in levels.sites:
            products = ([(i, a) for i, a in enumerate(s) if a != "I"] for s in operator.operators)
            return self._sum(zip(np.asarray(operator.weights).tolist(), products, strict=True))
        if has("operators", "acting_on", "constant"):
            matrices = map(self._matrix, operator.operators, operator.acting_on)
            return zero.like(s for part in matrices for s in part) + complex(operator.constant)
        if has("operators", "coefficients"):
            pairs = zip(np.asarray(operator.coefficients).tolist(), operator.operators, strict=True)
            return zero.sum_of(factor * self.read(part) for factor, part in pairs)
        if has("operators", "coefficient"):
            return math.prod(map(self.read, operator.operators), start=zero + operator.coefficient)
        if has() and type(operator).__name__ == "FermiHubbardJax" and zero.n_sites <= _MOST_MODES:
            return self._sum(_hubbard(operator))
        raise _UnknownError

    def _bose_hubbard(self, operator: Any) -> Iterator[tuple[complex, list[tuple[int, str]]]]:
        for i in range(self._zero.n_sites):
            yield operator.U / 2, [(i, name) for name in "++--"]
            yield -operator.mu, [(i, "+"), (i, "-")]
        for i, j in _edges(operator):
            yield operator.V, [(i, "+"), (i, "-"), (j, "+"), (j, "-")]
            yield from ((-operator.J, [(a, "+"), (b, "-")]) for a, b in ((i, j), (j, i)))

    def _sum(self, products: Iterable[tuple[complex, Sequence[tuple[int, str]]]]) -> Terms:
        return self._zero.sum_of(
            math.prod((self._on_site(int(i), a) for i, a in factors), start=self._zero + weight)
            for weight, factors in products
        )

    def _named(self, index: int, name: str) -> Terms:
        if name in _PAULI:
            return self._zero.like(self._matrix(np.array(_PAULI[name]), [index]))
        ladder = np.diag(self._levels[index].ladder, -1 if name == "+" else 1)
        return Terms.on_site(self._zero.n_sites, self._levels, index, ladder)

    def _matrix(self, matrix: Any, indices: Sequence[int]) -> Iterator[Weighted]:
        """Yield the strings of a matrix on some sites, whose levels are in NetKet's order."""
        sites = tuple(self._levels[i] for i in indices)
        if matrix.shape[0] > _MOST_ROWS_OF_A_TERM:
            raise _UnknownError
        dense = np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, complex)
        orders = tuple(tuple(np.argsort(self._hilbert.states_at_index(i))) for i in indices)
        return _spelled(dense.tobytes(), sites, orders).moved([*map(int, indices)])


def _hubbard(operator: Any) -> Iterator[tuple[complex, list[tuple[int, str]]]]:
    """FermiHubbardJax hides its couplings, so they are read off rows that hold each of them."""
    size, rng = operator.hilbert.n_orbitals, np.random.default_rng(0)
    blocks = [np.arange(size) < count for count in operator.hilbert.n_fermions_per_spin]
    # Any two sites differ in some shift of a block.
    shifted = [np.hstack([np.roll(block, k) for block in blocks]) for k in range(size)]
    # With one order for both species, many sites hold two.
    orders = (rng.permutation(size) for _ in range(8 * size))
    shuffled = [np.hstack([block[order] for block in blocks]) for order in orders]
    x = np.array(shifted + shuffled, np.int8)
    if np.linalg.matrix_rank(doubles := x[:, :size] * x[:, size:]) < size:
        raise _UnknownError
    others, elements = map(np.asarray, operator.get_conn_padded(x))
    is_moved, hops = others != x[:, None], {}
    for row, slot in np.argwhere((is_moved.sum(axis=2) == 2)[:size] & (elements[:size] != 0)):
        i, j = np.flatnonzero(is_moved[row, slot]).tolist()
        hops[i, j] = elements[row, slot] * (-1) ** int(x[row, i + 1 : j].sum())
    for (i, j), hop in hops.items():
        yield from ((hop, [(a, "+"), (b, "-")]) for a, b in ((i, j), (j, i)))
    diagonal = (elements * ~is_moved.any(axis=2)).sum(axis=1)
    repulsions = np.linalg.lstsq(doubles, diagonal)[0]
    for i, u in enumerate(repulsions):
        yield float(f"{u.real:.12g}"), [(i, "+"), (i, "-"), (i + size, "+"), (i + size, "-")]


def _edges(operator: Any) -> list[list[int]]:
    return np.asarray(operator.edges).tolist()


@functools.lru_cache(maxsize=4096)
def _spelled(data: bytes, sites: tuple[Site, ...], orders: tuple[tuple[int, ...], ...]) -> Terms:
    """Project a matrix on the products of its sites' letters, one site after the other."""
    shape = [site.n_levels for site in sites]
    weights = np.frombuffer(data, complex).reshape(shape * 2)[np.ix_(*orders, *orders)]
    alphabets = [letters.alphabet(site) for site in sites]
    for done, (site, alphabet) in enumerate(zip(sites, alphabets, strict=True)):
        basis = np.array([letters.matrix(site, letter) for letter in alphabet])
        basis /= (basis**2).sum(axis=(1, 2), keepdims=True)
        weights = np.tensordot(weights, basis, ((0, len(sites) - done), (1, 2)))
    strings = []
    for choice in np.argwhere(np.abs(weights) > letters.ROUNDING * np.abs(weights).max()):
        string = [(i, alphabets[i][k]) for i, k in enumerate(choice)]
        # Such a matrix would leave out the signs of the fermions in between.
        if any(shift and sites[i] == FERMION for i, (shift, _) in string):
            raise _UnknownError
        strings.append((tuple(p for p in string if p[1] != letters.IDENTITY), weights[*choice]))
    return Terms(len(sites), Levels(sites), ((s, complex(w)) for s, w in strings))
