"""A local value, taken apart."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array


class LocalTerms(NamedTuple):
    """The parts of (A psi)(x) / psi(x), for n walkers x."""

    diagonal: Array
    """All that leaves x as it is, [n]."""
    others: Array
    """<x|A|x'> psi(x') / psi(x), [n, m], with zeros as padding."""
    target: Callable[[Array], Array]
    """From one column of `others` for each walker to its x', [n, sites]."""

    @property
    def total(self) -> Array:
        """The local value."""
        return self.diagonal + self.others.sum(axis=1)
