"""The restricted Boltzmann machine."""

import jax.numpy as jnp
from flax import linen as nn
from jax import Array
from jax.typing import DTypeLike

from vmc.kernels.backends import GramFactor
from vmc.models.common import real_times_complex, sum_log_cosh, tanh
from vmc.models.rbm_updates import RBMUpdates
from vmc.wavefunction.fast_paths import PSI_ITSELF, FastPaths, Images, Variables


class RBM(nn.Module):
    """log psi(x) = a . x + sum_j log cosh(x . W_j + b_j), with parameters named as in NetKet."""

    alpha: float = 1
    """Hidden units for each site."""
    param_dtype: DTypeLike = jnp.float64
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
            dot_general=real_times_complex,
            name="Dense",
        )
        log_psi = sum_log_cosh(hidden(x))
        if self.use_bias:
            log_psi += x @ self.param("visible_bias", init, (n_sites,), self.param_dtype)
        return log_psi

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        return FastPaths(self.updates, gram_factors=self.gram_factors)

    @nn.nowrap
    def updates(self, variables: Variables, images: Images = PSI_ITSELF) -> RBMUpdates:
        """Return ratios that cost one pass over the hidden units."""
        params, dense = variables["params"], variables["params"]["Dense"]
        visible = params.get("visible_bias", 0.0)
        return RBMUpdates(dense["kernel"], dense.get("bias", 0.0), visible, images)

    @nn.nowrap
    def gram_factors(self, variables: Variables, x: Array) -> list[GramFactor]:
        """Return O = (x, 1) (x) (tanh theta, 1). Its one constant entry is lost in centring."""
        params, dense = variables["params"], variables["params"]["Dense"]
        theta = real_times_complex(x, dense["kernel"]) + dense.get("bias", 0.0)

        def padded(factor: Array, has_bias: bool) -> Array:
            return jnp.pad(factor, ((0, 0), (0, int(has_bias))), constant_values=1)

        inputs = padded(x.astype(float), "bias" in dense)
        return [GramFactor(inputs, padded(tanh(theta), "visible_bias" in params))]
