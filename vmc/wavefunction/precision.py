"""The precisions in which a model runs. Parameters and sums over samples stay in float64.

| Precision | The model gets                                  | Its products                     |
|-----------|-------------------------------------------------|----------------------------------|
| double    | float64                                         | float64                          |
| mixed     | float32                                         | float32                          |
| half      | its matrices in float16, and the rest in float32 | float16 factors, and wider sums |
"""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from vmc.parallel.communicator import PyTree

Precision = Literal["double", "mixed", "half"]

_MATRICES = ("kernel", "weights")


def in_precision(params: PyTree, precision: Precision) -> PyTree:
    """Return the parameters as a model gets them."""

    def narrowed(path: jax.tree_util.KeyPath, leaf: Array) -> Array:
        if precision == "half" and jax.tree_util.keystr(path[-1:], simple=True) in _MATRICES:
            return to_half(leaf)
        return leaf.astype(jnp.complex64 if jnp.iscomplexobj(leaf) else jnp.float32)

    return params if precision == "double" else jax.tree.map_with_path(narrowed, params)


def to_half(array: Array) -> Array:
    """Round to float16. Without the barrier, XLA may skip a rounding that is widened again."""
    return jax.lax.optimization_barrier(array.astype(jnp.float16))


def factors(x: Array, matrix: Array) -> tuple[Array, Array]:
    """Return the factors of a layer's product, in the precision that the matrix asks for.

    Factors of float16 are summed in float64. The order of a sum, which a library may choose by the
    size of the batch, then cannot change how the next layer rounds. So psi stays a function of the
    configuration alone, and the energy a bound.
    """
    if matrix.dtype == jnp.float16:
        return to_half(x).astype(float), matrix.astype(float)
    return x.astype(matrix.dtype), matrix
