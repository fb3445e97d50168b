"""Hamiltonians that change in time. Their couplings are arguments of a compiled step."""

import bisect
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Protocol

import jax
import numpy as np
from flax import struct
from jax import Array
from numpy.polynomial import chebyshev

from vmc.errors import InputError
from vmc.operators.base import Operator
from vmc.operators.rows import Rows
from vmc.operators.terms import Terms
from vmc.wavefunction.psi import Wavefunction

# A coupling enters with at most the power 7, as Rydberg atoms' omega radius^6 does. A phase that
# turns takes more, by the number of its turns.
_DEGREES = 1, 7, 15, 31, 63, 127
_TYPICAL_TIMES = (0.0, 0.0137, 0.317, 1.0)


class Drive(Protocol):
    """H(t)."""

    @property
    def kinks(self) -> Sequence[float]:
        """The times at which it is not smooth."""

    @property
    def neighbours(self) -> Rows | None:
        """An operator that makes each change which it ever makes, if that is known."""

    def at(self, time: float) -> Operator:
        """Return a pytree, with the same structure at all times."""


class Constant(struct.PyTreeNode):
    """Any operator, as the same at all times."""

    operator: Operator = struct.field(pytree_node=False)
    kinks = ()
    neighbours = None

    def at(self, time: float) -> Operator:
        return self

    def local_values(self, psi: Wavefunction, x: Array) -> Array:
        return self.operator.local_values(psi, x)


class Interpolated:
    """Terms whose weights are polynomials in time from kink to kink, and constant outside."""

    def __init__(self, terms_at: Callable[[float], Terms], kinks: Sequence[float]) -> None:
        self.kinks, terms_at = sorted({0.0, *kinks}), functools.cache(terms_at)
        self._stretches = [*itertools.pairwise(self.kinks)] or [(0.0, 1.0)]
        self._nodes = [_nodes(terms_at, *ends) if kinks else [0.0] for ends in self._stretches]
        self.samples = {time: terms_at(time) for time in itertools.chain(*self._nodes)}
        """The terms at times that determine all others."""
        generic = _generic([*self.samples.values()])
        self.neighbours = generic.rows
        self._rows = {
            time: Rows.of(t.n_sites, t.levels, [{s: t.strings.get(s, 0j) for s in generic.strings}])
            for time, t in self.samples.items()
        }
        self._is_real = all(terms.is_real for terms in self.samples.values())

    def at(self, time: float) -> Rows:
        stretch = min(bisect.bisect(self.kinks, time), len(self._stretches)) - 1
        nodes = self._nodes[stretch]
        factors = _factors(nodes, min(time, nodes[-1]))
        leaves = [jax.tree.leaves(self._rows[node]) for node in nodes]
        weights, floors = (np.array(each) for each in zip(*leaves, strict=True))
        mixed = (factors @ weights).astype(float if self._is_real else complex)
        return jax.tree.unflatten(jax.tree.structure(self._rows[nodes[0]]), (mixed, floors.max(0)))


def _generic(samples: Sequence[Terms]) -> Terms:
    """Return a sum with random factors, in which only that cancels which does so in each."""
    factors = np.random.default_rng(0).uniform(1, 2, len(samples))
    first, *others = (a * terms for a, terms in zip(factors, samples, strict=True))
    return sum(others, first)


def _factors(nodes: Sequence[float], time: float) -> np.ndarray:
    """Return the weight of each node in the polynomial through them all."""
    span = nodes[-1] - nodes[0] or 1.0
    basis = chebyshev.chebvander(
        2 * (np.array([*nodes, time]) - nodes[0]) / span - 1, len(nodes) - 1
    )
    return np.linalg.solve(basis[:-1].T, basis[-1])


def _nodes(terms_at: Callable[[float], Terms], start: float, end: float) -> list[float]:
    """Return as few of Chebyshev's points as give the terms between two times."""
    time = start + 0.382 * (end - start)  # No symmetry of a ramp singles this point out.
    for degree in _DEGREES:
        inner = start + (end - start) * (chebyshev.chebpts2(degree + 1)[1:-1] + 1) / 2
        nodes = [start, *inner.tolist(), end]
        parts = (a * terms_at(t) for a, t in zip(_factors(nodes, time), nodes, strict=True))
        rest = (terms_at(time) - terms_at(start).sum_of(parts)).strings.values()
        largest = max((abs(w) for t in nodes for w in terms_at(t).strings.values()), default=0)
        if all(abs(weight) <= 1e-11 * largest for weight in rest):
            return nodes
    raise InputError(
        f"evolve.system: a phase turns too often from the time {start:g} to {end:g}. List times "
        "in between."
    )


class Called:
    """A script's function from the time to terms. Only other strings need a new compilation."""

    kinks = ()

    def __init__(self, terms_at: Callable[[float], Terms]) -> None:
        self._terms_at = terms_at
        self.typical = _generic([terms_at(time) for time in _TYPICAL_TIMES]) / len(_TYPICAL_TIMES)
        self.neighbours = self.typical.rows

    def at(self, time: float) -> Rows:
        terms = self._terms_at(time)
        strings = dict.fromkeys(self.typical.strings, 0j) | terms.strings
        return Rows.of(terms.n_sites, terms.levels, [strings])
