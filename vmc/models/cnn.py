"""A residual convolutional network on any lattice."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from vmc.models.cnn_updates import CNNUpdates
from vmc.models.common import dense_layers, numbered
from vmc.models.grid import Grid, join_parts
from vmc.spaces.groups import Group
from vmc.wavefunction.fast_paths import PSI_ITSELF, FastPaths, Images, Variables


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
        return self.windows(x.astype(kernel.dtype)) @ kernel.reshape(-1, self.features) + bias

    @nn.nowrap
    def windows(self, x: Array) -> Array:
        """Return what the kernel multiplies: see `vmc.wavefunction.layers`."""
        return self.grid.windows(x)


class CNN(nn.Module):
    """log psi is a sum over the cells of a residual network's output. Its parameters are real."""

    grid: Grid
    width: int = 8
    depth: int = 2
    """Residual blocks, of two convolutions each."""
    complex_output: bool = True
    is_invariant: bool = True
    """If false, each cell has a bias of its own, so that psi may have any momentum."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for configurations [n, sites]."""
        convolution = numbered("LatticeConv", LatticeConv, grid=self.grid, features=self.width)
        h = convolution()(x.reshape(len(x), self.grid.n_cells, -1))
        if not self.is_invariant:
            h += self.param("positions", nn.initializers.normal(0.1), h.shape[1:], float)
        for _ in range(self.depth):
            inner = convolution()(activation(h))
            h += convolution()(activation(inner)) / self.depth**0.5
        head = dense_layers()(
            1 + self.complex_output, use_bias=False, kernel_init=nn.initializers.normal(0.02)
        )
        return join_parts(head(activation(h).sum(axis=1)))

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        return FastPaths(flips=self.updates, flips_of_images=self.updates)

    @nn.nowrap
    def updates(self, variables: Variables, images: Images = PSI_ITSELF) -> CNNUpdates:
        """Return ratios that recompute only the cells near a flip."""
        group, weights, slopes = images.group, jnp.asarray(images.weights), images.slopes
        params, layers = variables["params"], []
        for index in range(2 * self.depth + 1):
            layer = params[f"LatticeConv_{index}"]
            scale = self.depth**-0.5 if index and index % 2 == 0 else 1
            layers.append((scale * layer["kernel"], scale * layer["bias"]))
        zeros = jnp.zeros((self.grid.n_cells, self.width), layers[0][0].dtype)
        head = params["Dense_0"]["kernel"].T
        group = group or Group.trivial(self.grid.n_cells * layers[0][0].shape[1])
        return CNNUpdates(
            self.grid, layers, params.get("positions", zeros), head, group, weights, slopes
        )
