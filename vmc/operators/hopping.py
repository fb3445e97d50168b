"""Fermions that hop on a graph, and feel each other's densities."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.operators.connected import Connections
from vmc.spaces.fermions import hop_signs
from vmc.wavefunction.psi import Wavefunction


@dataclass(frozen=True, eq=False)
class Hopping:
    """H = sum t_ij (c_i^+ c_j + h.c.) + sum v_ij n_i n_j, over listed pairs of modes."""

    hops: np.ndarray
    amplitudes: np.ndarray
    pairs: np.ndarray
    interactions: np.ndarray

    def matrix_elements(self, x: Array) -> tuple[Array, Array]:
        """Return <x|H|x>, [n], and <x|H|x'> for each of `hops`, [n, hops]."""
        diagonal = (x[:, self.pairs[:, 0]] * x[:, self.pairs[:, 1]]) @ self.interactions
        is_open = x[:, self.hops[:, 0]] != x[:, self.hops[:, 1]]
        return diagonal, is_open * self.amplitudes * hop_signs(x, self.hops[None])

    def connections(self, x: Array) -> Connections:
        diagonal, elements = self.matrix_elements(x)
        changes = (self.hops[:, :, None] == np.arange(x.shape[1])).any(axis=1)
        others = x[:, None] ^ np.pad(changes, ((1, 0), (0, 0))).astype(x.dtype)
        return Connections(x, others, jnp.column_stack([diagonal, elements]))

    def local_values(self, psi: Wavefunction, x: Array) -> Array:
        diagonal, elements = self.matrix_elements(x)
        if not len(self.hops):
            return diagonal
        ratios = psi.flip_ratios(x, self.hops.astype(np.int32), elements != 0)
        return diagonal + (elements * ratios).sum(axis=1)
