"""Functions that several models share. Complex ones keep to real arrays, which are faster."""

import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from vmc.kernels.cpu import elementary
from vmc.kernels.padding import pad_to_multiple

# A product of this many factors of modulus up to 2 neither overflows nor underflows.
_FACTORS_PER_LOG = 8


def numbered(stem: str, layer: type[nn.Module], **options: object) -> Callable[..., nn.Module]:
    """Return a maker of layers named stem_0, stem_1 and so on. Checkpoints store these names."""
    names = (f"{stem}_{number}" for number in itertools.count())
    return lambda *sizes, **more: layer(*sizes, **options, **more, name=next(names))


def dense_layers() -> Callable[..., nn.Module]:
    """Return a maker of `numbered` dense layers with real parameters."""
    return numbered("Dense", nn.Dense, param_dtype=float)


def real_times_complex(x: Array, kernel: Array, *_: object, **__: object) -> Array:
    """Return x @ kernel for a real x, in half the arithmetic of a complex product."""
    x = x.real.astype(kernel.real.dtype)
    if not jnp.iscomplexobj(kernel):
        return x @ kernel
    return jax.lax.complex(x @ kernel.real, x @ kernel.imag)


def _exp_parts(real: Array, angle: Array) -> tuple[Array, Array]:
    def plainly(real: Array, angle: Array) -> tuple[Array, Array]:
        return jnp.exp(real) * jnp.cos(angle), jnp.exp(real) * jnp.sin(angle)

    return jax.lax.platform_dependent(real, angle, cpu=elementary.exp_parts, default=plainly)


def exp(z: Array) -> Array:
    """Return exp(z)."""
    return jax.lax.complex(*_exp_parts(z.real, z.imag)) if jnp.iscomplexobj(z) else jnp.exp(z)


def _decay(theta: Array) -> tuple[Array, Array, Array]:
    """Return the sign s of Re theta, and the parts of exp(-2 s theta)."""
    sign = jnp.where(theta.real < 0, -1, 1).astype(theta.real.dtype)
    return sign, *_exp_parts(-2 * sign * theta.real, -2 * sign * theta.imag)


def tanh(theta: Array) -> Array:
    """Return tanh(theta)."""
    if not jnp.iscomplexobj(theta):
        return jnp.tanh(theta)
    sign, real, imag = _decay(theta)
    scale = sign / ((1 + real) ** 2 + imag**2)
    return jax.lax.complex(scale * (1 - real**2 - imag**2), -2 * scale * imag)


@jax.custom_jvp
def sum_log_cosh(theta: Array) -> Array:
    """Sum log cosh over the last axis, up to multiples of 2 pi i, without overflow."""
    if jnp.iscomplexobj(theta):
        sign, *parts = _decay(theta)
        decay = jax.lax.complex(*parts)
    else:
        sign, decay = jnp.sign(theta), jnp.exp(-2 * jnp.abs(theta))
    blocks = jnp.split(pad_to_multiple(decay, _FACTORS_PER_LOG), _FACTORS_PER_LOG, axis=-1)
    products = math.prod(0.5 + 0.5 * block for block in blocks)
    n_padded = -theta.shape[-1] % _FACTORS_PER_LOG
    return (sign * theta).sum(axis=-1) + jnp.log(products).sum(axis=-1) + n_padded * math.log(2)


@sum_log_cosh.defjvp
def _sum_log_cosh_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return sum_log_cosh(primals[0]), (tanh(primals[0]) * tangents[0]).sum(axis=-1)


def log_weighted_sum(terms: Array, weights: Array) -> Array:
    """Return log sum_g weights[g] exp(terms[..., g]). Negative weights must be of complex type."""
    if len(weights) == 1:
        return terms[..., 0] + jnp.log(weights[0])
    peak = jax.lax.stop_gradient(terms.real.max(axis=-1, initial=jnp.finfo(terms.dtype).min))
    return peak + jnp.log((weights * jnp.exp(terms - peak[..., None])).sum(axis=-1))
