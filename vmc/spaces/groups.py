"""Groups of site permutations and spin flips, and their one-dimensional characters."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from vmc.errors import InputError

MAX_ORDER = 4096


@dataclass(frozen=True, eq=False)
class Group:
    """Element g takes x to spin_signs[g] * x[permutations[g]]."""

    permutations: np.ndarray
    spin_signs: np.ndarray
    _products: dict[int, np.ndarray] = field(default_factory=dict, repr=False)

    @classmethod
    def of_sites(cls, permutations: ArrayLike) -> Group:
        """Return the distinct elements of a NetKet PermutationGroup, or of an array [g, sites]."""
        table = np.asarray(permutations)
        if table.ndim != 2 or (np.sort(table, axis=1) != np.arange(table.shape[1])).any():
            raise InputError(
                "A group must be a NetKet PermutationGroup, or an array of permutations."
            )
        _, firsts = np.unique(table, axis=0, return_index=True)
        return cls(table[np.sort(firsts)].astype(np.int32), np.ones(len(firsts), np.int8))

    @classmethod
    def trivial(cls, n_sites: int) -> Group:
        """Return the identity alone."""
        return cls.of_sites([np.arange(n_sites)])

    def __len__(self) -> int:
        return len(self.permutations)

    def __getitem__(self, elements: Any) -> Group:
        return Group(self.permutations[elements], self.spin_signs[elements])

    def with_spin_flip(self) -> Group:
        """Return these elements, and then the same again with all spins flipped."""
        return Group(
            np.tile(self.permutations, (2, 1)), np.append(self.spin_signs, -self.spin_signs)
        )

    def with_species_exchanged(self) -> Group:
        """Return these elements, and then the same again with the two halves of x exchanged."""
        exchanged = np.roll(self.permutations, self.permutations.shape[1] // 2, axis=1)
        return Group(np.vstack([self.permutations, exchanged]), np.tile(self.spin_signs, 2))

    def images(self, x: Any) -> Any:
        """[..., sites] -> [..., elements, sites]"""
        return x[..., self.permutations] * self.spin_signs[:, None].astype(x.dtype)

    def image(self, x: Array, elements: Array) -> Array:
        """Return the image of each x [..., sites] under its own element [...]."""
        moved = jnp.take_along_axis(x, jnp.asarray(self.permutations)[elements], axis=-1)
        return moved * jnp.asarray(self.spin_signs, x.dtype)[elements, None]

    @property
    def inverses(self) -> Group:
        """The inverse of each element, in their order."""
        return Group(np.argsort(self.permutations), self.spin_signs)

    def find(self, others: Group) -> np.ndarray:
        """Return the index here of each element of `others`, or -1."""
        return np.array([self._indices.get(key, -1) for key in others._keys()], int)

    def times(self, element: int) -> np.ndarray:
        """Return the index of each element followed by `element`."""
        if element not in self._products:
            signs = self.spin_signs * self.spin_signs[element]
            products = self.find(Group(self.permutations[:, self.permutations[element]], signs))
            if (products < 0).any():
                raise InputError("The permutations are not a group: a product of two is missing.")
            self._products[element] = products
        return self._products[element]

    @cached_property
    def generators(self) -> list[int]:
        """The first elements that together generate the group."""
        generators: list[int] = []
        while len(reached := self._words(generators)) < len(self):
            generators.append(next(g for g in range(len(self)) if g not in reached))
        return generators

    def is_character(self, values: np.ndarray) -> bool:
        """Return whether these numbers, one for each element, multiply as the elements do."""
        multiply = all(
            np.allclose(values[self.times(g)], values * values[g]) for g in self.generators
        )
        return multiply and np.allclose(np.abs(values), 1)

    def characters(self, fixed: dict[int, complex]) -> Iterator[np.ndarray]:
        """Yield each one-dimensional character that has the `fixed` values, by element."""
        words = self._words(self.generators)
        powers = np.array([words[g] for g in range(len(self))]).reshape(len(self), -1)
        orders = [len(self._words([g])) for g in self.generators]
        choices = [
            [np.angle(fixed[g])] if g in fixed else 2 * np.pi * np.arange(order) / order
            for g, order in zip(self.generators, orders, strict=True)
        ]
        for angles in itertools.product(*choices):
            values = np.exp(1j * powers @ np.array(angles))
            if self.is_character(values) and np.allclose(values[list(fixed)], list(fixed.values())):
                yield np.real_if_close(values, tol=1e6).round(15)

    def coset_leaders(self, subgroup: Group) -> np.ndarray:
        """Return one element for each set whose images a `subgroup`-invariant function equates."""
        steps = [self.times(h) for h in self.find(subgroup[subgroup.generators])]
        leaders, before = np.arange(len(self)), None
        while not np.array_equal(leaders, before):  # type: ignore[arg-type]
            before, leaders = leaders, np.min([leaders, *(leaders[s] for s in steps)], axis=0)
        return np.unique(leaders)

    def generated(self, generators: Sequence[int]) -> np.ndarray:
        """Return the elements of the subgroup that these generate."""
        return np.sort([*self._words(generators)])

    def _words(self, generators: Sequence[int]) -> dict[int, np.ndarray]:
        """Return each element that the generators reach, with how often it takes each of them."""
        identity = int(self.find(Group.trivial(self.permutations.shape[1]))[0])
        if identity < 0:
            raise InputError("The permutations are not a group: the identity is missing.")
        tables, steps = [self.times(g) for g in generators], np.eye(len(generators), dtype=int)
        words, queue = {identity: np.zeros(len(generators), int)}, [identity]
        for element in queue:
            for table, step in zip(tables, steps, strict=True):
                if (product := int(table[element])) not in words:
                    words[product] = words[element] + step
                    queue.append(product)
        return words

    def _keys(self) -> Iterator[tuple[bytes, int]]:
        rows = self.permutations.astype(np.int32, order="C")
        return ((row.tobytes(), int(sign)) for row, sign in zip(rows, self.spin_signs, strict=True))

    @cached_property
    def _indices(self) -> dict[tuple[bytes, int], int]:
        return {key: index for index, key in enumerate(self._keys())}
