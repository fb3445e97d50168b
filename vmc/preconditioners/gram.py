"""The Gram matrix X X^H over the samples of all ranks. No rank ever holds all of X, or of that."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.backends import GramFactor
from vmc.parallel import devices
from vmc.parallel.communicator import Communicator, PyTree
from vmc.parallel.shard import Shard
from vmc.preconditioners.layout import Layout
from vmc.wavefunction.autodiff.capture import count_uses, leaves_of
from vmc.wavefunction.autodiff.coordinates import Coordinates
from vmc.wavefunction.autodiff.jacobian import Jacobian
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.layers import Layer
from vmc.wavefunction.psi import Wavefunction


def _n_blocks(psi: Wavefunction, batch: Batch, n_columns: int) -> int:
    # A sample has one real row, two of them, or a complex one.
    n_bytes = n_columns * batch.weights.size * (8 if psi.ansatz.mode == "real" else 16)
    return min(-(-n_bytes // devices.planned().block_bytes), n_columns)


def column_blocks(jacobian: Jacobian, columns: np.ndarray) -> list[Shard]:
    """Deal positions in `columns` out to blocks of one size that each suit the device."""
    n_blocks = _n_blocks(jacobian.psi, jacobian.batch, len(columns))
    blocks = (Shard(len(columns), block, n_blocks) for block in range(n_blocks))
    return [block for block in blocks if block.is_real.any()]


def fold_columns(
    jacobian: Jacobian,
    columns: np.ndarray,
    add: Callable[[PyTree, Array, Array], PyTree],
    total: PyTree,
) -> PyTree:
    """Fold `add(total, O[parts, samples, k], their indices [k])` over blocks of columns.

    The last block is padded with zeros. A loop, unlike unrolled code, makes XLA finish
    with one block before it starts the next.
    """
    blocks = column_blocks(jacobian, columns)
    if not blocks:
        return total
    if len(blocks) == 1 and len(columns) == jacobian.coordinates.size:
        return add(total, jacobian.raw_matrix, jnp.asarray(columns))

    def evaluator(block: Shard) -> Callable[[], Array]:
        indices = columns[block.indices[block.is_real]]
        padding = (0, 0), (0, 0), (0, block.size - len(indices))
        return lambda: jnp.pad(jacobian.raw_columns(indices), padding)

    evaluators = [evaluator(block) for block in blocks]
    indices = jnp.asarray(np.stack([columns[block.indices] for block in blocks]))

    def add_block(number: Array, total: PyTree) -> PyTree:
        return add(total, jax.lax.switch(number, evaluators), indices[number])

    return jax.lax.fori_loop(0, len(blocks), add_block, total)


def builds_whole_jacobian(psi: Wavefunction, batch: Batch) -> bool:
    """Return whether `sample_gram` holds all of this rank's rows at once. Shapes are enough."""
    x = jnp.zeros(batch.walkers.shape[3:], batch.walkers.dtype)
    is_structured = psi.has_gram_factors or factored_layers(psi, x)
    n_columns = Coordinates(psi.params, psi.ansatz.mode).size
    return not is_structured and _n_blocks(psi, batch, n_columns) == 1


def sample_gram(
    jacobian: Jacobian, layout: Layout, weights: Array, column_scale: Array | None = None
) -> Array:
    """Return this rank's rows of X X^H, after scaling the columns of X if asked.

    Its rows are ordered as are the `weights` [parts, samples], whose samples go rank by rank.
    A part is one member's real or imaginary rows.
    """
    comm, psi, roots = jacobian.comm, jacobian.psi, jnp.sqrt(weights).reshape(-1, 1)

    def add_block(gram: Array, block: Array, indices: Array) -> Array:
        if column_scale is not None:
            block *= column_scale[indices]
        return layout.add_own_outer(gram, roots * _own_columns(block, comm))

    factors, columns = [], np.arange(jacobian.coordinates.size)
    if column_scale is None and psi.has_gram_factors:
        # The walkers are far smaller than their factors, so send those.
        walkers = comm.concatenate(jacobian.batch.walkers, axis=1)
        factors, columns = psi.gram_factors(walkers.reshape(weights.size, -1)), columns[:0]
    elif column_scale is None and (layers := factored_layers(psi, jacobian.batch.rows[0])):
        pairs = comm.concatenate(jacobian.layer_factors(layers), axis=1)
        factors = [
            GramFactor(jax.lax.collapse(a, 0, 2), jax.lax.collapse(g, 0, 2)) for a, g in pairs
        ]
        covered = jacobian.coordinates.columns(leaves_of(layers, jacobian.coordinates))
        columns = np.setdiff1d(columns, covered)
    gram = layout.zeros(jacobian.coordinates.dtype)
    if len(columns):
        gram = layout.over_all_groups(fold_columns(jacobian, columns, add_block, gram))
    for factor in factors:
        gram = layout.add(gram, factor._replace(inputs=roots * factor.inputs))
    return _centred(gram, layout, weights)


def narrow_gram(matrix: Array, unit: Array, layout: Layout) -> Array:
    """Return this rank's rows of X X^H for an X in float16, which is centred and scaled already."""
    # MPI has no type for float16.
    bits = _own_columns(jax.lax.bitcast_convert_type(matrix, jnp.uint16), layout.comm)
    columns = jax.lax.bitcast_convert_type(bits, jnp.float16)
    gram = layout.add_own_outer(layout.zeros(np.dtype(float)), columns)
    return unit**2 * layout.over_all_groups(gram)


def _own_columns(block: Array, comm: Communicator) -> Array:
    """From all columns of this rank's samples to this rank's columns of all, [rows, k]."""
    block = jnp.pad(block, ((0, 0), (0, 0), (0, -block.shape[2] % comm.size)))
    dealt = jnp.moveaxis(block.reshape(*block.shape[:2], comm.size, -1), 2, 0)
    return jax.lax.collapse(comm.alltoall(dealt).swapaxes(0, 1), 0, 3)


def factored_layers(psi: Wavefunction, x: Array) -> list[Layer]:
    """Return the layers whose share of the Gram matrix is a single `GramFactor`."""
    coordinates = Coordinates(psi.params, psi.ansatz.mode)

    def is_unsplit(layer: Layer) -> bool:
        size = (layer.n_inputs + bool(layer.bias)) * layer.n_outputs
        return len(coordinates.columns(leaves_of([layer], coordinates))) == size

    layers = [layer for layer, n in count_uses(psi, x).items() if n == 1 and is_unsplit(layer)]
    # With factors, X is not stored, so each of its products passes through the model again.
    n_covered = len(coordinates.columns(leaves_of(layers, coordinates)))
    return layers if n_covered >= coordinates.size / 2 else []


def _centred(gram: Array, layout: Layout, weights: Array) -> Array:
    """Turn G = sqrt(w) O O^H sqrt(w) into X X^H = (1 - Q Q^T) G (1 - Q Q^T).

    Q has a column for each part, with the roots of its weights, and of length 1. The product is
    G - Q Z^H - Z Q^H, with Z = G Q - Q (Q^T G Q) / 2.
    """
    totals = weights.sum(axis=1, keepdims=True)
    weights = weights / jnp.where(totals > 0, totals, 1)
    q = (jnp.sqrt(weights)[:, :, None] * jnp.eye(len(weights))[:, None]).reshape(weights.size, -1)
    image = layout.group.sum(layout.part_of_product(gram, q.astype(gram.dtype)))
    z = image - q @ (q.T @ image) / 2
    return layout.add_product(gram, -jnp.hstack([q, z]), jnp.hstack([z, q]))
