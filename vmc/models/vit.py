"""A vision transformer with factored attention (Viteritti, Rende and Becca, 2023)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.kernels.cuda.tensor_cores import NetworkInputs
from vmc.kernels.cuda.transformer import Branch, FusedTransformer, TransformerSize
from vmc.kernels.updates import FastUpdates, Updates
from vmc.models.common import dense_layers, numbered, sum_log_cosh
from vmc.models.fused import can_fuse, fused_updates
from vmc.spaces.grid import Grid, join_parts
from vmc.spaces.groups import Group
from vmc.wavefunction.fast_paths import PSI_ITSELF, FastPaths, Images, Variables
from vmc.wavefunction.precision import factors
from vmc.wavefunction.psi import Params


def _dense_layers() -> Callable[..., nn.Module]:
    """Return a maker of `numbered` dense layers, which take the precision of their matrices."""

    def promoted(x: Array, kernel: Array, bias: Array, **_: object) -> tuple[Array, ...]:
        return *factors(x, kernel), bias

    return functools.partial(dense_layers(), promote_dtype=promoted)


class FactoredAttention(nn.Module):
    """Attention whose weights depend on the displacement between two patches alone."""

    patches: Grid
    heads: int

    @nn.compact
    def __call__(self, h: Array) -> Array:
        """[n, patches, width] -> the same shape."""
        dense, displacements = _dense_layers(), self.patches.displacements()
        init = nn.initializers.normal(self.patches.n_cells**-0.5)
        weights = self.param("weights", init, (self.heads, displacements.max() + 1), float)
        values = dense(h.shape[-1])(h).reshape(*h.shape[:2], self.heads, -1)
        values, weights = factors(values, weights)
        mixed = jnp.einsum("hij,njhc->nihc", weights[:, displacements], values)
        return dense(h.shape[-1])(mixed.reshape(h.shape))


class ViT(nn.Module):
    """Encodes patches, pools them, and ends in a layer of log cosh. Its parameters are real."""

    grid: Grid
    patch: tuple[int, ...]
    """Cells along each axis."""
    width: int = 32
    depth: int = 2
    heads: int = 4
    complex_output: bool = True
    is_invariant: bool = True
    """If false, each patch has a bias of its own, so that psi may have any momentum."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return log psi for configurations [n, sites]."""
        dense, norm = _dense_layers(), numbered("LayerNorm", nn.LayerNorm, param_dtype=float)
        attention, patches = numbered("FactoredAttention", FactoredAttention), self.patches
        cells = x.reshape(len(x), self.grid.n_cells, -1)[:, self.cells_by_patch]
        h = dense(self.width)(cells.reshape(len(x), patches.n_cells, -1))
        if not self.is_invariant:
            h += self.param("positions", nn.initializers.normal(0.1), h.shape[1:], float)
        for _ in range(self.depth):
            h += attention(patches, self.heads)(norm()(h))
            h += dense(self.width)(nn.gelu(dense(4 * self.width)(norm()(h))))
        init = nn.initializers.variance_scaling(0.02, "fan_in", "normal")
        # Its input is not rounded: in half precision, that would go straight into log psi.
        last = dense(self.n_outputs, kernel_init=init, promote_dtype=nn.dtypes.promote_dtype)
        return self.log_psi(last(norm()(h.sum(axis=1))))

    @property
    def patches(self) -> Grid:
        """The grid whose cells are the patches."""
        return self.grid.of_patches(self.patch)

    @property
    def cells_by_patch(self) -> np.ndarray:
        """All cells, with those of each patch side by side."""
        owners = np.ravel_multi_index(tuple((self.grid.cells // self.patch).T), self.patches.size)
        return np.argsort(owners, kind="stable")

    @property
    def n_outputs(self) -> int:
        """The real numbers that the last layer gives."""
        return self.width * (1 + self.complex_output)

    @nn.nowrap
    def log_psi(self, theta: Array) -> Array:
        """Return log psi from the last layer's outputs."""
        return sum_log_cosh(join_parts(theta.reshape(len(theta), self.width, -1)))

    @nn.nowrap
    def fast_paths(self) -> FastPaths:
        return FastPaths(self.updates)

    @nn.nowrap
    def updates(self, variables: Variables, images: Images = PSI_ITSELF) -> "TransformerUpdates":
        """Return ratios by a GPU's kernel."""
        return TransformerUpdates(self, variables["params"], images)


@dataclass(frozen=True)
class TransformerUpdates(FastUpdates):
    """The fast updates of a `ViT`, or of a sum of its images, on a GPU."""

    model: ViT
    params: Params
    images: Images

    def cuda_form(self) -> Updates | None:
        """Return the whole encoder in one kernel, if that can run it."""
        model, params, embedding = self.model, self.params, self.params["Dense_0"]["kernel"]
        sizes = model.patches.size, len(embedding), model.width, model.depth, model.heads
        size = TransformerSize("vit", model.complex_output, *sizes)
        if not can_fuse(size, embedding.dtype):
            return None
        encoder = self._encoder(size)
        norm, last = params[f"LayerNorm_{2 * model.depth}"], params[f"Dense_{2 * model.depth + 1}"]

        def log_network(inputs: NetworkInputs) -> Array:
            images = inputs.images
            by_cell = images.permutations.reshape(len(images), model.grid.n_cells, -1)
            by_patch = by_cell[:, model.cells_by_patch].reshape(len(images), -1)
            pooled = encoder.sums(inputs._replace(images=Group(by_patch, images.spin_signs)))
            normalised = nn.LayerNorm(parent=None).apply({"params": norm}, pooled)
            return model.log_psi(normalised @ last["kernel"] + last["bias"])

        return fused_updates(size, log_network, self.images)

    def _encoder(self, size: TransformerSize) -> FusedTransformer:
        params, displacements = self.params, self.model.patches.displacements()

        def branch(number: int, inner: Params, outer: Params) -> Branch:
            norm = params[f"LayerNorm_{number}"]
            dense = (layer[key] for layer in (inner, outer) for key in ("kernel", "bias"))
            return Branch(norm["scale"], norm["bias"], *dense)

        def layer(k: int) -> tuple[Branch, Array, Branch]:
            attention = params[f"FactoredAttention_{k}"]
            return (
                branch(2 * k, attention["Dense_0"], attention["Dense_1"]),
                attention["weights"][:, displacements],
                # Layers are numbered as they are made, and the outer one is made first.
                branch(2 * k + 1, params[f"Dense_{2 * k + 2}"], params[f"Dense_{2 * k + 1}"]),
            )

        layers = jax.tree.map(lambda *each: jnp.stack(each), *map(layer, range(size.depth)))
        starts = params["Dense_0"]["bias"] + params.get("positions", 0.0)
        return FusedTransformer(size, params["Dense_0"]["kernel"], starts, *layers)
