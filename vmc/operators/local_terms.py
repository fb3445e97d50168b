"""A local value, taken apart."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array


class LocalTerms(NamedTuple):
    """The parts of (A psi)(x) / psi(x), for n walkers x."""

    diagonal: Array
    """All that leaves x as it is, [n]."""
    elements: Array
    """<x|A|x'> for the others, [n, m], with zeros as padding."""
    ratios: Array
    """psi(x') / psi(x), [n, m]."""
    target: Callable[[Array], Array]
    """From one of the m columns for each walker to its x', [n, sites]."""

    @property
    def total(self) -> Array:
        """The local value."""
        return self.diagonal + (self.elements * self.ratios).sum(axis=1)
