"""The contract of an operator."""

from typing import Protocol

from jax import Array

from vmc.operators.connected import Connections
from vmc.wavefunction.psi import Wavefunction


class Operator(Protocol):
    """Anything with a local value."""

    def local_values(self, psi: Wavefunction, x: Array) -> Array:
        """Return (A psi)(x) / psi(x), [n], for at most one chunk of walkers x."""


class DiscreteOperator(Operator, Protocol):
    """An operator that can also list the rows of its matrix."""

    def connections(self, x: Array) -> Connections:
        """Return the rows at x."""
