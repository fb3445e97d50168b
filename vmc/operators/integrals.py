"""A Hamiltonian of one- and two-electron integrals, by the Slater-Condon rules."""

import itertools
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.chunks import map_chunks
from vmc.operators.connected import Connections
from vmc.parallel import devices
from vmc.spaces.fermions import FermionSpace, hop_signs, positions
from vmc.wavefunction.psi import Wavefunction

# Smaller elements are what rounding leaves of those that symmetry forbids.
_NEGLIGIBLE = 1e-13


def excited(x: Array, *modes: Array) -> Array:
    """Return x [n, M] with the occupations of the modes, [n, m] each, flipped: [n, m, M]."""
    others = x[:, None]
    for mode in modes:
        others ^= (mode[..., None] == np.arange(x.shape[1], dtype=np.int32)).astype(x.dtype)
    return others


def double_signs(x: Array, i: Array, a: Array, j: Array, b: Array) -> Array:
    """Return the sign of the hop i -> a followed by j -> b, for four different modes."""
    low, high = jnp.minimum(j, b), jnp.maximum(j, b)
    crosses = ((low < i) & (i < high)) != ((low < a) & (a < high))
    first, second = (hop_signs(x, jnp.stack(pair, axis=2)) for pair in ((i, a), (j, b)))
    return jnp.where(crosses, -1, 1) * first * second


class Integrals:
    """H = core + sum h_pq c_p^+ c_q + 1/2 sum (pq|rs) c_p^+ c_r^+ c_s c_q, with real integrals."""

    def __init__(
        self, space: FermionSpace, core: float, one_body: np.ndarray, two_body: np.ndarray
    ) -> None:
        self.space, self._core, self._one_body, self._two_body = space, core, one_body, two_body

    @cached_property
    def _excitations(self) -> tuple[np.ndarray, np.ndarray]:
        """Singles (i, a) and doubles (i, a, j, b), as places among the occupied and empty modes."""
        space, by_species = self.space, []
        first_fermion = first_hole = 0
        for count in space.counts:
            n_holes = space.n_orbitals - count
            singles = np.indices((count, n_holes)).reshape(2, -1).T
            by_species.append(singles + np.array([first_fermion, first_hole]))
            first_fermion, first_hole = first_fermion + count, first_hole + n_holes
        doubles = []
        for one, other in itertools.combinations_with_replacement(by_species, 2):
            joined = np.hstack([one.repeat(len(other), axis=0), np.tile(other, (len(one), 1))])
            doubles.append(joined[(joined[:, :2] < joined[:, 2:]).all(axis=1)])
        return np.vstack(by_species), np.vstack(doubles)

    @property
    def n_connected(self) -> int:
        """The number of single and double excitations."""
        return sum(map(len, self._excitations))

    def diagonal(self, x: Array) -> Array:
        """Return <x|H|x>."""
        occupations, eri = self.space.by_species(x).astype(float), self._two_body
        both = occupations.sum(axis=1)
        direct = (both @ np.einsum("ppqq->pq", eri) * both).sum(axis=1)
        exchange = (occupations @ np.einsum("pqqp->pq", eri) * occupations).sum(axis=(1, 2))
        return self._core + both @ np.diag(self._one_body) + (direct - exchange) / 2

    def connections(self, x: Array) -> Connections:
        space, (singles, doubles), eri = self.space, self._excitations, self._two_body
        size, occupations = space.n_orbitals, space.by_species(x).astype(float)
        filled = positions(x, space.n_fermions)
        empty = positions(1 - x, space.size - space.n_fermions)

        i, a = filled[:, singles[:, 0]], empty[:, singles[:, 1]]
        direct = jnp.tensordot(occupations.sum(axis=1), np.einsum("pqkk->kpq", eri), 1)
        exchange = jnp.tensordot(occupations, np.einsum("pkkq->kpq", eri), 1)
        fock = self._one_body + direct[:, None] - exchange
        elements = jnp.take_along_axis(fock.reshape(len(x), -1), i * size + a % size, axis=1)
        once = excited(x, i, a), elements * hop_signs(x, jnp.stack([i, a], axis=2))

        modes = [(filled, empty)[k % 2][:, doubles[:, k]] for k in range(4)]
        i, a, j, b = (mode % size for mode in modes)
        is_alike, table = modes[0] // size == modes[2] // size, jnp.asarray(eri)
        elements = table[i, a, j, b] - is_alike * table[i, b, j, a]
        twice = excited(x, *modes), elements * double_signs(x, *modes)

        others, elements = (
            jnp.concatenate(parts, axis=1)
            for parts in zip((x[:, None], self.diagonal(x)[:, None]), once, twice, strict=True)
        )
        return Connections(x, others, jnp.where(jnp.abs(elements) > _NEGLIGIBLE, elements, 0))

    def local_values(self, psi: Wavefunction, x: Array) -> Array:
        n_entries = devices.planned().table_bytes // 8
        fitting = max(1, n_entries // ((self.n_connected + 1) * self.space.size))
        return map_chunks(lambda rows: self.connections(rows).local_values(psi), x, fitting)
