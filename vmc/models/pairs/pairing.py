"""The matrices of a pair product, and which of their rows and columns a configuration picks.

    |phi> = (sum_pq X_pq c_p^+ c_q^+)^(n/2) |0>,    phi(x) = Pf X[occupied, occupied].

If X pairs only opposite spins, by a matrix f, that is det f[down sites, up sites]. A spin one half
is an electron that is alone on its site. A fermion without a partner pairs with a further mode,
which is always occupied, so that row or column is its orbital.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import eval_jacobi

from vmc.kernels.padding import pad_to
from vmc.models.determinants import log_determinant_sum
from vmc.models.pairs.tying import Tying
from vmc.models.pfaffians import log_pfaffian
from vmc.spaces.fermions import FermionSpace, positions
from vmc.spaces.groups import Group
from vmc.spaces.spins import SpinSpace

Form = Literal["singlet", "antiparallel", "general"]


def parities(permutations: np.ndarray) -> np.ndarray:
    """Return the sign of each permutation, [elements, n] -> [elements]."""
    n_swaps = np.zeros(len(permutations), int)
    for place in range(1, permutations.shape[1]):
        n_swaps += (permutations[:, :place] > permutations[:, place, None]).sum(axis=1)
    return 1 - 2 * (n_swaps % 2)


@dataclass(frozen=True, eq=False)
class Sublattice:
    """Translations of the sites that leave the pairs unchanged, up to a sign for each site."""

    permutations: np.ndarray
    gauges: np.ndarray
    """-1 for a site that crosses an antiperiodic boundary, [translations, sites]."""

    @classmethod
    def none(cls, n_sites: int) -> "Sublattice":
        """Return the identity alone."""
        return cls(np.arange(n_sites)[None], np.ones((1, n_sites), int))

    def tying(self, shape: tuple[int, int], n_species: int, mirror: int) -> Tying:
        """Return the tying of a matrix over the modes of so many species, and any further modes."""
        n_translations, n_sites = self.permutations.shape
        further = np.arange(n_species * n_sites, max(shape))
        maps = [self.permutations + species * n_sites for species in range(n_species)]
        maps.append(np.tile(further, (n_translations, 1)))
        gauges = np.pad(np.tile(self.gauges, n_species), ((0, 0), (0, len(further))), "maximum")
        return Tying.of(shape, np.hstack(maps), gauges, mirror)

    def periodic(self) -> "Sublattice":
        """Return the same translations without signs."""
        return Sublattice(self.permutations, np.abs(self.gauges))


@dataclass(frozen=True, eq=False)
class Pairing:
    """All that is fixed about the pairs."""

    space: SpinSpace | FermionSpace
    form: Form
    """A symmetric f, any f, or any X."""
    sublattice: Sublattice
    total_spin: float | None = None

    @property
    def is_of_spins(self) -> bool:
        """Whether each site holds one electron, whose spin a configuration gives."""
        return isinstance(self.space, SpinSpace)

    @cached_property
    def fermions(self) -> FermionSpace:
        """The space itself, or that of the electrons which stand for the spins."""
        if isinstance(self.space, FermionSpace):
            return self.space
        n_up = self.space.n_up or 0
        return FermionSpace(self.space.size, (self.space.size - n_up, n_up))

    @property
    def n_sites(self) -> int:
        """The number of sites."""
        return self.fermions.n_orbitals

    @property
    def is_pfaffian(self) -> bool:
        """A rotation of the spins pairs equal ones too."""
        return self.form == "general" or self.total_spin is not None

    @property
    def most_hops(self) -> int:
        """The hops of fermions, or the exchanges of spins, that a kernel takes in one move."""
        return 1 if self.is_of_spins else 2

    @property
    def n_unpaired(self) -> int:
        """The number of further modes."""
        counts = self.fermions.counts
        return sum(counts) % 2 if self.form == "general" else abs(counts[0] - counts[1])

    @property
    def size(self) -> int:
        """The rows, and the columns, that a configuration picks."""
        counts = self.fermions.counts
        return sum(counts) + self.n_unpaired if self.is_pfaffian else max(counts)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of each of `layers`."""
        n_modes = self.fermions.size + self.n_unpaired
        return (n_modes, n_modes) if self.is_pfaffian else self._shape_of_f

    @property
    def _shape_of_f(self) -> tuple[int, int]:
        n_down, n_up = self.fermions.counts
        return self.n_sites + max(n_up - n_down, 0), self.n_sites + max(n_down - n_up, 0)

    @cached_property
    def tying(self) -> Tying:
        """From the parameters to X in the general form, and else to f."""
        if self.form == "general":
            return self.sublattice.tying(self.shape, len(self.fermions.counts), mirror=-1)
        return self.sublattice.tying(self._shape_of_f, 1, mirror=int(self.form == "singlet"))

    def as_skew(self, f: Array | np.ndarray) -> Array:
        """Return the X of an f."""
        n, n_modes = self.n_sites, sum(f.shape)
        rows = np.append(np.arange(n), np.arange(2 * n, n + f.shape[0]))
        columns = np.arange(n, n + f.shape[1])
        upper = jnp.zeros((n_modes, n_modes), f.dtype).at[rows[:, None], columns].set(f)
        return upper - upper.T

    @cached_property
    def rotations(self) -> tuple[np.ndarray, np.ndarray]:
        """The angles about y, and their weights, whose sum projects on the total spin S.

        At S^z = M, P_S = (S + 1/2) int d(cos b) d^S_MM(b) exp(-i b S^y). That is a polynomial in
        cos b, for which Gauss-Legendre with these nodes is exact.
        """
        if self.total_spin is None:
            return np.zeros(1), np.ones(1)
        space, spin, m = self.fermions, self.total_spin, self.n_unpaired / 2
        highest = min(space.n_fermions, space.size - space.n_fermions) / 2
        nodes, weights = np.polynomial.legendre.leggauss(math.ceil((spin + highest + 1) / 2))
        wigner = ((1 + nodes) / 2) ** m * eval_jacobi(round(spin - m), 0, 2 * m, nodes)
        return np.arccos(nodes), (spin + 0.5) * weights * wigner

    def layers(self, matrix: Array) -> Array:
        """Return the matrix of each of `rotations`, from that of the `tying`."""
        if self.total_spin is None:
            return matrix[None]
        halves = self.rotations[0][:, None, None] / 2
        cos, sin = np.cos(halves), np.sin(halves)

        def turned(rows: Array) -> Array:
            down, up, further = jnp.split(rows, [self.n_sites, 2 * self.n_sites], axis=1)
            return jnp.concatenate([cos * down + sin * up, cos * up - sin * down, further], axis=1)

        skew = self.as_skew(matrix)
        once = turned(jnp.broadcast_to(skew, (len(halves), *skew.shape)))
        return turned(once.swapaxes(1, 2)).swapaxes(1, 2)

    def occupations(self, spins: Array) -> tuple[Array, Array]:
        """Return which rows and which columns the unary spins [n, spins] pick."""
        modes = jnp.concatenate([spins < 0, spins > 0], axis=1) if self.is_of_spins else spins > 0
        rows, columns = [modes, modes] if self.is_pfaffian else jnp.split(modes, 2, axis=1)
        return pad_to(rows, self.shape[0], value=True), pad_to(columns, self.shape[1], value=True)

    def log_order(self, spins: Array) -> Array:
        """Return log of the sign that orders the electrons of spins by site, not by species."""
        if not self.is_of_spins:
            return jnp.zeros(len(spins), complex)
        is_up = spins > 0
        n_swaps = (jnp.cumsum(is_up, axis=1, dtype=jnp.int32) * ~is_up).sum(axis=1)
        return 1j * np.pi * (n_swaps % 2)

    def log_values(self, blocks: Array) -> Array:
        """Return the log of the determinant or the Pfaffian of each of [..., size, size]."""
        if self.is_pfaffian:
            return log_pfaffian(blocks)
        flat = blocks.reshape(math.prod(blocks.shape[:-2]), 1, *blocks.shape[-2:])
        return log_determinant_sum([flat]).reshape(blocks.shape[:-2])

    def picked(self, spins: Array) -> tuple[Array, Array]:
        """Return the occupied rows and columns in rising order, [n, size] each."""
        rows, columns = (positions(each, self.size) for each in self.occupations(spins))
        return rows, columns

    def blocks(self, layers: Array, spins: Array) -> Array:
        """Return what each configuration picks of each layer, [n, layers, size, size]."""
        rows, columns = self.picked(spins)
        return layers.at[:, rows[:, :, None], columns[:, None]].get(mode="clip").swapaxes(0, 1)

    def image_maps(self, group: Group) -> tuple[np.ndarray, ...]:
        """Return how each element moves the modes, so that all images can pick the same places.

        Returns:
            The maps of the rows and of the columns, whether f is transposed, and a sign.
        """
        n, moved = self.n_sites, np.argsort(group.permutations, axis=1)
        signs = np.ones(len(group), int)
        if self.is_of_spins:
            signs, is_flipped = parities(moved), group.spin_signs[:, None] < 0
            moved = np.hstack([moved + n * is_flipped, moved + n * ~is_flipped])
        is_transposed = (moved[:, 0] >= n) & (not self.is_pfaffian)
        halves = [moved, moved] if self.is_pfaffian else np.split(moved % n, 2, axis=1)
        rows, columns = (
            np.hstack([half, np.tile(np.arange(half.shape[1], length), (len(group), 1))])
            for half, length in zip(halves, self.shape, strict=True)
        )
        return rows, columns, is_transposed, np.where(is_transposed, (-1) ** self.size, 1) * signs

    @cached_property
    def toggles(self) -> tuple[np.ndarray, np.ndarray]:
        """The variables that enter, and that leave, the tableau's columns with each row of flips.

        Mode p has the variable p as a row of the matrix, and p plus the rows' count as a column.
        A hop or an exchange is two flips, of which each fills in the other's entries -1.
        """
        n, first_column = self.n_sites, self.shape[0]
        p = np.arange(self.space.size)
        y, x, none = p, first_column + p, np.full_like(p, -1)
        if self.is_pfaffian and self.is_of_spins:
            entering = [y + n, x, none, none], [none, none, y, x + n]
            leaving = [x + n, y, none, none], [none, none, x, y + n]
        elif self.is_pfaffian:
            entering, leaving = ([y, none], [none, x]), ([x, none], [none, y])
        elif self.is_of_spins:
            entering, leaving = ([none, none], [y, x]), ([y, x], [none, none])
        else:
            down, up = np.where(p < n, y, -1), np.where(p < n, -1, x - n)
            entering, leaving = ([down], [up]), ([up], [down])

        def by_row(rising_and_falling: tuple[list[np.ndarray], ...]) -> np.ndarray:
            table = np.transpose(rising_and_falling, (2, 0, 1)).reshape(2 * len(p), -1)
            return np.pad(table, ((0, 1), (0, 0)), constant_values=-1).astype(np.int32)

        return by_row(entering), by_row(leaving)
