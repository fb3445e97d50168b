"""The operators of one site, and products of them, as steps up and down a ladder of levels.

A site has one mode, or two for an electron. A mode's level is its occupation, or s + S^z.
"""

import collections
import functools
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

Product = tuple[complex, str, Sequence[int]]
"""A coefficient, a product such as "Sp(i) Sm(j)", and the sites of its indices from i on."""


class Step(NamedTuple):
    """An operator that takes the level n of one mode to n + shift, with the element factors[n]."""

    mode: int
    shift: int
    factors: tuple[float, ...]


Sum = list[tuple[complex, tuple[Step, ...]]]
"""Coefficients with strings of steps, of which the last acts first."""


def _times(*sums: Sum) -> Sum:
    return [
        (math.prod(c for c, _ in parts), sum((steps for _, steps in parts), ()))
        for parts in itertools.product(*sums)
    ]


def _scaled(factor: complex, terms: Sum) -> Sum:
    return [(factor * c, steps) for c, steps in terms]


def _spin(up: Sum, down: Sum, z: Sum) -> dict[str, Sum]:
    x, y = _scaled(0.5, up + down), _scaled(-0.5j, up + _scaled(-1, down))
    return {"Sp": up, "Sm": down, "Sx": x, "Sy": y, "Sz": z}


@dataclass(frozen=True)
class Sites:
    """So many sites of one kind, with the operators' names of docs/terms.md."""

    kind: Literal["spin", "boson", "fermion", "electron"]
    count: int
    n_levels: int = 2
    """Of one mode: 2s + 1, or n_max + 1."""

    @property
    def is_fermionic(self) -> bool:
        """Whether the steps of different modes anticommute."""
        return self.kind in ("fermion", "electron")

    def strings(self, products: Iterable[Product]) -> dict[tuple[Step, ...], complex]:
        """Return the coefficient of each string of steps in a sum of products."""
        total: dict[tuple[Step, ...], complex] = collections.defaultdict(complex)
        for coefficient, text, sites in products:
            site_of = dict(zip("ijklmn", sites, strict=False))
            factors = [
                self._dot(site_of[left], site_of[index])
                if left
                else self._operators[site_of[index]][name]
                for left, name, index in re.findall(r"(?:S\((\w)\)\.)?(\w+)\((\w)\)", text)
            ]
            for c, steps in _times(*factors):
                total[steps] += coefficient * c
        return {steps: c if c.imag else c.real for steps, c in total.items() if c}

    def mean_over_all_sectors(self, products: Iterable[Product]) -> float:
        """Return the trace of a sum of products of spins, divided by the number of states."""
        total = 0.0
        for steps, c in self.strings(products).items():
            on_mode = collections.defaultdict(lambda: np.eye(self.n_levels))
            for step in steps:
                matrix = np.eye(self.n_levels, k=-step.shift) * step.factors
                on_mode[step.mode] = on_mode[step.mode] @ matrix
            total += c.real * math.prod(np.diag(matrix).mean() for matrix in on_mode.values())
        return total

    def _dot(self, i: int, j: int) -> Sum:
        one, other = self._operators[i], self._operators[j]
        flips = _times(one["Sp"], other["Sm"]) + _times(one["Sm"], other["Sp"])
        return _scaled(0.5, flips) + _times(one["Sz"], other["Sz"])

    @functools.cached_property
    def _operators(self) -> list[dict[str, Sum]]:
        return [self._operators_of(site) for site in range(self.count)]

    def _operators_of(self, site: int) -> dict[str, Sum]:
        n, top = np.arange(self.n_levels), self.n_levels - 1

        def step(shift: int, factors: np.ndarray, mode: int = site) -> Sum:
            return [(1, (Step(mode, shift, tuple(factors.astype(float))),))]

        def ladder(name: str, suffix: str = "", mode: int = site) -> dict[str, Sum]:
            return {
                f"{name}{suffix}": step(-1, np.sqrt(n), mode),
                f"{name}dag{suffix}": step(1, np.sqrt(n + 1) * (n < top), mode),
                f"n{suffix}": step(0, n, mode),
            }

        if self.kind == "spin":
            up, down = step(1, np.sqrt((n + 1) * (top - n))), step(-1, np.sqrt(n * (top - n + 1)))
            found = _spin(up, down, step(0, n - top / 2))
            return (
                found | {a.upper(): _scaled(2, found[f"S{a}"]) for a in "xyz"} | {"n": step(0, n)}
            )
        if self.kind != "electron":
            return ladder("b" if self.kind == "boson" else "c")
        found = ladder("c", "_up") | ladder("c", "_down", site + self.count)
        spin = _spin(
            _times(found["cdag_up"], found["c_down"]),
            _times(found["cdag_down"], found["c_up"]),
            _scaled(0.5, found["n_up"]) + _scaled(-0.5, found["n_down"]),
        )
        return found | spin | {"n": found["n_up"] + found["n_down"]}
