"""A purified RBM: a density matrix that is positive for any parameters."""

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from vmc.models.common import real_times_complex, sum_log_cosh
from vmc.models.rbm_updates import RBMUpdates
from vmc.wavefunction.fast_paths import PSI_ITSELF, FastPaths, Images, Variables
from vmc.wavefunction.psi import Params


def _as_rbm(params: Params) -> tuple[Array, Array, Array]:
    """Return the kernel and biases of the same function as an RBM of row and column together."""
    pure, mixing, zeros = params["kernel"], params["mixing"], jnp.zeros_like(params["kernel"])
    kernel = jnp.block([[pure, zeros, mixing], [zeros, pure.conj(), mixing.conj()]])
    hidden = jnp.concatenate([params["bias"], params["bias"].conj(), params["mixing_bias"]])
    visible = jnp.concatenate([params["visible_bias"], params["visible_bias"].conj()])
    return kernel, hidden, visible


class DensityRBM(nn.Module):
    """rho(s, t) = psi(s) psi(t)* prod_k cosh(s . U_k + t . U_k* + d_k), with psi an RBM.

    Each factor is the trace over one ancilla spin of a pure state (Torlai and Melko 2018).
    """

    alpha: float = 1
    """Hidden units of psi for each spin."""
    ancillas: float = 2
    """For each spin."""
    init_scale: float = 0.2

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log rho for rows and columns side by side, [..., 2 * spins]."""
        n_spins, init = x.shape[-1] // 2, nn.initializers.normal(self.init_scale)
        n_units, n_ancillas = (max(1, int(n * n_spins)) for n in (self.alpha, self.ancillas))
        shapes = {
            "kernel": (n_spins, n_units),
            "bias": (n_units,),
            "visible_bias": (n_spins,),
            "mixing": (n_spins, n_ancillas),
        }
        params = {name: self.param(name, init, shape, complex) for name, shape in shapes.items()}
        params["mixing_bias"] = self.param("mixing_bias", init, (n_ancillas,), float)
        kernel, hidden, visible = _as_rbm(params)
        return sum_log_cosh(real_times_complex(x, kernel) + hidden) + real_times_complex(x, visible)

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        return FastPaths(self.updates)

    @nn.nowrap
    def updates(self, variables: Variables, images: Images = PSI_ITSELF) -> RBMUpdates:
        """Return ratios that cost one pass over the hidden units."""
        return RBMUpdates(*_as_rbm(variables["params"]), images, has_derivatives=False)
