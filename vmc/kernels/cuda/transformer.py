"""The sizes and the tables of transformer.cu, which runs the whole encoder of a transformer."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from vmc.kernels.cuda import tensor_cores
from vmc.kernels.cuda.tensor_cores import BLOCK, NetworkInputs, WarpTiling, padded_to, whole

# For each tile, a lane keeps a register for every second column, and half that again for a piece.
_MOST_REGISTERS = 128
# The warps of a block read the same weights at about the same time, and so share them in the cache.
_FEWEST_WARPS = 4


@dataclass(frozen=True)
class TransformerSize(tensor_cores.NetworkSize):
    """The size of the model `vit`."""

    source = "transformer"

    n_heads: int

    @property
    def width(self) -> int:
        return whole(self.n_channels)

    @property
    def heads(self) -> tuple[int, int]:
        """The number of heads and the columns of each, both with padding."""
        head_width = whole(self.n_channels // self.n_heads, BLOCK // 2)
        return whole(self.n_heads, 2 if head_width % BLOCK else 1), head_width

    @property
    def flops(self) -> int:
        n_rows, n_values = whole(self.n_cells), math.prod(self.heads)
        of_a_row = 2 * self.width * (n_values + whole(4 * self.n_channels)) + n_rows * n_values
        return 2 * self.depth * n_rows * of_a_row

    def tiling(self, n_pieces: int) -> WarpTiling:
        """Return the tiling with the most tiles that the registers hold, in a block that fits."""
        n_tiles = whole(self.n_cells) // BLOCK

        def of(tiles: int, n_warps: int) -> WarpTiling:
            group = whole(math.ceil(n_warps * tiles / n_tiles), tiles // math.gcd(tiles, n_tiles))
            n_rows, n_columns = BLOCK * group * n_tiles, math.prod(self.heads)
            n_bytes = tensor_cores.shared_bytes(n_rows, n_columns, n_pieces)
            return WarpTiling(group, tiles, group * n_tiles // tiles, n_bytes)

        tiles = 2 if self.width * (1 + n_pieces / 2) <= _MOST_REGISTERS else 1
        return max(of(tiles, _FEWEST_WARPS), of(tiles, 1), of(1, 1), key=lambda each: each.fits)

    @property
    def _constants(self) -> dict[str, int]:
        n_heads, head_width = self.heads
        hidden_width = whole(4 * self.n_channels)
        return {"HIDDEN_WIDTH": hidden_width, "N_HEADS": n_heads, "HEAD_WIDTH": head_width}


class Branch(NamedTuple):
    """h += f(norm(h) inner + inner_bias) outer + outer_bias. Each has a first axis over layers."""

    gain: Array
    shift: Array
    inner: Array
    inner_bias: Array
    outer: Array
    outer_bias: Array


class FusedTransformer:
    """An encoder's parameters, laid out for the kernel.

    Args:
        embedding: [inputs, channels]
        starts: What it adds in each patch, or in all.
        weights: Those of the attention, [layers, heads, patches, patches].
    """

    def __init__(
        self,
        size: TransformerSize,
        embedding: Array,
        starts: Array,
        attention: Branch,
        weights: Array,
        perceptron: Branch,
    ) -> None:
        self.size, self._n_pieces = size, tensor_cores.PIECES[embedding.dtype.name]
        matrices = [m for branch in (attention, perceptron) for m in (branch.inner, branch.outer)]
        self._scale = scale = tensor_cores.common_scale([embedding, weights, *matrices])
        n_rows, hidden = whole(size.n_cells), whole(4 * size.n_channels)
        embedding = scale * padded_to(embedding, whole(size.n_inputs), size.width)
        weights = scale * padded_to(weights, size.heads[0], n_rows, n_rows)
        starts = jnp.broadcast_to(starts, (size.n_cells, size.n_channels))
        self._tables = (
            tensor_cores.right_factors(embedding, self._n_pieces),
            scale * padded_to(starts, n_rows, size.width),
            *self._of_branch(attention, size.n_heads, size.heads),
            tensor_cores.left_factors(weights, self._n_pieces),
            *self._of_branch(perceptron, 1, (1, hidden)),
            1 / scale[None],
        )

    def sums(self, inputs: NetworkInputs) -> Array:
        """Return the last layer's sum over the patches, [configurations, channels]."""
        size, n_pieces = self.size, self._n_pieces
        result = jax.ShapeDtypeStruct((whole(size.n_cells) // BLOCK, size.width), jnp.float32)
        arguments = inputs, self._tables, result
        by_tile = tensor_cores.run_network(size, n_pieces, "transformer_sums", *arguments)
        return by_tile[..., : size.n_channels].sum(axis=1, dtype=float)

    def _of_branch(
        self, branch: Branch, n_runs: int, padded_runs: tuple[int, int]
    ) -> tuple[Array, Array]:
        """Return a branch's numbers and factors. Its inner columns come in runs, one a head."""
        width, scale = self.size.width, self._scale

        def spread(array: Array) -> Array:
            runs = padded_to(array.reshape(*array.shape[:-1], n_runs, -1), *padded_runs)
            return scale * jax.lax.collapse(runs, -2)

        def factors(matrices: Array) -> Array:
            return tensor_cores.right_factors(matrices, self._n_pieces)

        inner, outer = (
            padded_to(spread(each), width, math.prod(padded_runs))
            for each in (branch.inner, branch.outer.mT)
        )
        vectors = branch.gain, branch.shift, scale * branch.outer_bias
        numbers = jnp.hstack([*(padded_to(v, width) for v in vectors), spread(branch.inner_bias)])
        return numbers, jnp.stack([factors(inner).swapaxes(1, 2), factors(outer.mT)], axis=1)
