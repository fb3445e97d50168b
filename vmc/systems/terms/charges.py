"""Which charges some terms conserve, beyond those that a config fixes."""

import collections
from collections.abc import Mapping

import numpy as np

from vmc.operators.invariance import Invariance
from vmc.operators.sites import AnySites
from vmc.operators.terms import Terms, Weighted
from vmc.operators.transitions import transitions

_ROUNDING = 1e-11


def open_keys(terms: Terms, sites: AnySites, given: Mapping[str, float]) -> tuple[str, ...]:
    """Return keys of a sector that would fix, with those given, all that the terms conserve."""
    conserves, rows = Invariance(terms).conserves_weighted, [*map(sites.weights, given)]
    found = []
    for key in sites.sector_keys:
        wider = np.array([*rows, weights := sites.weights(key)])
        is_new = np.linalg.matrix_rank(wider) > (np.linalg.matrix_rank(rows) if rows else 0)
        if is_new and conserves(weights):
            rows.append(weights)
            found.append(key)
    return tuple(found)


def n_conserved(terms: Terms) -> int:
    """Return how many independent sums of levels the terms conserve."""
    products = np.zeros((terms.n_sites,) * 2)
    for sites, steps, *_ in (each for change in transitions(terms) for each in change):
        # A flip that may go either way lets no sum hold that site.
        is_either_way = np.equal(steps, 0)
        products[np.ix_(sites, sites)] += np.outer(steps, steps) + np.diag(is_either_way)
    return terms.n_sites - int(np.linalg.matrix_rank(products, hermitian=True))


def commutes_with_total_spin(terms: Terms, sites: AnySites) -> bool:
    """With S^z conserved, the commutator with the total S^+ decides."""
    on_mode = collections.defaultdict[int, list[Weighted]](list)
    for string, weight in terms.strings.items():
        for mode, _ in string:
            on_mode[mode].append((string, weight))

    def commutator(site: int) -> Terms:
        near = terms.like(dict(each for m in sites.modes([site]) for each in on_mode[m]).items())
        return near @ sites.Sp(site) - sites.Sp(site) @ near

    rest = terms.sum_of(map(commutator, sites.having("Sp"))).strings.values()
    return max(map(abs, rest), default=0) <= _ROUNDING * max(map(abs, terms.strings.values()))
