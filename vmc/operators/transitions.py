"""What terms do to configurations: the steps that they take, how strongly, and with which sign.

Means are over the sites' coherent states, which for spins one half are all configurations alike.
"""

import collections
import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from vmc.operators import letters
from vmc.operators.rows import String, change_of
from vmc.operators.terms import Terms, Weighted
from vmc.spaces.sites import Site

# The elements of one change are listed for so many configurations of its sites, at most.
_MOST_CONFIGURATIONS = 2**12


class Transition(NamedTuple):
    """A change of some sites by so many levels each. Signs of fermions are left out."""

    sites: tuple[int, ...]
    steps: tuple[int, ...]
    """0 for a flip either way, where the terms are too long to be looked into."""
    chance: float
    """The chance that a configuration has an element for it."""
    strength: float
    """The mean modulus of that element."""
    phase: complex
    """That element's mean phase factor. The modulus is 1 only if all configurations agree."""


def transitions(terms: Terms) -> list[list[Transition]]:
    """Return the transitions of each change, in the order of the strings."""
    by_change = collections.defaultdict[object, list[Weighted]](list)
    for string, weight in terms.strings.items():
        if change := change_of(string, terms.levels):
            by_change[change].append((string, weight))
    found = []
    for strings in by_change.values():
        support = sorted({i for string, _ in strings for i, _ in string})
        places = {i: place for place, i in enumerate(support)}
        local = tuple((tuple((places[i], k) for i, k in s), weight) for s, weight in strings)
        listed = _of_one_change(tuple(terms.levels[i] for i in support), local)
        found.append([Transition(tuple(support[i] for i in t.sites), *t[1:]) for t in listed])
    return found


@functools.lru_cache(maxsize=1024)
def _of_one_change(sites: tuple[Site, ...], strings: tuple[Weighted, ...]) -> list[Transition]:
    shifts = {i: shift for i, (shift, _) in strings[0][0] if shift}
    flipped, size = [i for i in shifts if sites[i].n_levels == 2], sum(abs(w) for _, w in strings)
    if math.prod(site.n_levels for site in sites) > _MOST_CONFIGURATIONS:
        steps = tuple(0 if i in flipped else shift for i, shift in shifts.items())
        return [Transition(tuple(shifts), steps, 1.0, size, 0)]

    def outer(vectors: list[np.ndarray]) -> np.ndarray:
        return functools.reduce(np.multiply.outer, vectors)

    def table(string: String) -> np.ndarray:
        on_site = dict(string)
        return outer(
            [letters.table(s, on_site.get(i, letters.IDENTITY)) for i, s in enumerate(sites)]
        )

    elements = np.sum([weight * table(string) for string, weight in strings], axis=0)
    chances, found = outer([site.chances for site in sites]), []
    for before in itertools.product((0, 1), repeat=len(flipped)):
        levels = dict(zip(flipped, before, strict=True))
        part = tuple(levels.get(i, slice(None)) for i in range(len(sites)))
        values, weights = np.ravel(elements[part]), np.ravel(chances[part])
        if (is_there := np.abs(values) > letters.ROUNDING * size).any():
            values, weights = values[is_there], weights[is_there]
            steps = tuple(1 - 2 * levels[i] if i in levels else s for i, s in shifts.items())
            strength, phase = np.abs(values) @ weights, complex(np.mean(values / np.abs(values)))
            found.append(Transition(tuple(shifts), steps, weights.sum(), strength, phase))
    return found


def diagonal_scales(terms: Terms) -> np.ndarray:
    """Return for each site half of what a step of it changes in the diagonal terms, roughly."""
    levels, scales = terms.levels, np.zeros(terms.n_sites)
    on_site = collections.defaultdict[int, np.ndarray](lambda: np.zeros(1))
    for string, weight in terms.strings.items():
        if any(shift for _, (shift, _) in string):
            continue
        if len(string) == 1:
            # The letters of one function of the level may nearly cancel at the likely levels.
            ((i, letter),) = string
            on_site[i] = on_site[i] + weight.real * letters.table(levels[i], letter)
            continue
        sizes = [_size_and_slope(levels[i], letter) for i, letter in string]
        whole = abs(weight) * math.prod(size for size, _ in sizes)
        for (i, _), (size, slope) in zip(string, sizes, strict=True):
            scales[i] += whole / size * slope
    for i, values in on_site.items():
        scales[i] += _slope(levels[i], values)
    return scales


@functools.cache
def _size_and_slope(site: Site, letter: letters.Letter) -> tuple[float, float]:
    """A letter's mean acts as a field on the others, which a string of its own may cancel."""
    values = letters.table(site, letter)
    spread = np.sqrt((values - values @ site.chances) ** 2 @ site.chances)
    return float(spread), _slope(site, values)


def _slope(site: Site, values: np.ndarray) -> float:
    return float(np.average(np.abs(np.diff(values)), weights=site.chances[:-1])) / 2


def exchanges(listed: list[Transition]) -> np.ndarray:
    """Return the pairs of sites of which one is raised as the other is lowered, in their order."""
    pairs = dict.fromkeys(each.sites for each in listed if each.steps in ((1, -1), (-1, 1)))
    return np.array([*pairs], int).reshape(-1, 2)
