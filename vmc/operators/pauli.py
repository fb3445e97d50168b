"""Sums of Pauli strings: every spin-1/2 operator."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.errors import InputError
from vmc.kernels.flips import MAX_FAST_FLIPS
from vmc.operators.connected import Connections
from vmc.parallel.communicator import PyTree
from vmc.wavefunction.psi import Wavefunction

Term = tuple[complex, str, Sequence[int]]


def _padded(lists: Sequence[Sequence[int]], least_width: int) -> np.ndarray:
    table = np.full((len(lists), max([least_width, *map(len, lists)])), -1, np.int32)
    for row, sites in zip(table, lists, strict=True):
        row[: len(sites)] = sites
    return table


@jax.tree_util.register_pytree_node_class
class PauliSum:
    """A sum of terms such as `(0.5, "xz", (3, 7))`, for 0.5 sigma^x_3 sigma^z_7.

    Strings that flip the same spins share one ratio of amplitudes, and none is computed
    where their matrix elements cancel.
    """

    def __init__(self, n_sites: int, terms: Iterable[Term]) -> None:
        self.n_sites, self.terms = n_sites, list(terms)
        strings: dict[tuple[tuple[int, ...], tuple[int, ...]], complex] = defaultdict(complex)
        for coefficient, letters, sites in self.terms:
            letters = letters.lower()
            self._check(letters, sites)
            factors = sorted(zip(map(int, sites), letters, strict=True))
            flips = tuple(site for site, letter in factors if letter in "xy")
            signs = tuple(site for site, letter in factors if letter in "yz")
            # <x| sigma^y |-x> = -i x
            strings[flips, signs] += coefficient * (-1j) ** letters.count("y")
        kept = sorted(string for string, value in strings.items() if value != 0)
        groups = {flips: i for i, flips in enumerate(sorted({()} | {f for f, _ in kept}))}
        coefficients = np.array([strings[string] for string in kept], complex)

        self.flips = _padded(list(groups)[1:], MAX_FAST_FLIPS)
        """The sets of sites that the operator flips, padded with -1."""
        self._coefficients = coefficients if coefficients.imag.any() else coefficients.real
        self._sign_sites = _padded([signs for _, signs in kept], 1)
        self._groups = np.array([groups[flips] for flips, _ in kept], np.int32)

    @property
    def is_hermitian(self) -> bool:
        """Whether each distinct string has a real coefficient."""
        weights: dict[frozenset[tuple[int, str]], complex] = defaultdict(complex)
        for weight, letters, sites in self.terms:
            weights[frozenset(zip(map(int, sites), letters.lower(), strict=True))] += weight
        return all(abs(weight.imag) <= 1e-12 * abs(weight) for weight in weights.values())

    def tree_flatten(self) -> tuple[PyTree, PyTree]:
        """Let jit take other coefficients of the same strings without compiling again."""
        tables = self.flips, self._sign_sites, self._groups
        return (self._coefficients,), (self.n_sites, *((t.shape, t.tobytes()) for t in tables))

    @classmethod
    def tree_unflatten(cls, fixed: PyTree, leaves: PyTree) -> "PauliSum":
        """Invert `tree_flatten`."""
        new = cls.__new__(cls)
        new.n_sites, (new._coefficients,) = fixed[0], leaves
        new.flips, new._sign_sites, new._groups = (
            np.frombuffer(data, np.int32).reshape(shape) for shape, data in fixed[1:]
        )
        return new

    def matrix_elements(self, x: Array) -> tuple[Array, Array]:
        """Return <x|A|x>, [n], and <x|A|x'> for each of `flips`, [n, flips]."""
        spins = jnp.pad(x.T, ((0, 1), (0, 0)), constant_values=1)
        signs = spins[self._sign_sites[:, 0]]
        for sites in self._sign_sites.T[1:]:
            signs *= spins[sites]
        terms = self._coefficients[:, None] * signs
        sums = jax.ops.segment_sum(terms, self._groups, len(self.flips) + 1, True)
        return sums[0], sums[1:].T

    def connections(self, x: Array) -> Connections:
        diagonal, elements = self.matrix_elements(x)
        is_flipped = (self.flips[:, :, None] == np.arange(self.n_sites)).any(axis=1)
        others = x[:, None] * np.where(np.pad(is_flipped, ((1, 0), (0, 0))), -1, 1).astype(x.dtype)
        return Connections(x, others, jnp.column_stack([diagonal, elements]))

    def local_values(self, psi: Wavefunction, x: Array) -> Array:
        """Return (A psi)(x) / psi(x)."""
        if x.shape[-1] != self.n_sites:
            raise InputError(f"The operator has {self.n_sites} sites, the state {x.shape[-1]}.")
        diagonal, elements = self.matrix_elements(x)
        if not len(self.flips):
            return diagonal
        return diagonal + (elements * psi.flip_ratios(x, self.flips, elements != 0)).sum(axis=1)

    def _check(self, letters: str, sites: Sequence[int]) -> None:
        in_range = all(0 <= site < self.n_sites for site in sites)
        if not (in_range and len(letters) == len(sites) == len(set(sites))) or letters.strip("xyz"):
            raise InputError(
                f"The Pauli string '{letters}' on sites {tuple(sites)} needs one letter of x, y "
                f"and z for each of its sites, all different and from 0 to {self.n_sites - 1}."
            )
