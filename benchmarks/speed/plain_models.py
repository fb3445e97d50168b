"""The engine's models as a NetKet user would write them."""

from typing import Any

import jax
import netket as nk
import numpy as np
from flax import linen as nn


class ProjectedRBM(nn.Module):
    """The sum of a complex RBM over a group's images."""

    group: Any

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """Return log psi."""
        rbm = nk.models.RBM(alpha=1, param_dtype=complex)
        return jax.nn.logsumexp(rbm(x[..., np.asarray(self.group)]), axis=-1)


class SlaterJastrow(nn.Module):
    """A determinant for each spin, times a Jastrow factor."""

    hilbert: Any

    @nn.compact
    def __call__(self, n: jax.Array) -> jax.Array:
        """Return log psi."""
        slater = nk.models.Slater2nd(self.hilbert, restricted=False)
        return slater(n) + nk.models.Jastrow(param_dtype=float)(2 * n - 1)
