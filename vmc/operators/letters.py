"""A basis of the operators on one site. Products of its letters spell any operator in one way.

A letter has a `shift` and an `order`. Its only elements are <k| letter |k + shift> = table[k].
On a site of two levels, the shift 1 is a flip either way, and the letters are 1, Z, X and Z X.
On other sites, order 0 is a power of the ladder operator, and higher ones are that times
polynomials in the level. So the usual operators take one letter, or a few.
"""

import functools

import numpy as np

from vmc.spaces.sites import Site

Letter = tuple[int, int]
IDENTITY, Z, X, ZX = (0, 0), (0, 1), (1, 0), (1, 1)
ROUNDING = 1e-13


@functools.cache
def tables(site: Site, shift: int) -> np.ndarray:
    """Return the tables of all letters with a shift, [orders, levels]. They are orthogonal."""
    if site.n_levels == 2:
        return np.array([[1.0, 1.0], [-1.0, 1.0]])
    if shift < 0:
        return np.roll(tables(site, -shift), -shift, axis=1)
    count = site.n_levels - shift
    power = np.array([site.ladder[k : k + shift].prod() for k in range(count)])
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, count), count - 1)
    basis = np.linalg.qr(power[:, None] / power.max() * polynomials)[0] * count**0.5
    basis *= np.where(basis[-1] < 0, -1, 1)
    if not shift:
        basis[:, 0] = 1
    return np.pad(np.where(np.abs(basis) > ROUNDING, basis, 0).T, ((0, 0), (0, shift)))


def _shifts(site: Site) -> range:
    return range(2) if site.n_levels == 2 else range(1 - site.n_levels, site.n_levels)


def alphabet(site: Site) -> list[Letter]:
    """Return all letters of a site."""
    return [(shift, order) for shift in _shifts(site) for order in range(len(tables(site, shift)))]


def table(site: Site, letter: Letter) -> np.ndarray:
    """Return the letter's element in each row."""
    return tables(site, letter[0])[letter[1]]


def matrix(site: Site, letter: Letter) -> np.ndarray:
    """Return the letter as a matrix between levels."""
    return table(site, letter)[:, None] * np.roll(np.eye(site.n_levels), letter[0], axis=1)


def spelled(site: Site, operator: np.ndarray) -> list[tuple[Letter, complex]]:
    """Return a matrix between levels as a sum of letters."""
    levels, found = np.arange(count := site.n_levels), []
    for shift in _shifts(site):
        if (elements := operator[levels, (levels + shift) % count]).any():
            basis = tables(site, shift)
            weights = basis @ elements / (basis**2).sum(axis=1)
            found += [((shift, order), complex(weight)) for order, weight in enumerate(weights)]
    least = ROUNDING * np.abs(operator).max()
    return [(letter, weight) for letter, weight in found if abs(weight) > least]


@functools.cache
def product(site: Site, left: Letter, right: Letter) -> list[tuple[Letter, complex]]:
    """Return the product of two letters as a sum of letters."""
    return spelled(site, matrix(site, left) @ matrix(site, right))


def transposed(site: Site, letter: Letter) -> tuple[Letter, int]:
    """Return the letter of the transpose, and its sign."""
    if site.n_levels == 2:
        return letter, -1 if letter == ZX else 1
    return (-letter[0], letter[1]), 1
