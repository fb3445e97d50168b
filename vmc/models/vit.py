"""A vision transformer with factored attention (Viteritti, Rende and Becca, 2023)."""

import functools

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.models.common import sum_log_cosh
from vmc.models.grid import Grid, join_parts

_Dense = functools.partial(nn.Dense, param_dtype=float)
_LayerNorm = functools.partial(nn.LayerNorm, param_dtype=float)


class FactoredAttention(nn.Module):
    """Attention whose weights depend on the displacement between two patches alone."""

    patches: Grid
    heads: int

    @nn.compact
    def __call__(self, h: Array) -> Array:
        """[n, patches, width] -> the same shape."""
        displacements = self.patches.displacements()
        init = nn.initializers.normal(self.patches.n_cells**-0.5)
        weights = self.param("weights", init, (self.heads, displacements.max() + 1), float)
        values = _Dense(h.shape[-1])(h).reshape(*h.shape[:2], self.heads, -1)
        mixed = jnp.einsum("hij,njhc->nihc", weights[:, displacements], values)
        return _Dense(h.shape[-1])(mixed.reshape(h.shape))


class ViT(nn.Module):
    """Encodes patches, pools them, and ends in a layer of log cosh. Its parameters are real."""

    grid: Grid
    patch: tuple[int, ...]
    """Cells along each axis."""
    width: int = 32
    depth: int = 2
    heads: int = 4
    complex_output: bool = True
    is_invariant: bool = True
    """If false, each patch has a bias of its own, so that psi may have any momentum."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for configurations [n, sites]."""
        patches = Grid(tuple(np.array(self.grid.size) // self.patch), self.grid.periodic)
        owners = np.ravel_multi_index(tuple((self.grid.cells // self.patch).T), patches.size)
        cells = x.reshape(len(x), self.grid.n_cells, -1)[:, np.argsort(owners, kind="stable")]
        h = _Dense(self.width)(cells.reshape(len(x), patches.n_cells, -1))
        if not self.is_invariant:
            h += self.param("positions", nn.initializers.normal(0.1), h.shape[1:], float)
        for _ in range(self.depth):
            h += FactoredAttention(patches, self.heads)(_LayerNorm()(h))
            h += _Dense(self.width)(nn.gelu(_Dense(4 * self.width)(_LayerNorm()(h))))
        pooled = _LayerNorm()(h.sum(axis=1))
        init = nn.initializers.variance_scaling(0.02, "fan_in", "normal")
        theta = _Dense(self.width * (1 + self.complex_output), kernel_init=init)(pooled)
        return sum_log_cosh(join_parts(theta.reshape(len(x), self.width, -1)))
