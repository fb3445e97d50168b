"""The sizes and the tables of convolutions.cu, which runs a whole residual network.

h = scales[0] (conv_0(x) + positions)
h += conv_{2b+2}(activation(conv_{2b+1}(activation(scales[b + 1] h))))    for each block b
features = scales[-1] h
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.cuda import tensor_cores
from vmc.kernels.cuda.tensor_cores import BLOCK, NetworkInputs, WarpTiling, padded_to, whole

# The stream and a block's inner layer take a register for each of a warp's tiles and columns.
_MOST_SUMS, _MOST_COLUMNS_OF_A_WARP = 128, 64
# Warps that wait at a barrier need other blocks to fill in, so blocks should be small.
_MOST_WARPS_OF_A_GROUP, _LARGEST_GROUP = 4, 16


class ConvolutionSize(tensor_cores.NetworkSize):
    """A `cnn` sums its features into log psi, a `resnet` their exponentials, a `trunk` nothing."""

    source = "convolutions"

    @property
    def n_slices(self) -> int:
        """The warps that share a row."""
        return math.ceil(max(self.n_channels, self.n_inputs) / _MOST_COLUMNS_OF_A_WARP)

    @property
    def width(self) -> int:
        return whole(max(self.n_channels, self.n_inputs), BLOCK * self.n_slices)

    @property
    def flops(self) -> int:
        return 4 * self.depth * self.n_cells * 3 ** len(self.shape) * self.width**2

    def tiling(self, n_pieces: int) -> WarpTiling:
        """Return the fastest tiling: more tiles share each load of weights; padding is waste."""

        def of(group: int, tiles: int) -> WarpTiling:
            n_rows = whole(group * self.n_cells, BLOCK * tiles)
            n_bytes = tensor_cores.shared_bytes(n_rows + 1, self.width, n_pieces)
            return WarpTiling(group, tiles, n_rows // (BLOCK * tiles) * self.n_slices, n_bytes)

        def cost(each: WarpTiling) -> tuple[bool, float, int]:
            return not each.fits, each.n_warps * (each.tiles + 1) / each.group, each.n_warps

        most_tiles = _MOST_SUMS * self.n_slices // self.width
        tilings = (of(g + 1, t + 1) for g in range(_LARGEST_GROUP) for t in range(most_tiles))
        small = (t for t in tilings if t.group == 1 or t.n_warps <= _MOST_WARPS_OF_A_GROUP)
        return min(small, key=cost)

    @property
    def _constants(self) -> dict[str, int]:
        return {
            "SUMS_AMPLITUDES": int(self.model == "resnet"),
            "IS_COMPLEX": int(self.is_complex),
            "N_TAPS": 3 ** len(self.shape),
            "SLICES": self.n_slices,
        }


class FusedConvolutions:
    """A network's parameters, laid out for the kernels.

    Args:
        neighbours: The cells of each window, [cells, taps], with the number of cells for none.
        layers: The kernel [taps, in, out] and the bias of each convolution.
        positions: What the first adds in each cell.
    """

    def __init__(
        self,
        size: ConvolutionSize,
        neighbours: np.ndarray,
        layers: Sequence[tuple[Array, Array]],
        positions: Array | float,
        scales: Sequence[float],
    ) -> None:
        (first, *kernels), (first_bias, *biases) = zip(*layers, strict=True)
        self.size, self._n_pieces, width = size, tensor_cores.PIECES[first.dtype.name], size.width
        scale = tensor_cores.common_scale([first, *kernels])
        matrices = (
            padded_to(first, whole(size.n_inputs), width),
            padded_to(jnp.stack(kernels), width, width),
        )
        factors = [tensor_cores.right_factors(scale * each, self._n_pieces) for each in matrices]
        starts = jnp.broadcast_to(first_bias + positions, (size.n_cells, size.n_channels))
        later = np.array([*(each for block in scales[1:-1] for each in (block, 1)), scales[-1]])
        self._tables = (
            self._sources(neighbours),
            jnp.concatenate([*map(jnp.ravel, factors)]),
            scale * padded_to(starts, width),
            scale * padded_to(jnp.stack(biases), width),
            jnp.append(scales[0], later / scale).astype(jnp.float32),
        )

    def features(self, inputs: NetworkInputs) -> Array:
        """Return the last layer, [configurations, cells, channels]."""
        result = jax.ShapeDtypeStruct((self.size.n_cells, self.size.width), jnp.float32)
        return self._run("features", inputs, (), result)[..., : self.size.n_channels]

    def sums(self, inputs: NetworkInputs, head: Array | None = None) -> tuple[Array, Array]:
        """Return p and s for each configuration, where exp(p) s is a sum over cells and channels.

        A `cnn` sums activation(features) head, with a column of `head` for each part of s, and has
        p = 0. A `resnet` sums exp(features), where two channels make a complex exponent.
        """
        head = jnp.zeros((1, 1)) if head is None else head
        table, result = padded_to(head.T, 2, self.size.width), jax.ShapeDtypeStruct((3,), float)
        peak, real, imag = self._run("sums", inputs, (table,), result).T
        return peak, jax.lax.complex(real, imag) if self.size.is_complex else real

    def _run(
        self,
        kernel: str,
        inputs: NetworkInputs,
        more: tuple[Array, ...],
        result: jax.ShapeDtypeStruct,
    ) -> Array:
        name, tables = f"convolutions_{kernel}", (*self._tables, *more)
        return tensor_cores.run_network(self.size, self._n_pieces, name, inputs, tables, result)

    def _sources(self, neighbours: np.ndarray) -> Array:
        """Return the row that each tap of each row reads. The one after the last stays empty."""
        n_cells, (group, tiles, *_) = len(neighbours), self.size.tiling(self._n_pieces)
        n_rows = whole(group * n_cells, BLOCK * tiles)
        rows = n_cells * np.arange(group)[:, None, None] + neighbours
        rows = np.where(neighbours < n_cells, rows, n_rows).reshape(group * n_cells, -1)
        rows = np.pad(rows, ((0, n_rows - len(rows)), (0, 0)), constant_values=n_rows)
        return jnp.asarray(rows.T, jnp.int32)
