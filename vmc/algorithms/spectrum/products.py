"""The operators' products of seeds and diagonal factors, at y and summed over its neighbours.

A neighbour y' differs from y on a few sites. So the sum of H_yy' seed(y') factors(y') is factors(y)
times the sum of H_yy' seed(y'), but for the few neighbours that change one of the factors.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.algorithms.spectrum.subspace import Subspace
from vmc.kernels.flips import Changes, padded


class _Group(NamedTuple):
    """The operators with one number of factors."""

    seeds: np.ndarray
    """[operators, cells]"""
    factors: np.ndarray
    """[k, operators, cells]"""
    neighbours: np.ndarray
    """Those that change a factor, [touching, operators, cells]. Padding is 0, for y itself."""


class Products:
    """The tables of a subspace. A factor is a mode's level, or after those a diagonal probe."""

    def __init__(self, subspace: Subspace, changes: Changes) -> None:
        n_modes, factors = subspace.probes[0].n_sites, subspace.factors
        touching = [set[int]() for _ in range(n_modes)]
        for neighbour, modes in enumerate(changes.sites.tolist(), 1):
            for mode in (each for each in modes if each >= 0):
                touching[mode].add(neighbour)
        if subspace.probe_of is not None:
            factors = np.dstack([n_modes + subspace.probe_of, factors])
            for probe in subspace.probes:
                modes = [mode for string in probe.strings for mode, _ in string]
                touching.append(set[int]().union(*(touching[mode] for mode in modes)))
        counts, self._groups = (factors[:, 0] >= 0).sum(axis=1), []
        for count in np.unique(counts):
            own = factors[counts == count, :, :count]
            rows = own.reshape(own.shape[0] * own.shape[1], count).tolist()
            lists = [sorted(set[int]().union(*(touching[k] for k in row))) for row in rows]
            neighbours = padded(lists, 1, 0).T.reshape(-1, *own.shape[:2])
            seeds = subspace.seed_of[counts == count]
            self._groups.append(_Group(seeds, np.moveaxis(own, 2, 0), neighbours))
        self._order = np.argsort(np.argsort(counts, kind="stable"))

    def __call__(self, seeds: Array, factors: Array, elements: Array) -> Array:
        """Return the products at y, and H on them, [2, operators, cells, n].

        Args:
            seeds: Their values, [seeds, neighbours, n]. Neighbour 0 is y.
            factors: The same for the factors.
            elements: Those of H, [neighbours, n].
        """
        terms, n_near = seeds * elements, len(elements)
        totals = terms.sum(axis=1)
        terms, factors = (each.reshape(-1, each.shape[2]) for each in (terms, factors))

        def of_group(group: _Group) -> Array:
            def product(neighbours: Array | int) -> Array | int:
                return math.prod(factors[n_near * each + neighbours] for each in group.factors)

            def corrected(total: Array, neighbours: Array) -> tuple[Array, None]:
                change = product(neighbours) - here
                return total + terms[n_near * group.seeds + neighbours] * change, None

            here = product(0)
            applied, _ = jax.lax.scan(
                corrected, here * totals[group.seeds], jnp.asarray(group.neighbours)
            )
            return jnp.stack([here * seeds[:, 0][group.seeds], applied])

        return jnp.concatenate([*map(of_group, self._groups)], axis=1)[:, self._order]
