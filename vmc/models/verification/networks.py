"""Compares the kernel of a whole network with the network itself, in float64."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from vmc.kernels.cuda.tensor_cores import NetworkSize
from vmc.kernels.cuda.transformer import TransformerSize
from vmc.kernels.flips import flipped
from vmc.models.cnn import CNN
from vmc.models.fused import FusedUpdates
from vmc.models.resnet import ResNet, Trunk
from vmc.models.vit import ViT
from vmc.parallel.communicator import PyTree
from vmc.spaces.grid import Grid
from vmc.spaces.groups import Group
from vmc.wavefunction.fast_paths import Images
from vmc.wavefunction.precision import Precision, in_precision
from vmc.wavefunction.psi import Params

TOLERANCES: dict[Precision, float] = {"mixed": 2e-4, "half": 3e-2}
"""Shares of the spread of log psi. A slip in a formula or an index gives about 1."""

_N_WALKERS, _N_IMAGES, _N_FLIPS = 13, 3, 3


def network_of(size: NetworkSize) -> CNN | Trunk | ViT:
    """Return a network that has this size, with an open axis and a bias of its own in each cell."""
    grid = Grid(size.shape, (False, *[True] * (len(size.shape) - 1)))
    if isinstance(size, TransformerSize):
        sizes = (1,) * len(size.shape), size.n_channels, size.depth, size.n_heads
        return ViT(grid, *sizes, size.is_complex, is_invariant=False)
    if size.model == "trunk":
        return Trunk(grid, size.n_channels, size.depth)
    kind = CNN if size.model == "cnn" else ResNet
    return kind(grid, size.n_channels, size.depth, size.is_complex, is_invariant=False)


def random_parameters(model: nn.Module, x: np.ndarray, rng: np.random.Generator) -> Params:
    """Return parameters with which every layer matters, and no bias is 0."""

    def drawn(path: jax.tree_util.KeyPath, leaf: Array) -> np.ndarray:
        name = jax.tree_util.keystr(path[-1:], simple=True)
        spread = (leaf.size / leaf.shape[-1]) ** -0.5 if name == "kernel" else 0.2
        return rng.normal(name == "scale", 0.7 * spread, leaf.shape)

    return jax.tree.map_with_path(drawn, jax.eval_shape(model.init, jax.random.key(0), x)["params"])


def largest_errors(size: NetworkSize) -> dict[Precision, float]:
    """Return the root mean square error of log psi in each precision, as a share of its spread."""
    rng, model, n_spins = np.random.default_rng(0), network_of(size), size.n_cells * size.n_inputs
    x = rng.choice(np.array([-1, 1], np.int8), (_N_WALKERS, n_spins))
    flips = rng.integers(-1, n_spins, (_N_WALKERS, _N_FLIPS))
    params = random_parameters(model, x, rng)
    # The kernel does not need the images to form a group.
    orders = np.array([rng.permutation(n_spins) for _ in range(_N_IMAGES)])
    group = Group(orders, np.resize(np.array([1, -1], np.int8), _N_IMAGES))

    def by_kernel(params: Params, precision: Precision) -> Array:
        variables = {"params": in_precision(params, precision)}
        updates = model.updates(variables, Images(group, np.ones(_N_IMAGES), 0.0)).cuda_form()
        assert isinstance(updates, FusedUpdates)
        assert updates.size == size
        return updates.form.log_images(jnp.asarray(x), jnp.asarray(flips)).ravel()

    @jax.jit
    def both(params: Params) -> PyTree:
        images = group.images(flipped(jnp.asarray(x), jnp.asarray(flips))).reshape(-1, n_spins)
        found = {precision: by_kernel(params, precision) for precision in TOLERANCES}
        return model.apply({"params": params}, images), found

    expected, found = jax.device_get(both(params))
    expected = expected.ravel()
    # A phase counts only up to whole turns.
    spread = np.std(np.log(np.exp(expected - expected.real.mean())))
    differences = {name: np.expm1(logs - expected) for name, logs in found.items()}
    return {name: np.sqrt(np.mean(np.abs(d) ** 2)) / spread for name, d in differences.items()}
