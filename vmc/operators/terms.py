"""Sums of products of operators on sites: every lattice Hamiltonian, and its algebra."""

import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from jax import Array

from vmc.config.sealed import Sealed
from vmc.errors import InputError
from vmc.operators import letters
from vmc.operators.connected import Connections
from vmc.operators.letters import IDENTITY, ROUNDING, Letter
from vmc.operators.rows import Rows, String
from vmc.spaces.sites import FERMION, Levels
from vmc.wavefunction.psi import Wavefunction

MAX_STRINGS = 2_000_000
_LARGEST_ASYMMETRY = 1e-10

Weighted = tuple[String, complex]


class Terms(Sealed):
    """An operator on sites with levels. It has +, -, * and / by numbers, @, and the adjoint `H`.

    It is kept as a sum of strings, each a product of `letters` in rising order of their sites.
    Equal strings are added up, so two operators are equal exactly if their `strings` are.
    On fermionic sites, letters that change the occupation anticommute.
    """

    # So that NumPy's numbers leave a product with an operator to this class.
    __array_ufunc__ = None

    def __init__(
        self, n_sites: int, levels: Levels, strings: Iterable[Weighted] = (), sites: Any = None
    ) -> None:
        self.n_sites, self.levels = n_sites, levels
        self.sites = sites
        """The `Sites` that it was written for: the levels do not tell electrons from fermions."""
        self.strings: dict[String, complex] = _added({}, strings)
        self._seal()

    @classmethod
    def on_site(cls, n_sites: int, levels: Levels, index: int, operator: np.ndarray) -> "Terms":
        """Return a matrix between the levels of one site."""
        parts = letters.spelled(levels[index], operator)
        return Terms(n_sites, levels, ((_single(index, letter), w) for letter, w in parts))

    def like(self, strings: Iterable[Weighted]) -> "Terms":
        """Return another operator on the same sites."""
        return Terms(self.n_sites, self.levels, strings, self.sites)

    def sum_of(self, parts: Iterable["Terms"]) -> "Terms":
        """Return the sum of other operators on the same sites, without the copies of `+`."""
        return self.like(each for part in parts for each in part.strings.items())

    def __repr__(self) -> str:
        return f"<{len(self.strings):,} terms on {self.n_sites} sites>"

    def __add__(self, other: "Terms | complex") -> "Terms":
        total = self.like(())
        total.strings.update(self.strings)
        _added(total.strings, self._operand(other).strings.items())
        return total

    __radd__ = __add__

    def __neg__(self) -> "Terms":
        return self * -1

    def __sub__(self, other: "Terms | complex") -> "Terms":
        return self + -other

    def __rsub__(self, other: complex) -> "Terms":
        return -self + other

    def __mul__(self, other: "Terms | complex") -> "Terms":
        return self @ self._operand(other)

    __rmul__ = __mul__

    def __truediv__(self, number: complex) -> "Terms":
        return self * (1 / number)

    def __pow__(self, power: int) -> "Terms":
        if not (isinstance(power, numbers.Integral) and power >= 0):
            raise InputError(f"An operator's power must be a whole number from 0, not {power!r}.")
        return math.prod([self] * power, start=self._operand(1))

    def __matmul__(self, other: "Terms") -> "Terms":
        other = self._operand(other)
        require_few_strings(len(self.strings) * len(other.strings))
        return self.like(
            (string, a * b * factor)
            for left, a in self.strings.items()
            for right, b in other.strings.items()
            for string, factor in self._product(left, right)
        )

    def adjoint(self) -> "Terms":
        """Return the Hermitian conjugate."""
        return self.transposed().conjugate()

    H = property(adjoint)

    def conjugate(self) -> "Terms":
        """Return the operator with the complex conjugates of its matrix elements."""
        return self.like((string, weight.conjugate()) for string, weight in self.strings.items())

    def transposed(self) -> "Terms":
        """Return the operator with its matrix transposed."""

        def turned(string: String, weight: complex) -> Weighted:
            pairs = [(i, *letters.transposed(self.levels[i], letter)) for i, letter in string]
            sign = math.prod(s for *_, s in pairs) * (-1) ** (len(self._odd_sites(string)) // 2)
            return tuple((i, letter) for i, letter, _ in pairs), sign * weight

        return self.like(itertools.starmap(turned, self.strings.items()))

    def moved(self, places: Sequence[int] | Mapping[int, int]) -> Iterator[Weighted]:
        """Yield the strings with each site i at places[i]. No two sites may share a place."""
        for string, weight in self.strings.items():
            swaps = _inversions([places[i] for i in self._odd_sites(string)])
            yield tuple(sorted([(places[i], k) for i, k in string])), weight * (1 - 2 * (swaps % 2))

    @cached_property
    def is_hermitian(self) -> bool:
        """Whether the operator equals its adjoint."""
        largest = max(map(abs, self.strings.values()), default=0)
        rest = (self - self.adjoint()).strings
        return all(
            abs(weight)
            <= _LARGEST_ASYMMETRY * abs(self.strings.get(string, 0)) + ROUNDING * largest
            for string, weight in rest.items()
        )

    @property
    def is_real(self) -> bool:
        """Whether all matrix elements are real."""
        return not any(weight.imag for weight in self.strings.values())

    @property
    def mean(self) -> float:
        """The mean of the spectrum over all sectors."""
        return self.strings.get((), 0j).real

    @cached_property
    def rows(self) -> Rows:
        """The tables from which the matrix elements are computed."""
        return Rows.of(self.n_sites, self.levels, [self.strings])

    def diagonal(self, x: Array) -> Array:
        """Return <x|A|x>, [n]."""
        return self.rows.diagonal(x)

    def connections(self, x: Array) -> Connections:
        """Return the rows at x."""
        return self.rows.connections(x)

    def local_values(self, psi: Wavefunction, x: Array) -> Array:
        """Return (A psi)(x) / psi(x)."""
        return self.rows.local_values(psi, x)

    def _operand(self, other: "Terms | complex") -> "Terms":
        if not isinstance(other, Terms):
            if not (isinstance(other, numbers.Number) or np.shape(other) == ()):
                raise InputError(
                    f"Terms combine with numbers and terms, not {type(other).__name__}."
                )
            return self.like([((), complex(other))])
        are_named_apart = len({self.sites, other.sites} - {None}) > 1
        if are_named_apart or (other.n_sites, other.levels) != (self.n_sites, self.levels):
            raise InputError("The two operators act on different sites.")
        return other

    def _odd_sites(self, string: String) -> list[int]:
        """Return where a string creates or annihilates a fermion."""
        if FERMION not in self.levels.sites:
            return []
        return [i for i, (shift, _) in string if shift and self.levels[i] == FERMION]

    def _product(self, left: String, right: String) -> Iterator[Weighted]:
        if not (left and right):
            yield left or right, 1
            return
        sign = (-1) ** _inversions(self._odd_sites(left) + self._odd_sites(right))
        on_left, on_right = dict(left), dict(right)
        shared = sorted(on_left.keys() & on_right.keys())
        products = (letters.product(self.levels[i], on_left[i], on_right[i]) for i in shared)
        for choice in itertools.product(*products):
            whole = on_left | on_right | {i: k for i, (k, _) in zip(shared, choice, strict=True)}
            string = tuple(sorted(pair for pair in whole.items() if pair[1] != IDENTITY))
            yield string, sign * math.prod(weight for _, weight in choice)


def require_few_strings(count: int) -> None:
    """Refuse an operator whose terms would take minutes to list."""
    if count > MAX_STRINGS:
        raise InputError(f"that makes {count:,} products, and the limit is {MAX_STRINGS:,}.")


def _single(index: int, letter: Letter) -> String:
    return () if letter == IDENTITY else ((index, letter),)


def _inversions(sites: list[int]) -> int:
    return sum(a > b for a, b in itertools.combinations(sites, 2)) if sites else 0


def _added(sums: dict[String, complex], more: Iterable[Weighted]) -> dict[String, complex]:
    """Add to the sums, and drop what cancels to rounding."""
    for string, weight in more:
        total = sums.get(string, 0j) + weight
        if abs(total) <= ROUNDING * abs(weight):
            sums.pop(string, None)
        else:
            # Rounding must not make a real operator complex.
            sums[string] = total if abs(total.imag) > ROUNDING * abs(total) else total.real + 0j
    return sums
