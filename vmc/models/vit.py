"""A vision transformer with factored attention (Viteritti, Rende and Becca, 2023)."""

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.models.common import dense_layers, numbered, sum_log_cosh
from vmc.models.grid import Grid, join_parts


class FactoredAttention(nn.Module):
    """Attention whose weights depend on the displacement between two patches alone."""

    patches: Grid
    heads: int

    @nn.compact
    def __call__(self, h: Array) -> Array:
        """[n, patches, width] -> the same shape."""
        dense, displacements = dense_layers(), self.patches.displacements()
        init = nn.initializers.normal(self.patches.n_cells**-0.5)
        weights = self.param("weights", init, (self.heads, displacements.max() + 1), float)
        values = dense(h.shape[-1])(h).reshape(*h.shape[:2], self.heads, -1)
        mixed = jnp.einsum("hij,njhc->nihc", weights[:, displacements], values)
        return dense(h.shape[-1])(mixed.reshape(h.shape))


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
        dense, norm = dense_layers(), numbered("LayerNorm", nn.LayerNorm, param_dtype=float)
        attention = numbered("FactoredAttention", FactoredAttention)
        patches = self.grid.of_patches(self.patch)
        owners = np.ravel_multi_index(tuple((self.grid.cells // self.patch).T), patches.size)
        cells = x.reshape(len(x), self.grid.n_cells, -1)[:, np.argsort(owners, kind="stable")]
        h = dense(self.width)(cells.reshape(len(x), patches.n_cells, -1))
        if not self.is_invariant:
            h += self.param("positions", nn.initializers.normal(0.1), h.shape[1:], float)
        for _ in range(self.depth):
            h += attention(patches, self.heads)(norm()(h))
            h += dense(self.width)(nn.gelu(dense(4 * self.width)(norm()(h))))
        pooled = norm()(h.sum(axis=1))
        init = nn.initializers.variance_scaling(0.02, "fan_in", "normal")
        theta = dense(self.width * (1 + self.complex_output), kernel_init=init)(pooled)
        return sum_log_cosh(join_parts(theta.reshape(len(x), self.width, -1)))
