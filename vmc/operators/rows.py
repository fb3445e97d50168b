"""The matrix elements of sums of strings, for all walkers at once.

    <x| string |x'> = weight * product over its letters of table[level of x at that site],

where a letter that moves a fermion also takes the sign of the fermions before it. All strings that
lead to the same x' share one ratio of amplitudes, and none is computed where they cancel.
"""

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.errors import InputError
from vmc.kernels.chunks import map_chunks
from vmc.kernels.flips import Changes, padded
from vmc.kernels.segments import segment_sums
from vmc.operators import letters
from vmc.operators.connected import Connections
from vmc.operators.letters import ROUNDING, Letter
from vmc.operators.local_terms import LocalTerms
from vmc.parallel.communicator import PyTree
from vmc.spaces.sites import FERMION, Levels
from vmc.wavefunction.psi import ChangeRatios, Wavefunction

String = tuple[tuple[int, Letter], ...]
"""Sites in rising order, each with a letter other than the identity."""
Key = TypeVar("Key", bound=Hashable)

_MOST_PRODUCTS_AT_ONCE = 2**24


class _Numbering(dict[Key, int]):
    def __missing__(self, key: Key) -> int:
        return self.setdefault(key, len(self))


def change_of(string: String, levels: Levels) -> tuple[tuple[int, int], ...]:
    """Return each site that a string changes, and by how many levels; 0 for a flip."""
    return tuple((i, shift * (levels[i].n_levels > 2)) for i, (shift, _) in string if shift)


class _Tables(NamedTuple):
    """A feature is one letter on one site. An element is one operator's part of one change."""

    letters: np.ndarray
    """The table of each distinct letter, [letters, levels]."""
    features: np.ndarray
    """Each feature's site, its letter, and whether it moves a fermion, [features, 3]."""
    factors: np.ndarray
    """The features of each string, padded with -1."""
    string_elements: np.ndarray
    elements: np.ndarray
    """Each element's operator and its change, [elements, 2]. Change 0 is none."""
    sites: np.ndarray
    steps: np.ndarray


@jax.tree_util.register_pytree_node_class
class Rows:
    """Several operators on the same sites. With jit, other weights need no new compiling."""

    def __init__(self, n_sites: int, levels: Levels, tables: _Tables, *weights: np.ndarray) -> None:
        self.n_sites, self.levels, self._tables = n_sites, levels, tables
        self._weights, self._floors = weights
        self.changes = Changes(tables.sites, tables.steps)

    @classmethod
    def of(
        cls, n_sites: int, levels: Levels, operators: Iterable[Mapping[String, complex]]
    ) -> "Rows":
        """Return the tables for the `strings` of some `Terms`."""
        changes, elements = _Numbering[tuple[tuple[int, int], ...]](), _Numbering[tuple[int, int]]()
        features, found = _Numbering[tuple[int, Letter]](), []
        for operator, strings in enumerate(operators):
            elements[operator, changes[()]]  # Each has a diagonal, and that comes first.
            for string, weight in strings.items():
                change = change_of(string, levels)
                # Each fermion that an earlier letter has moved turns the sign of a later one.
                n_odd = sum(levels[i] == FERMION for i, _ in change)
                factors = [features[i, k] for i, k in string if not _is_one(levels, i, k)]
                element = elements[operator, changes[change]]
                found.append((element, factors, weight * (-1) ** (n_odd // 2)))
        found.sort(key=lambda entry: entry[0])
        alphabet = _Numbering[tuple[object, Letter]]()
        listed = [(i, alphabet[levels[i], k], levels[i] == FERMION and k[0]) for i, k in features]
        by_level = np.zeros((len(alphabet), levels.width + 1))
        for (i, letter), (_, row, _) in zip(features, listed, strict=True):
            by_level[row, : levels[i].n_levels] = letters.table(levels[i], letter)
        tables = _Tables(
            by_level.astype(np.int8 if levels.width == 1 else float),
            np.array(listed, np.int32).reshape(-1, 3),
            padded([factors for _, factors, _ in found], 1),
            np.array([element for element, _, _ in found], np.int32),
            np.array([*elements], np.int32),
            *Changes.of([*changes][1:]),
        )
        weights = np.array([weight for _, _, weight in found], complex)
        floors = ROUNDING * np.bincount(tables.string_elements, np.abs(weights), len(elements))
        return cls(n_sites, levels, tables, weights if weights.imag.any() else weights.real, floors)

    @property
    def are_diagonal(self) -> list[bool]:
        """Whether each operator leaves all configurations as they are."""
        operators, changes = self._tables.elements.T
        return (np.bincount(operators, changes) == 0).tolist()

    def tree_flatten(self) -> tuple[PyTree, PyTree]:
        """Return the weights, and what is fixed."""
        return (self._weights, self._floors), (self.n_sites, self.levels, self._hashable_tables)

    @functools.cached_property
    def _hashable_tables(self) -> PyTree:
        return tuple((table.dtype, table.shape, table.tobytes()) for table in self._tables)

    @classmethod
    def tree_unflatten(cls, fixed: PyTree, leaves: Sequence[np.ndarray]) -> "Rows":
        """Invert `tree_flatten`."""
        tables = (np.frombuffer(data, dtype).reshape(shape) for dtype, shape, data in fixed[2])
        return cls(fixed[0], fixed[1], _Tables(*tables), *leaves)

    def elements(self, x: Array) -> Array:
        """Return [n, elements]. For one operator: <x|A|x>, then <x|A|x'> for each of `changes`."""
        if x.shape[-1] != self.n_sites:
            raise InputError(f"The operator has {self.n_sites} sites, the state {x.shape[-1]}.")
        tables, features = self._tables, self._features(jnp.asarray(x))
        products = features[tables.factors[:, 0]]
        for column in tables.factors.T[1:]:
            products *= features[column]
        terms = self._weights[:, None] * products
        sums = segment_sums(terms, tables.string_elements, len(tables.elements))
        # What rounding leaves of an element that cancels could lead out of the space.
        return jnp.where(jnp.abs(sums) > self._floors[:, None], sums, 0).T

    def diagonal(self, x: Array) -> Array:
        """Return <x|A|x> for one operator, [n]."""
        return self.elements(x)[:, 0]

    def connections(self, x: Array) -> Connections:
        """Return the rows of one operator at x."""
        others = jnp.concatenate([x[:, None], self.changes.applied(x, self.levels)], axis=1)
        return Connections(x, others, self.elements(x))

    def local_values(self, psi: Wavefunction, x: Array) -> Array:
        """Return (A psi)(x) / psi(x) for one operator, [n]."""
        ratios = functools.partial(self._ratios, psi)
        return self._in_chunks(lambda x: self.local_terms(x, ratios).total, x)

    def local_terms(self, x: Array, ratios: ChangeRatios) -> LocalTerms:
        """Return the parts of `local_values`, with the ratios of psi for `changes`."""
        diagonal, elements = jnp.split(self.elements(x), [1], axis=1)
        return LocalTerms(
            diagonal[:, 0],
            elements,
            ratios(x, elements != 0),
            lambda chosen: self.changes.applied(x, self.levels, chosen[:, None])[:, 0],
        )

    def local_values_and_derivatives(self, psi: Wavefunction, x: Array) -> tuple[Array, PyTree]:
        """Return `local_values`, and a kernel's derivatives, if psi `has_joint_derivatives`."""

        def of_chunk(x: Array) -> tuple[Array, PyTree]:
            diagonal, elements = jnp.split(self.elements(x), [1], axis=1)
            ratios, derivatives = psi.change_ratios_and_derivatives(x, self.changes, elements != 0)
            return diagonal[:, 0] + (elements * ratios).sum(axis=1), derivatives

        return self._in_chunks(of_chunk, x)

    def local_values_of_each(self, psi: Wavefunction, x: Array) -> Array:
        """Return the local values of all operators, [n, operators]."""

        def of_chunk(x: Array) -> Array:
            ratios = self._ratios(psi, x, self.are_open(x)[:, 1:])
            return self.applied(x, jnp.pad(ratios, ((0, 0), (1, 0)), constant_values=1))

        return self._in_chunks(of_chunk, x)

    def are_open(self, x: Array) -> Array:
        """Return whether any operator has a diagonal element, and one for each change."""
        changes, count = self._tables.elements[:, 1], len(self.changes.sites) + 1
        return jax.ops.segment_sum((self.elements(x).T != 0).astype(np.int32), changes, count).T > 0

    def applied(self, x: Array, amplitudes: Array) -> Array:
        """Return (A f)(x) of all operators, from f at x and after each change, [n, 1 + changes]"""
        (operators, changes), elements = self._tables.elements.T, self.elements(x).T
        terms = jnp.where(elements != 0, elements * amplitudes.T[changes], 0)
        return segment_sums(terms, operators, operators[-1] + 1).T

    def _in_chunks(self, function: PyTree, x: Array) -> PyTree:
        return map_chunks(function, x, max(_MOST_PRODUCTS_AT_ONCE // (len(self._weights) + 1), 16))

    def _ratios(self, psi: Wavefunction, x: Array, wanted: Array) -> Array:
        if psi.ansatz.levels != self.levels:
            raise InputError("The operator is for other sites than those of the state.")
        if not wanted.size:
            return jnp.zeros(wanted.shape)
        return psi.change_ratios(x, self.changes, wanted)

    def _features(self, x: Array) -> Array:
        """Return the value of each feature for each walker, [features + 1, n]. The last is 1."""
        sites, rows, is_odd = self._tables.features.T
        levels, by_level = self.levels.of(x).T, self._tables.letters[rows]
        if self.levels.width == 1:
            values = jnp.where(levels[sites] > 0, by_level[:, 1:], by_level[:, :1])
        else:
            values = jnp.take_along_axis(jnp.asarray(by_level), levels[sites], 1, mode="clip")
        if is_odd.any():
            fermions = levels * self.levels.are_fermions[:, None]
            before = jnp.cumsum(fermions, axis=0, dtype=jnp.int8) - fermions
            values *= 1 - 2 * (before[sites] & is_odd[:, None].astype(np.int8))
        return jnp.pad(values, ((0, 1), (0, 0)), constant_values=1)


def _is_one(levels: Levels, site: int, letter: Letter) -> bool:
    return letter == letters.X and levels[site].n_levels == 2 and levels[site] != FERMION
