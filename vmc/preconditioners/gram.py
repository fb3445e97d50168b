"""The Gram matrix X X^H over the samples of all ranks. No rank ever holds all of X."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.kernels.backends import JaxBackend
from vmc.parallel import devices
from vmc.parallel.communicator import PyTree
from vmc.parallel.shard import Shard
from vmc.wavefunction.autodiff.capture import count_uses, leaves_of
from vmc.wavefunction.autodiff.coordinates import Coordinates
from vmc.wavefunction.autodiff.jacobian import Jacobian
from vmc.wavefunction.fast_paths import GramFactor
from vmc.wavefunction.layers import Layer
from vmc.wavefunction.psi import Wavefunction


def add_gram(
    gram: Array, factor: GramFactor, backend: JaxBackend, rank: int = 0, n_ranks: int = 1
) -> Array:
    """Add one rank's share of a factor's term; the shares of all ranks sum to the whole."""
    a, g = factor.inputs, factor.gradients.astype(gram.dtype)
    a = a.astype(jnp.result_type(a, jnp.float64))
    return backend.add_gram(gram, a, g, factor.coefficient, rank, n_ranks)


def add_outer(gram: Array, matrix: Array, backend: JaxBackend) -> Array:
    """Add matrix matrix^H."""
    return add_gram(gram, GramFactor(jnp.ones((len(matrix), 1)), matrix), backend)


def column_blocks(jacobian: Jacobian, columns: np.ndarray) -> Iterator[Shard]:
    """Deal positions in `columns` out to blocks of one size that each suit the device."""
    n_bytes = len(columns) * jacobian.weights.size * jacobian.coordinates.dtype.itemsize
    n_blocks = min(-(-n_bytes // devices.planned().block_bytes), len(columns))
    blocks = (Shard(len(columns), block, n_blocks) for block in range(n_blocks))
    return (block for block in blocks if block.is_real.any())


def fold_columns(
    jacobian: Jacobian,
    columns: np.ndarray,
    add: Callable[[PyTree, Array, Array], PyTree],
    total: PyTree,
) -> PyTree:
    """Fold `add(total, O[groups, samples, k], their indices [k])` over blocks of columns.

    The last block is padded with zeros. A loop, unlike unrolled code, makes XLA finish
    with one block before it starts the next.
    """
    blocks = list(column_blocks(jacobian, columns))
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
    return jax.lax.fori_loop(
        0,
        len(blocks),
        lambda i, total: add(total, jax.lax.switch(i, evaluators), indices[i]),
        total,
    )


def builds_whole_jacobian(jacobian: Jacobian) -> bool:
    """Return whether `sample_gram` holds all of this rank's rows at once."""
    psi, columns = jacobian.psi, np.arange(jacobian.coordinates.size)
    is_structured = psi.has_gram_factors or factored_layers(psi, jacobian.batch.rows[0])
    return not is_structured and len(list(column_blocks(jacobian, columns))) == 1


def sample_gram(jacobian: Jacobian, column_scale: Array | None = None) -> Array:
    """Return X X^H on every rank, after scaling the columns of X if asked.

    Its rows are ordered by group, then rank, then sample.
    """
    comm, psi = jacobian.comm, jacobian.psi
    weights = comm.concatenate(jacobian.weights, axis=1)
    gram = jnp.zeros((weights.size, weights.size), jacobian.coordinates.dtype)

    def add_block(gram: Array, block: Array, indices: Array) -> Array:
        if column_scale is not None:
            block *= column_scale[indices]
        # From all columns of this rank's samples to this rank's columns of all samples.
        block = jnp.pad(block, ((0, 0), (0, 0), (0, -block.shape[2] % comm.size)))
        dealt = jnp.moveaxis(block.reshape(*block.shape[:2], comm.size, -1), 2, 0)
        received = comm.alltoall(dealt).swapaxes(0, 1)
        return add_outer(gram, received.reshape(weights.size, -1), psi.ansatz.backend)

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
    for factor in factors:
        gram = add_gram(gram, factor, psi.ansatz.backend, comm.rank, comm.size)
    return _centred(comm.sum_hermitian(fold_columns(jacobian, columns, add_block, gram)), weights)


def factored_layers(psi: Wavefunction, x: Array) -> list[Layer]:
    """Return the layers whose share of the Gram matrix is a single `GramFactor`."""
    coordinates = Coordinates(psi.params, psi.ansatz.mode)

    def is_unsplit(layer: Layer) -> bool:
        size = (layer.n_inputs + bool(layer.bias)) * layer.n_outputs
        return len(coordinates.columns(leaves_of([layer], coordinates))) == size

    layers = [layer for layer, n in count_uses(psi, x).items() if n == 1 and is_unsplit(layer)]
    # The factors cost a pass through the model of their own.
    n_covered = len(coordinates.columns(leaves_of(layers, coordinates)))
    return layers if n_covered >= coordinates.size / 10 else []


def _centred(gram: Array, weights: Array) -> Array:
    """Turn O O^H into X X^H, for weights [groups, samples]."""
    blocks = gram.reshape(*weights.shape, *weights.shape)
    # Not a product and a sum: from about 5,000 rows on, XLA fuses those into minutes of work.
    row_means = jnp.einsum("anbm,bm->anb", blocks, weights)
    means = jnp.einsum("an,anb->ab", weights, row_means)
    column_means = row_means.conj().transpose(2, 0, 1) - means[:, :, None]
    roots = jnp.sqrt(weights)
    blocks = (
        (blocks - row_means[..., None] - column_means[:, None]) * roots[..., None, None] * roots
    )
    return blocks.reshape(gram.shape)
