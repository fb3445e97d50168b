"""Convolutions on any lattice, and the residual networks that are made of them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array
from jax.custom_derivatives import SymbolicZero

from vmc.kernels.cuda.convolutions import ConvolutionSize, FusedConvolutions
from vmc.kernels.cuda.tensor_cores import NetworkInputs
from vmc.kernels.updates import FastUpdates, Updates
from vmc.models.fused import can_fuse, fused_updates
from vmc.parallel import devices
from vmc.spaces.grid import Grid
from vmc.wavefunction.fast_paths import Images
from vmc.wavefunction.precision import factors
from vmc.wavefunction.psi import Params


@jax.jit
def activation(x: Array) -> Array:
    """Return a piecewise polynomial with a continuous slope: close to GELU, and far cheaper."""
    t = jnp.clip(0.5 * x, -1, 1)
    return x * (0.5 + t * (0.75 - 0.25 * t * t))


class LatticeConv(nn.Module):
    """A convolution over each cell and its neighbours, [n, cells, channels]."""

    grid: Grid
    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return [n, cells, features]."""
        shape = (3 ** len(self.grid.size), x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape, float)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), float)
        x, kernel = factors(x, kernel)
        if devices.planned().is_gpu:
            return _by_cudnn(self.grid, x, kernel) + bias
        return self.windows(x) @ kernel.reshape(-1, self.features) + bias

    @nn.nowrap
    def windows(self, x: Array) -> Array:
        """Return what the kernel multiplies: see `vmc.wavefunction.layers`."""
        return self.grid.windows(x)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _by_cudnn(grid: Grid, x: Array, kernel: Array) -> Array:
    """On a GPU, copying the windows would take longer than their product."""
    n_axes, axes = len(grid.size), "XYZ"[: len(grid.size)]
    found = jax.lax.conv_general_dilated(
        grid.with_border(x),
        kernel.reshape(*[3] * n_axes, *kernel.shape[1:]),
        window_strides=[1] * n_axes,
        padding="VALID",
        dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
    )
    return found.reshape(*x.shape[:2], -1)


@functools.partial(_by_cudnn.defjvp, symbolic_zeros=True)
def _by_cudnn_jvp(grid: Grid, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """cuDNN has no fast way to each sample's own derivative by the kernel. A product has."""
    (x, kernel), (dx, dkernel), terms = primals, tangents, []
    if not isinstance(dx, SymbolicZero):
        terms.append(_by_cudnn.fun(grid, dx, kernel))
    if not isinstance(dkernel, SymbolicZero):
        terms.append(grid.gathered_windows(x) @ jax.lax.collapse(dkernel, 0, 2))
    return _by_cudnn(grid, x, kernel), sum(terms[1:], terms[0])


@dataclass(frozen=True)
class ResidualUpdates(FastUpdates):
    """The fast updates of a residual network, or of a sum of its images, on a GPU.

    See `vmc.kernels.cuda.convolutions` for the formula.
    """

    model: str
    grid: Grid
    is_complex: bool
    params: Params
    order: Sequence[int]
    """The numbers of the convolutions, in the order of their use."""
    scales: Sequence[float]
    head: Callable[[FusedConvolutions, NetworkInputs], Array]
    """Returns log psi."""
    images: Images
    bytes_of_a_head: int = 0
    """What the head holds for one configuration, outside the kernel."""

    @property
    def layers(self) -> list[tuple[Array, Array]]:
        """The kernel and the bias of each convolution."""
        found = (self.params[f"LatticeConv_{number}"] for number in self.order)
        return [(layer["kernel"], layer["bias"]) for layer in found]

    @property
    def size(self) -> ConvolutionSize:
        """All that the kernels are compiled for."""
        (_, n_inputs, width), depth = self.layers[0][0].shape, len(self.layers) // 2
        return ConvolutionSize(self.model, self.is_complex, self.grid.size, n_inputs, width, depth)

    def network(self) -> FusedConvolutions:
        """Return the tables of the kernels, which also give the last layer's `features`."""
        positions = self.params.get("positions", 0.0)
        return FusedConvolutions(
            self.size, self.grid.neighbours, self.layers, positions, self.scales
        )

    def cuda_form(self) -> Updates | None:
        """Return the whole network in one kernel, if that can run it."""
        if not can_fuse(self.size, self.layers[0][0].dtype):
            return None
        log_network = functools.partial(self.head, self.network())
        return fused_updates(self.size, log_network, self.images, self.bytes_of_a_head)
