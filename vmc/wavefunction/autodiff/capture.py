"""Each sample's log-derivatives, in factored form for the layers that allow it.

For a linear layer, O = sum over its uses of a (x) g, with a its input and g the
derivative of log psi by its output.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from vmc.parallel.compiling import jit_for_one_call
from vmc.wavefunction.autodiff.coordinates import Coordinates, parts_of
from vmc.wavefunction.layers import Layer, listening
from vmc.wavefunction.psi import Params, Wavefunction


class LayerDerivatives(NamedTuple):
    """The factors of one layer. Functions over a batch add a first axis."""

    inputs: Array
    """a, [uses, n_inputs], with a last column of ones if the layer has a bias."""
    gradients: Array
    """g, [parts, uses, n_outputs]"""


def uses_of_layers(psi: Wavefunction, x: Array) -> dict[Layer, list[jax.ShapeDtypeStruct]]:
    """Return the outputs' shape for each use of each layer, for one configuration."""
    uses = defaultdict(list)

    def note(layer: Layer, inputs: Callable[[], Array], outputs: Array) -> Array:
        if inputs().size * layer.n_outputs == outputs.size * layer.n_inputs:
            uses[layer].append(jax.ShapeDtypeStruct(outputs.shape, outputs.dtype))
        return outputs

    def run(psi: Wavefunction, x: Array) -> Array:
        with listening(note):
            return psi.log_model(x[None])

    jax.eval_shape(run, psi, x)
    return dict(uses)


def count_uses(psi: Wavefunction, x: Array) -> dict[Layer, int]:
    """Return how many times each captured layer's matrix is applied to one configuration."""
    uses = uses_of_layers(psi, x) if psi.ansatz.layers else {}
    return {
        layer: sum(use.size for use in uses[layer]) // layer.n_outputs
        for layer in psi.ansatz.layers
    }


def sample_derivatives(
    psi: Wavefunction,
    x: Array,
    layers: Sequence[Layer],
    leaves: Sequence[int],
    dtype: DTypeLike = jnp.float64,
) -> tuple[list[LayerDerivatives], list[Array]]:
    """Return the factors of `layers`, and O [parts, k] for `leaves`, at one configuration.

    The factors are at least of this `dtype`.
    """
    coordinates = Coordinates(psi.params, psi.ansatz.mode)
    point = coordinates.pieces(psi.params)
    uses = uses_of_layers(psi, x) if layers else {}

    def log_psi(offsets: list[list[Array]], varied: list[Array]) -> tuple[Array, list[Array]]:
        seen: list[list[Array]] = [[] for _ in layers]

        def shift(layer: Layer, inputs: Callable[[], Array], outputs: Array) -> Array:
            if layer not in layers:
                return outputs
            index = layers.index(layer)
            seen[index].append(inputs().reshape(-1, layer.n_inputs))
            return outputs + offsets[index][len(seen[index]) - 1]

        pieces = dict(enumerate(point)) | dict(zip(leaves, varied, strict=True))
        varied_psi = psi.replace(params=coordinates.assemble(list(pieces.values())))
        with listening(shift):
            value = varied_psi.log_model(x[None])
        return parts_of(value, psi.ansatz.mode)[0], [jnp.concatenate(parts) for parts in seen]

    zeros = [[jnp.zeros(use.shape, use.dtype) for use in uses[layer]] for layer in layers]
    value, transpose, inputs = jax.vjp(log_psi, zeros, [point[i] for i in leaves], has_aux=True)
    by_outputs, by_leaves = jax.vmap(transpose)(jnp.eye(len(value), dtype=value.dtype))

    def factors(layer: Layer, a: Array, gs: list[Array]) -> LayerDerivatives:
        g = jnp.concatenate([use.reshape(len(value), -1, layer.n_outputs) for use in gs], axis=1)
        a = jnp.pad(a, ((0, 0), (0, int(layer.bias is not None))), constant_values=1)
        return LayerDerivatives(*(part.astype(jnp.result_type(part, dtype)) for part in (a, g)))

    return list(map(factors, layers, inputs, by_outputs)), by_leaves


def leaves_of(layers: Iterable[Layer], coordinates: Coordinates) -> list[int]:
    """Return the indices of the layers' kernels and biases among the parameters' leaves."""
    paths = (path for layer in layers for path in (layer.kernel, layer.bias) if path)
    return [coordinates.paths.index(path) for path in paths]


def log_derivatives(
    psi: Wavefunction, x: Array, leaves: Sequence[int], dtype: DTypeLike
) -> list[Array]:
    """Return O [parts, k] for each of `leaves` at one configuration.

    A product of factors is much faster than autodiff's own per-sample convolutions.
    """
    coordinates = Coordinates(psi.params, psi.ansatz.mode)
    layers = [lay for lay in psi.ansatz.layers if {*leaves_of([lay], coordinates)} & {*leaves}]
    plain = [leaf for leaf in leaves if leaf not in leaves_of(layers, coordinates)]
    factored, pieces = sample_derivatives(psi, x, layers, plain, dtype)
    found = dict(zip(plain, pieces, strict=True)) | _multiplied_out(layers, factored, coordinates)
    return [found[leaf].astype(dtype) for leaf in leaves]


def _multiplied_out(
    layers: Sequence[Layer], factored: Sequence[LayerDerivatives], coordinates: Coordinates
) -> dict[int, Array]:
    found = {}
    for layer, (a, g) in zip(layers, factored, strict=True):
        blocks = jnp.split(jnp.einsum("ti,pto->pio", a, g), [layer.n_inputs], axis=1)
        for leaf, block in zip(leaves_of([layer], coordinates), blocks, strict=False):
            found[leaf] = coordinates.from_derivative(leaf, block.reshape(len(block), -1))
    return found


def irregular_like(params: Params, seed: int) -> Params:
    """Return small, fixed, irregular values. They compile much faster than random ones."""

    def like(leaf: Array) -> Array:
        index = (jnp.arange(leaf.size) % 1009 + seed + leaf.ndim).reshape(leaf.shape)
        wave = jnp.exp(1j * seed * index**2) * 0.1 / math.sqrt(max(math.prod(leaf.shape[:-1]), 1))
        return wave if jnp.iscomplexobj(leaf) else wave.real

    return jax.tree.map(like, params)


def own_layers(psi: Wavefunction, x: Array) -> tuple[Layer, ...]:
    """Return the linear layers whose weights are parameters, by tracing one configuration."""
    paths = {*Coordinates(psi.params, psi.ansatz.mode).paths}
    return tuple(
        each for each in uses_of_layers(psi, x) if {each.kernel, each.bias or each.kernel} <= paths
    )


def verified_layers(psi: Wavefunction, x: Array) -> tuple[Layer, ...]:
    """Return the layers whose factors reproduce the derivatives at the configurations x.

    Those of a layer do not if its weights are masked, or are also used somewhere else.
    """
    coordinates, layers = Coordinates(psi.params, psi.ansatz.mode), list(own_layers(psi, x[0]))
    leaves = leaves_of(layers, coordinates)

    @jit_for_one_call
    def compare(psi: Wavefunction) -> tuple[list[Array], list[Array]]:
        psi = psi.replace(params=jax.tree.map(jnp.add, psi.params, irregular_like(psi.params, 1)))
        largest = x[jnp.nanargmax(psi.log_model(x).real)]
        factored, plain = sample_derivatives(psi, largest, layers, leaves)
        return list(_multiplied_out(layers, factored, coordinates).values()), plain

    if not layers:
        return ()
    errors = {
        leaf: np.linalg.norm(found - plain) / (np.linalg.norm(plain) + 1e-12)
        for leaf, found, plain in zip(leaves, *jax.device_get(compare(psi)), strict=True)
    }
    return tuple(
        lay for lay in layers if all(errors[i] < 1e-4 for i in leaves_of([lay], coordinates))
    )
