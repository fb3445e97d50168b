"""The restricted Boltzmann machine."""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from vmc.models.common import log_cosh
from vmc.models.rbm_updates import RBMUpdates
from vmc.wavefunction import GramFactor, Params


class RBM(nn.Module):
    """log psi(x) = a . x + sum_j log cosh(x . W_j + b_j), with parameters named as in NetKet."""

    alpha: float = 1
    """Hidden units for each site."""
    param_dtype: Any = jnp.float64
    use_bias: bool = True
    """Without a and b, psi is even under a flip of all spins."""
    init_scale: float = 0.01

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for configurations [..., sites]."""
        n_sites = x.shape[-1]
        init = nn.initializers.normal(self.init_scale)
        hidden = nn.Dense(
            max(1, int(self.alpha * n_sites)),
            use_bias=self.use_bias,
            param_dtype=self.param_dtype,
            kernel_init=init,
            bias_init=init,
            name="Dense",
        )
        log_psi = log_cosh(hidden(x)).sum(axis=-1)
        if self.use_bias:
            log_psi += x @ self.param("visible_bias", init, (n_sites,), self.param_dtype)
        return log_psi

    @nn.nowrap
    def fast_updates(self, params: Params) -> RBMUpdates:
        """Return ratios that cost one pass over the hidden units."""
        dense = params["Dense"]
        return RBMUpdates(dense["kernel"], dense.get("bias", 0.0), params.get("visible_bias", 0.0))

    @nn.nowrap
    def gram_factors(self, params: Params, x: Array) -> list[GramFactor]:
        """Return O = (x, 1) (x) (tanh theta, 1). Its one constant entry is lost in centring."""
        dense = params["Dense"]
        factors = [x.astype(float), jnp.tanh(x @ dense["kernel"] + dense.get("bias", 0.0))]
        if self.use_bias:
            factors = [jnp.pad(factor, ((0, 0), (0, 1)), constant_values=1) for factor in factors]
        return [GramFactor(factors[0], factors[1])]
