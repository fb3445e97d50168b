"""Fast updates of an RBM, or of a sum of its symmetric images.

With u = exp(2 theta), 2 cosh(theta) = exp(-theta) (1 + u), so

    psi(x) = const * exp(l . x) * prod_j (1 + u_j),    l = a - sum_j W_j.

A flip multiplies u by a tabled row. That takes no division and no transcendental
function, and unlike tanh(theta), u does not saturate.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from vmc.kernels.cpu import elementary
from vmc.kernels.cuda.sizes import RBMSize
from vmc.kernels.cuda.updates import CudaUpdates
from vmc.kernels.flips import Proposal, image_rows, row_sites, spin_steps, table_rows
from vmc.kernels.padding import pad_to_multiple
from vmc.kernels.updates import FastUpdates, Updates
from vmc.models.common import exp, log_weighted_sum, real_times_complex
from vmc.spaces.groups import Group
from vmc.wavefunction.fast_paths import Images
from vmc.wavefunction.psi import Params

_LOG_FLOAT_MAX = 690.0
# This many factors are multiplied before an exponent is split off: `BLOCK` in rbm.cu.
# The last block, which is also a whole SIMD vector, is filled with u = 0: a factor of 1.
_BLOCK = 8
_MOST_SITES_FOR_PRODUCTS = {"f": 48, "c": 100}


def _sum_of_logs(factors: Array) -> Array:
    return jax.lax.platform_dependent(
        factors, cpu=elementary.sum_of_logs, default=lambda factors: jnp.log(factors).sum(axis=-1)
    )


class _Cache(NamedTuple):
    u: Array
    linear: Array
    log_psi: Array


class RBMUpdates(FastUpdates):
    """Keeps u and l . x for each image of each walker."""

    def __init__(
        self,
        kernel: Array,
        hidden_bias: Array | float,
        visible_bias: Array | float,
        images: Images,
        has_derivatives: bool = True,
    ) -> None:
        self._has_derivatives = has_derivatives
        n_sites, weights = len(kernel), jnp.asarray(images.weights)
        visible_bias = visible_bias + images.slopes
        kernel = kernel.astype(jnp.result_type(kernel, visible_bias, weights))
        self._kernel, self._hidden_bias, self._weights = kernel, hidden_bias, weights
        self._group = images.group or Group.trivial(n_sites)
        self._rows = jnp.asarray(image_rows(self._group))
        self._slopes = visible_bias - kernel.sum(axis=1)
        steps, sites = spin_steps(n_sites), row_sites(n_sites)
        self._linear_steps = steps * self._slopes[sites]
        self._factors = pad_to_multiple(jnp.exp(2 * steps[:, None] * kernel[sites]), _BLOCK)
        largest_theta = jnp.max(jnp.abs(kernel.real).sum(axis=0) + jnp.abs(jnp.real(hidden_bias)))
        self._log_largest_factor = 2 * largest_theta + math.log(2)

    @property
    def usable(self) -> Array:
        """Whether a block of factors, and the linear factor of two flips, fit in a float."""
        return self._block_fits & (2 * jnp.max(jnp.abs(self._linear_steps.real)) < _LOG_FLOAT_MAX)

    @property
    def _block_fits(self) -> Array:
        return _BLOCK * self._log_largest_factor < _LOG_FLOAT_MAX

    def start(self, x: Array) -> _Cache:
        images = self._group.images(x)
        u, linear = self._units(images), real_times_complex(images, self._slopes)
        return _Cache(u, linear, self._log_psi(u, linear))

    def propose(self, cache: _Cache, x: Array, proposal: Proposal) -> tuple[Array, _Cache]:
        """Return the log-ratio of each flip, and the cache after it."""
        assert proposal.sites is not None
        u, linear = cache.u, cache.linear
        for row in table_rows(x, proposal.sites).T:
            rows = self._rows[row]
            u, linear = u * self._factors[rows], linear + self._linear_steps[rows]
        log_psi = self._log_psi(u, linear)
        return log_psi - cache.log_psi, _Cache(u, linear, log_psi)

    def cuda_form(self) -> Updates:
        """Return the kernels of rbm.cu, which keep no cache."""
        (n_sites, n_units), dtype = self._kernel.shape, self._kernel.dtype
        size = RBMSize(dtype.kind == "c", n_sites, n_units, len(self._group))
        biases = jnp.broadcast_to(self._hidden_bias, n_units)
        numbers = self._kernel, biases, self._slopes, self._factors[:, :n_units], self._weights
        tables = tuple(table.astype(size.dtype) for table in numbers)
        return CudaUpdates(size, (*tables, self._rows, self._block_fits[None]), lambda x: ())

    def numba_form(self) -> Updates:
        from vmc.kernels.cpu import ffi, rbm, simd
        from vmc.kernels.cpu.updates import NumbaUpdates

        span = jnp.clip(_LOG_FLOAT_MAX // self._log_largest_factor, 1, 64).astype(jnp.int64)
        factors, shape = simd.to_lanes(self._factors), jax.ShapeDtypeStruct
        tables = factors, jnp.exp(self._linear_steps)[self._rows], self._rows, span[None]
        (n_sites, n_units), width = self._kernel.shape, factors.shape[1]
        all_up = simd.to_lanes(self._units(jnp.ones(n_sites)))

        def start(x: Array) -> tuple[Array, ...]:
            images = self._group.images(x)
            if n_sites <= _MOST_SITES_FOR_PRODUCTS[factors.dtype.kind]:
                flat = images.reshape(-1, n_sites)
                results = shape((len(flat), width), factors.dtype), shape((n_sites + 1,), int)
                u = ffi.call(rbm.rbm_units, (factors, all_up, flat), results=results)[0]
            else:
                u = simd.to_lanes(self._units(images))
            linear = real_times_complex(images, self._slopes)
            exponents = jnp.floor(linear.real / math.log(2))
            mantissas = self._weights * exp(linear - exponents * math.log(2))
            return u.reshape(*linear.shape, width), mantissas, exponents

        def derivatives(x: Array) -> Params:
            inputs = jnp.pad(
                self._group.images(x).astype(float), ((0, 0), (0, 0), (0, 1)), constant_values=1
            )
            n, n_images = inputs.shape[:2]
            sizes = (n, n_images), (n, n_sites + 1, width), (n_images, width)
            out = tuple(shape(size, factors.dtype) for size in sizes)
            shares, sums, _ = ffi.call(
                rbm.rbm_derivatives, (tables, start(x), inputs), results=(out,)
            )[0]
            sums = simd.from_lanes(sums)[..., :n_units]
            visible = (shares[..., None] * inputs[..., :-1]).sum(axis=1)
            return {"Dense": {"kernel": sums[:, :-1], "bias": sums[:, -1]}, "visible_bias": visible}

        # A single image's derivatives are an outer product, which is cheaper left as one.
        explicit = derivatives if self._has_derivatives and len(self._group) > 1 else None
        return NumbaUpdates(tables, start, rbm.KERNELS, self.usable, explicit)

    def _units(self, x: Array) -> Array:
        theta = real_times_complex(x, self._kernel) + self._hidden_bias
        return pad_to_multiple(exp(2 * theta), _BLOCK)

    def _log_psi(self, u: Array, linear: Array) -> Array:
        # Slices multiplied one by one vectorise in XLA, where a product along an axis does not.
        blocks = functools.reduce(jnp.multiply, jnp.split(1 + u, _BLOCK, axis=-1))
        terms = linear + _sum_of_logs(blocks)
        return log_weighted_sum(terms, self._weights)
