"""Neural backflow in which one network sees the whole configuration, and changes every orbital."""

import functools

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.models.backflow import smooth_ramp
from vmc.models.determinants import log_determinant_sum
from vmc.models.slater_jastrow import MeanField
from vmc.spaces.sites import FERMIONS, Levels

_GAIN = 2.0


class DenseBackflow(nn.Module):
    """psi(n) = exp(j(n)) sum_k det[occupied rows of phi_k + delta_k(n)]. A network gives j, delta.

    It shares nothing between sites, so its parameters grow with sites times fermions. In return
    each layer runs once for a configuration, which makes it and SR's Gram matrix cheap.
    """

    start: MeanField
    width: int = 128
    depth: int = 2
    determinants: int = 2
    init_scale: float = 0.01
    levels: Levels = FERMIONS
    """If the fermions lie among other sites, the network sees those too."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for occupations [n, modes]."""
        start, dense = self.start, functools.partial(nn.Dense, param_dtype=float)
        orbitals = self.param("orbitals", start.perturbed, self.determinants, self.init_scale)

        spins = 2 * x - 1
        if self.levels != FERMIONS:
            spins, x = self.levels.unary(x), x[:, self.levels.are_fermions]
        h = smooth_ramp(dense(self.width, name="input")(spins.astype(orbitals.real.dtype)))
        for layer in range(1, self.depth):
            h += smooth_ramp(dense(self.width, name=f"hidden_{layer}")(h))
        # Scaled so that a step moves the orbitals alike at any width.
        h *= _GAIN / self.width**0.5
        small = nn.initializers.normal(self.init_scale)
        n_outputs = start.n_parts * (orbitals.size + 1)
        out = start.joined(dense(n_outputs, use_bias=False, kernel_init=small, name="output")(h))
        moved = orbitals + out[:, 1:].reshape(len(x), *orbitals.shape)

        places = start.sites(x)
        if start.is_full:
            places += np.repeat([0, start.space.n_orbitals], start.space.counts)
        rows = jnp.take_along_axis(moved, places[:, None, :, None], axis=2, mode="clip")
        blocks = (
            [rows] if start.is_full else [rows[..., species, species] for species in start.columns]
        )
        return out[:, 0] + log_determinant_sum(blocks)
