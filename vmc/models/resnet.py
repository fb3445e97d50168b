"""A residual network whose head sums amplitudes (Chen and Heyl, 2024)."""

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from vmc.kernels.cuda.convolutions import FusedConvolutions
from vmc.kernels.cuda.tensor_cores import NetworkInputs
from vmc.models.common import log_weighted_sum, numbered
from vmc.models.convolutions import LatticeConv, ResidualUpdates, activation
from vmc.spaces.grid import Grid, join_parts
from vmc.wavefunction.fast_paths import PSI_ITSELF, FastPaths, Images, Variables


class ResNet(nn.Module):
    """psi = mean over cells and channels of exp(h), where the `CNN` would add up log psi.

    Terms can cancel, so signs and nodes cost it little. Its parameters are real.
    """

    grid: Grid
    width: int = 16
    depth: int = 4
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
        for block in range(1, self.depth + 1):
            # Each block adds as much variance to h, which this takes out again.
            h += convolution()(activation(convolution()(activation(h / block**0.5))))
        n_parts = 2 if self.complex_output else 1
        exponents = join_parts((h / (self.depth + 1) ** 0.5).reshape(len(x), -1, n_parts))
        n_terms = exponents.shape[1]
        return log_weighted_sum(exponents, jnp.full(n_terms, 1 / n_terms))

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        return FastPaths(self.updates)

    @nn.nowrap
    def updates(self, variables: Variables, images: Images = PSI_ITSELF) -> ResidualUpdates:
        """Return ratios by a GPU's kernel."""
        n_terms = self.grid.n_cells * self.width // (2 if self.complex_output else 1)

        def head(network: FusedConvolutions, inputs: NetworkInputs) -> Array:
            peak, total = network.sums(inputs)
            return peak + jnp.log(total / n_terms)

        scales = [1.0, *(block**-0.5 for block in range(1, self.depth + 2))]
        # Layers are numbered as they are made, and a block makes its outer one first.
        order = [0, *(2 * block + k for block in range(self.depth) for k in (2, 1))]
        network = "resnet", self.grid, self.complex_output, variables["params"], order, scales
        return ResidualUpdates(*network, head, images)
