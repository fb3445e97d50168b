"""The configurations of a sector, and the matrix elements of products between them."""

import functools
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array

from benchmarks.survey.exact.sites import Product, Sites, Step

Elements = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The rows, columns and values of a matrix."""


class Basis:
    """Configurations as integers, in which each mode has a few bits for its level."""

    def __init__(
        self,
        sites: Sites,
        totals: Sequence[Collection[int]] | None = None,
        double_occupancy: bool = True,
        singly_occupied: Sequence[int] = (),
    ) -> None:
        """`totals` lists the allowed sums of the levels: for electrons, up and then down."""
        self.sites, self._width = sites, (sites.n_levels - 1).bit_length()
        levels, bits = np.arange(sites.n_levels, dtype=np.int32), self._width * sites.count
        places = [levels << self._width * site for site in range(sites.count)]
        codes = _outer_sums(places)
        if totals is None:
            species = [codes] * (2 if sites.kind == "electron" else 1)
        else:
            sums = _outer_sums([levels] * sites.count)
            species = [codes[np.isin(sums, list(allowed))] for allowed in totals]
        self.codes = _outer_sums([each << bits * k for k, each in enumerate(species)])
        if not double_occupancy:
            self.codes = self.codes[self.codes & (self.codes >> bits) == 0]
        for site in singly_occupied:
            self.codes = self.codes[(self.codes >> site ^ self.codes >> site + bits) & 1 == 1]
        self._index_of_code = np.full(2 ** (bits * len(species)), -1, np.int32)
        self._index_of_code[self.codes] = np.arange(len(self))

    def __len__(self) -> int:
        return len(self.codes)

    def levels(self) -> np.ndarray:
        """Return the level of each site's first mode, [states, sites]."""
        columns = [self._level(self.codes, site) for site in range(self.sites.count)]
        return np.array(columns, np.int8).T

    def index(self, levels: np.ndarray) -> np.ndarray:
        """Return the indices of configurations of spins or bosons, [..., sites]."""
        codes = sum(
            levels[..., site].astype(np.int32) << self._width * site
            for site in range(self.sites.count)
        )
        return self._index_of_code[codes]

    def index_of(self, codes: np.ndarray) -> np.ndarray:
        """Return the indices of another basis' configurations."""
        return self._index_of_code[codes]

    def split(self, vector: np.ndarray, region: Sequence[int]) -> np.ndarray:
        """Return a state as a matrix between a region and the rest, whose fermions come last."""
        count = self.sites.count
        modes = range(count * (2 if self.sites.kind == "electron" else 1))
        inside = [mode for mode in modes if mode % count in region]
        mask = sum((2**self._width - 1) << self._width * mode for mode in inside)
        signs = np.ones(len(self))
        for mode in inside if self.sites.is_fermionic else ():
            n_passed = np.bitwise_count(self.codes & ~mask & (2**mode - 1))
            signs *= (-1.0) ** (n_passed * self._level(self.codes, mode))
        rows, columns = (np.unique(self.codes & m, return_inverse=True)[1] for m in (mask, ~mask))
        return csr_array((signs * vector, (rows, columns))).toarray()

    def elements(self, products: Iterable[Product], columns: np.ndarray) -> Iterator[Elements]:
        """Yield some columns of each string of steps. What leaves the sector is dropped.

        So a t-J model's operators are projected, if on each site the annihilators act first.
        """
        for steps, coefficient in self.sites.strings(products).items():
            rows, kept, values = self._apply(steps, columns)
            yield rows, kept, coefficient * values

    def matrix(self, products: Iterable[Product]) -> csr_array:
        """Return the sum of the products."""
        every, diagonal, parts = np.arange(len(self), dtype=np.int32), np.zeros(len(self)), []
        for rows, columns, values in self.elements(products, every):
            # Summing the diagonal at once saves a third of the memory.
            if np.isrealobj(values) and np.array_equal(rows, columns):
                diagonal[rows] += values
            else:
                parts.append((rows, columns, values))
        parts.append((every, every, diagonal))
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        return csr_array((values, (rows, columns)), (len(self), len(self)))

    def _level(self, codes: np.ndarray, mode: int) -> np.ndarray:
        return (codes >> self._width * mode) & (2**self._width - 1)

    def _apply(self, steps: Sequence[Step], columns: np.ndarray) -> Elements:
        codes, values = self.codes[columns], np.ones(len(columns))
        for mode, shift, factors in reversed(steps):
            values *= np.take(factors, self._level(codes, mode))
            if shift:
                kept = np.flatnonzero(values != 0)
                codes, columns, values = codes[kept], columns[kept], values[kept]
                if self.sites.is_fermionic:
                    values *= 1 - 2.0 * (np.bitwise_count(codes & (2**mode - 1)) % 2)
                codes += shift << self._width * mode
        rows = self._index_of_code[codes]
        if (is_inside := rows >= 0).all():
            return rows, columns, values
        return rows[is_inside], columns[is_inside], values[is_inside]


def _outer_sums(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Return all sums of one entry of each part, with the first part's changing fastest."""
    return functools.reduce(lambda low, high: np.add.outer(high, low).ravel(), parts)
