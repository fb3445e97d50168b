"""A residual convolutional network on any lattice."""

from flax import linen as nn
from jax import Array

from vmc.kernels.cuda.convolutions import FusedConvolutions
from vmc.kernels.cuda.tensor_cores import NetworkInputs
from vmc.models.cnn_updates import CNNUpdates
from vmc.models.common import dense_layers, numbered
from vmc.models.convolutions import LatticeConv, activation
from vmc.spaces.grid import Grid, join_parts
from vmc.wavefunction.fast_paths import PSI_ITSELF, FastPaths, Images, Variables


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
        return FastPaths(self.updates)

    @nn.nowrap
    def updates(self, variables: Variables, images: Images = PSI_ITSELF) -> CNNUpdates:
        """Return ratios by a CPU's or a GPU's kernels."""
        params, share = variables["params"], self.depth**-0.5

        def head(network: FusedConvolutions, inputs: NetworkInputs) -> Array:
            return network.sums(inputs, params["Dense_0"]["kernel"])[1]

        # The kernel adds each block whole, so it keeps the stream in units of a block's share.
        scales = [1 / share, *[share] * (self.depth + 1)]
        network = "cnn", self.grid, self.complex_output, params, range(2 * self.depth + 1), scales
        return CNNUpdates(*network, head, images)
