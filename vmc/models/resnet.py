"""A residual network, and a head for it that sums amplitudes (Chen and Heyl, 2024)."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from vmc.kernels.cuda.convolutions import FusedConvolutions
from vmc.kernels.cuda.tensor_cores import NetworkInputs
from vmc.models.common import log_weighted_sum, numbered
from vmc.models.convolutions import LatticeConv, ResidualUpdates, activation
from vmc.spaces.grid import Grid, join_parts
from vmc.wavefunction.fast_paths import PSI_ITSELF, FastPaths, Images, Variables


class Trunk(nn.Module):
    """From spins [n, sites] to features [n, cells, channels]. Its parameters are real."""

    grid: Grid
    width: int = 16
    depth: int = 4
    """Residual blocks, of two convolutions each."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return features that move with any translation of x."""
        return self.features(x, is_invariant=True)

    @nn.nowrap
    def features(self, x: Array, is_invariant: bool) -> Array:
        """Make the layers, within a compact method, and return what the last gives."""
        convolution = numbered("LatticeConv", LatticeConv, grid=self.grid, features=self.width)
        h = convolution()(x.reshape(len(x), self.grid.n_cells, -1))
        if not is_invariant:
            h += self.param("positions", nn.initializers.normal(0.1), h.shape[1:], float)
        for block in range(1, self.depth + 1):
            # Each block adds as much variance to h, which this takes out again.
            h += convolution()(activation(convolution()(activation(h / block**0.5))))
        return h / (self.depth + 1) ** 0.5

    @nn.nowrap
    def updates(
        self,
        variables: Variables,
        images: Images,
        head: Callable[[FusedConvolutions, NetworkInputs], Array] = FusedConvolutions.features,
    ) -> ResidualUpdates:
        """Return ratios by a GPU's kernel, for a head that turns its features into log psi."""
        scales = [1.0, *(block**-0.5 for block in range(1, self.depth + 2))]
        # Layers are numbered as they are made, and a block makes its outer one first.
        order = [0, *(2 * block + k for block in range(self.depth) for k in (2, 1))]
        network = "trunk", self.grid, False, variables["params"], order, scales
        return ResidualUpdates(*network, head, images)


class ResNet(Trunk):
    """psi = mean over cells and channels of exp(h), where the `CNN` would add up log psi.

    Terms can cancel, so signs and nodes cost it little.
    """

    complex_output: bool = True
    is_invariant: bool = True
    """If false, each cell has a bias of its own, so that psi may have any momentum."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for configurations [n, sites]."""
        n_parts = 2 if self.complex_output else 1
        exponents = join_parts(self.features(x, self.is_invariant).reshape(len(x), -1, n_parts))
        n_terms = exponents.shape[1]
        return log_weighted_sum(exponents, jnp.full(n_terms, 1 / n_terms))

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        return FastPaths(self.updates)

    @nn.nowrap
    def updates(self, variables: Variables, images: Images = PSI_ITSELF) -> ResidualUpdates:  # type: ignore[override]
        """Return ratios by a GPU's kernel, which sums the amplitudes too."""
        n_terms = self.grid.n_cells * self.width // (2 if self.complex_output else 1)

        def head(network: FusedConvolutions, inputs: NetworkInputs) -> Array:
            peak, total = network.sums(inputs)
            return peak + jnp.log(total / n_terms)

        of_the_trunk = super().updates(variables, images, head)
        return dataclasses.replace(of_the_trunk, model="resnet", is_complex=self.complex_output)
