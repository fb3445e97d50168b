"""Neural backflow: each fermion's row of the determinant depends on the fermions around it."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.models.common import dense_layers
from vmc.models.determinants import log_determinant_sum
from vmc.models.slater_jastrow import MeanField


@dataclass(frozen=True, eq=False)
class Surroundings:
    """What a fermion sees from each site."""

    sites: np.ndarray
    """[sites, window], with the number of sites for a place beyond the boundary."""
    kinds: np.ndarray
    """[sites]. The network cannot tell sites of one kind apart."""


def smooth_ramp(h: Array) -> Array:
    """A smooth ramp that needs no exponential."""
    return (h + jnp.sqrt(h * h + 1) - 1) / 2


class Backflow(nn.Module):
    """row_i = phi(site_i) + sum_j eta_j(what i sees) phi(j), times exp(a further output).

    All fermions share one network, so on a lattice it is equivariant under translations.
    """

    start: MeanField
    surroundings: Surroundings
    width: int = 32
    depth: int = 2
    determinants: int = 1
    init_scale: float = 0.01

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for occupations [n, modes]."""
        start, window, n_sums = self.start, self.surroundings.sites, self.determinants
        orbitals = self.param("orbitals", start.perturbed, n_sums, self.init_scale)
        dense, sites = dense_layers(), start.sites(x)

        h = smooth_ramp(dense(self.width)(self._seen(x, sites).astype(orbitals.real.dtype)))
        for _ in range(self.depth - 1):
            h += smooth_ramp(dense(self.width)(h))
        small = nn.initializers.normal(self.init_scale / self.width**0.5)
        n_outputs = start.n_parts * (n_sums * window.shape[1] + 1)
        out = start.joined(dense(n_outputs, kernel_init=small)(h))
        eta = out[..., 1:].reshape(*sites.shape, n_sums, 1, -1)

        blocks = []
        for species, columns in enumerate(start.columns):
            table = (
                jnp.split(orbitals, 2, axis=1)[species] if start.is_full else orbitals[..., columns]
            )
            padded = jnp.pad(table, ((0, 0), (0, 1), (0, 0)))
            nearby = padded[:, window].transpose(1, 0, 3, 2)[sites[:, columns]]
            own = padded.swapaxes(0, 1)[sites[:, columns]]
            rows = own + (eta[:, columns] * nearby).sum(axis=-1)
            blocks.append(rows.swapaxes(1, 2))
        if start.is_full:
            blocks = [jnp.concatenate(blocks, axis=2)]
        return out[..., 0].sum(axis=1) + log_determinant_sum(blocks)

    @nn.nowrap
    def _seen(self, x: Array, sites: Array) -> Array:
        """Return the occupations in each fermion's window, its own species first, and its kind."""
        space, window, kinds = self.start.space, self.surroundings.sites, self.surroundings.kinds
        n_species, n_kinds = len(space.counts), kinds.max() + 1
        species = self.start.species
        order = (species[:, None] + np.arange(n_species)) % n_species
        padded = jnp.pad(space.by_species(2 * x - 1), ((0, 0), (0, 0), (0, 1)))
        modes = order[..., None] * padded.shape[2] + jnp.asarray(window)[sites][:, :, None]
        seen = jnp.take_along_axis(
            padded.reshape(len(x), -1), modes.reshape(len(x), -1), axis=1, mode="clip"
        )
        kind = (species * n_kinds + jnp.asarray(kinds)[sites])[..., None]
        # As strong as the whole window, or the network would be slow to tell the kinds apart.
        flags = (kind == np.arange(n_species * n_kinds)) * min(n_kinds, window.shape[1]) ** 0.5
        return jnp.concatenate([seen.reshape(*sites.shape, -1), flags], axis=2)
