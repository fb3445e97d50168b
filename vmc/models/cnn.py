"""A residual convolutional network on any lattice."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.models.grid import Grid, join_parts


def _with_outside(x: Array, grid: Grid) -> Array:
    return x if all(grid.periodic) else jnp.pad(x, ((0, 0), (0, 1), (0, 0)))


def _windows(grid: Grid, x: Array) -> Array:
    return _with_outside(x, grid)[:, grid.neighbours(1)].reshape(*x.shape[:2], -1)


def _convolve(grid: Grid, x: Array, kernel: Array) -> Array:
    return _windows(grid, x) @ kernel.reshape(-1, kernel.shape[-1])


def _convolve_on_cpu(grid: Grid, x: Array, kernel: Array) -> Array:
    from vmc.kernels import convolution, ffi, simd

    neighbours = np.pad(grid.neighbours(1), ((0, convolution.CELLS_AT_ONCE), (0, 0)))
    padded = jnp.pad(kernel, ((0, 0), (0, 0), (0, -kernel.shape[2] % simd.LANES)))
    out = jax.ShapeDtypeStruct((*x.shape[:2], padded.shape[2]), x.dtype)
    arguments = _with_outside(x, grid), neighbours.astype(np.uint32), padded
    return ffi.call(convolution.convolve, arguments, results=(out,))[0][..., : kernel.shape[2]]


_compiled_convolve = jax.custom_jvp(_convolve_on_cpu, nondiff_argnums=(0,))


@functools.partial(_compiled_convolve.defjvp, symbolic_zeros=True)
def _convolve_jvp(grid: Grid, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x, kernel), zero = primals, jax.custom_derivatives.SymbolicZero
    pairs = [
        pair for pair in ((tangents[0], kernel), (x, tangents[1])) if zero not in map(type, pair)
    ]
    slopes = [_convolve(grid, *pair) for pair in pairs]
    return _convolve(grid, x, kernel), sum(slopes[1:], start=slopes[0])


class LatticeConv(nn.Module):
    """A convolution over each cell and its neighbours, [n, cells, channels]."""

    grid: Grid
    features: int
    compiled: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return [n, cells, features]."""
        shape = (3 ** len(self.grid.size), x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape, float)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), float)
        convolve = _compiled_convolve if self.compiled else _convolve
        return convolve(self.grid, x.astype(kernel.dtype), kernel) + bias

    @nn.nowrap
    def windows(self, x: Array) -> Array:
        """Return what the kernel multiplies: see `vmc.layers`."""
        return _windows(self.grid, x)


class CNN(nn.Module):
    """log psi is a sum over the cells of a residual network's output. Its parameters are real."""

    grid: Grid
    width: int = 8
    depth: int = 2
    """Residual blocks, of two convolutions each."""
    complex_output: bool = True
    is_invariant: bool = True
    """If false, each cell has a bias of its own, so that psi may have any momentum."""
    compiled: bool = False
    """Whether to use the CPU kernel where no derivative is taken."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for configurations [n, sites]."""
        convolution = functools.partial(LatticeConv, self.grid, self.width, self.compiled)
        h = convolution()(x.reshape(len(x), self.grid.n_cells, -1))
        if not self.is_invariant:
            h += self.param("positions", nn.initializers.normal(0.1), h.shape[1:], float)
        for _ in range(self.depth):
            inner = convolution()(nn.gelu(h))
            h += convolution()(nn.gelu(inner)) / self.depth**0.5
        head = nn.Dense(
            1 + self.complex_output,
            use_bias=False,
            kernel_init=nn.initializers.normal(0.02),
            param_dtype=float,
        )
        return join_parts(head(nn.gelu(h).sum(axis=1)))
