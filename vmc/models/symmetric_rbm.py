"""An RBM whose weights are shared among the images of a configuration."""

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array
from jax.typing import DTypeLike

from vmc.models.common import real_times_complex, sum_log_cosh
from vmc.models.rbm_updates import RBMUpdates
from vmc.spaces.groups import Group
from vmc.wavefunction.fast_paths import PSI_ITSELF, FastPaths, Images, Variables

# Of the angles of `cancelling_units`. What is left of their product goes as its eighth power.
_SPREAD = 0.25


class SymmetricRBM(nn.Module):
    """log psi(x) = a . x + sum over g and j of log cosh(gx . W_j + b_j), with a(gx) = a(x).

    It is invariant like a projection, but has a |G|-th of the parameters of an RBM of equal cost.
    """

    group: Group
    """Permutations of the spins."""
    n_filters: int
    param_dtype: DTypeLike = jnp.float64
    init_scale: float = 0.01

    @property
    def orbits(self) -> np.ndarray:
        """Each spin's entry of `visible_bias`."""
        return np.unique(self.group.permutations.min(axis=0), return_inverse=True)[1]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for configurations [n, sites]."""
        init, dtype = nn.initializers.normal(self.init_scale), self.param_dtype
        filters = self.param("filters", init, (x.shape[-1], self.n_filters), dtype)
        bias = self.param("bias", init, (self.n_filters,), dtype)
        visible = self.param("visible_bias", nn.initializers.zeros, (self.orbits.max() + 1,), dtype)
        angles = real_times_complex(self.group.images(x), filters) + bias
        return sum_log_cosh(angles.reshape(len(x), -1)) + x @ visible[self.orbits]

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        return FastPaths(self.updates)

    @nn.nowrap
    def updates(self, variables: Variables, images: Images = PSI_ITSELF) -> RBMUpdates:
        """Return the updates of the plain RBM that has a unit for each image and filter."""
        params, inverses = variables["params"], np.argsort(self.group.permutations, axis=1)
        kernel = params["filters"][inverses.T].reshape(inverses.shape[1], -1)
        bias = jnp.tile(params["bias"], len(inverses))
        visible = params["visible_bias"][self.orbits]
        return RBMUpdates(kernel, bias, visible, images, has_derivatives=False)


def cancelling_units(n_inputs: int, n_units: int, rng: np.random.Generator) -> np.ndarray:
    """Return weights [inputs, units] under which the units' product is constant, though none is.

    Units come in fours, at the angles w^k theta for an eighth root of unity w. Their log cosh then
    cancel up to theta^8. With small weights instead, each derivative would vanish with them.
    """
    drawn = rng.normal(size=(n_inputs, n_units // 4, 2)) @ [1, 1j]
    drawn *= _SPREAD / np.linalg.norm(drawn, axis=0)
    fours = (drawn[:, :, None] * np.exp(0.25j * np.pi * np.arange(4))).reshape(n_inputs, -1)
    return np.pad(fours, ((0, 0), (0, n_units % 4)))
