"""The centred, weighted log-derivatives X = sqrt(w) (O - <O>), as a linear map.

| Mode        | log psi                            | Rows of X          |
|-------------|------------------------------------|--------------------|
| real        | real                               | O                  |
| complex     | complex                            | Re O, then Im O    |
| holomorphic | holomorphic in complex parameters  | the complex O      |

Rows are held as [groups, samples of this rank]. A group is one member's real or imaginary
part, and each is centred on its own mean over all ranks.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jax import Array
from jax.typing import DTypeLike

from vmc.kernels.chunks import fill_by_parts, map_chunks, sum_chunks
from vmc.kernels.flips import PAIR
from vmc.kernels.updates import Updates
from vmc.parallel import devices
from vmc.parallel.communicator import Communicator, PyTree
from vmc.wavefunction.autodiff.capture import log_derivatives, sample_derivatives
from vmc.wavefunction.autodiff.coordinates import Coordinates, parts_of
from vmc.wavefunction.autodiff.narrow import NarrowJacobian
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.layers import Layer
from vmc.wavefunction.psi import Wavefunction


def _take(matrix: Array, columns: np.ndarray) -> Array:
    is_run = columns[-1] - columns[0] == len(columns) - 1
    return matrix[..., columns[0] : columns[-1] + 1] if is_run else matrix[..., columns]


def kernels_rows(psi: Wavefunction, derivatives: PyTree) -> Array:
    """Return O [n, coordinates], from the `derivatives` of psi's fast updates."""
    found = flatten_dict(derivatives)
    pieces = [
        next(o for key, o in found.items() if path[-len(key) :] == key)
        for path in Coordinates(psi.params, psi.ansatz.mode).paths
    ]
    joined = jnp.concatenate([piece.reshape(len(piece), -1) for piece in pieces], axis=1)
    # A sector's signs make the kernel's type complex, even for a real model.
    return joined.real if psi.ansatz.mode == "real" else joined


class Jacobian:
    """Applies X by differentiating the model each time, so it stores nothing."""

    def __init__(self, psi: Wavefunction, batch: Batch, comm: Communicator) -> None:
        self.psi, self.batch, self.comm = psi, batch, comm
        self.coordinates = Coordinates(psi.params, psi.ansatz.mode)
        self.n_parts = 2 if psi.ansatz.mode == "complex" else 1
        self.weights = jnp.tile(batch.weights.reshape(len(batch.weights), -1), (self.n_parts, 1))
        self._point = self.coordinates.pieces(psi.params)

    def rows(self, values: Array) -> Array:
        """Turn one number for each sample of the batch into rows, scaled by sqrt(w)."""
        return jnp.sqrt(self.weights) * self._grouped(self._parts(values.ravel()))

    def times(self, vector: Array, means: Array | None = None) -> Array:
        """Return this rank's rows of X v. With the `means` of O, that takes no collective."""
        mean = None if means is None else means @ vector

        def push(x: Array) -> Array:
            tangents = self.coordinates.split(vector)
            return jax.jvp(lambda point: self._model(point, x), [self._point], [tangents])[1]

        if self.batch.derivatives is not None:
            return self.centred(self.raw_matrix @ vector, mean)
        product = self._by_fastest(push, lambda o: o @ vector, self._map)
        return self.centred(self._grouped(product), mean)

    def adjoint(self, rows: Array) -> Array:
        """Return this rank's part of X^H y, for rows y that X or `rows` of centred values gave.

        Such rows are orthogonal to sqrt(w), so O needs no centring here.
        """

        def pull(x: Array, y: Array) -> Array:
            _, transpose = jax.vjp(lambda point: self._model(point, x), self._point)
            return jnp.concatenate(transpose(y)[0])

        def add_up(function: Callable[..., Array]) -> Array:
            return sum_chunks(function, self.batch.rows, cotangents, self._chunk_size)

        if isinstance(self.batch.derivatives, NarrowJacobian):
            return self.batch.derivatives.adjoint(rows)
        weighted = (jnp.sqrt(self.weights) * rows).conj()
        if self.batch.derivatives is not None:
            return jnp.tensordot(weighted, self.raw_matrix).conj()
        cotangents = weighted.reshape(self.n_parts, -1).T
        local = self._by_fastest(pull, lambda o, y: jnp.einsum("np,npk->k", y, o), add_up)
        return local.conj()

    def means(self) -> Array:
        """Return <O> over all ranks, [groups, coordinates]."""
        roots = jnp.eye(len(self.weights))[:, :, None] * jnp.sqrt(self.weights)
        return self.comm.sum(jax.lax.map(self.adjoint, roots.astype(self.coordinates.dtype))).conj()

    @functools.cached_property
    def raw_matrix(self) -> Array:
        """All of `raw_columns`."""
        if self.batch.derivatives is not None:
            return self.batch.derivatives
        return self.raw_columns(np.arange(self.coordinates.size))

    def narrow(self) -> NarrowJacobian:
        """Return a real X in float16, from one pass through the model."""
        # These products keep as many digits as float16 has.
        with jax.default_matmul_precision("tensorfloat32"):
            raw = self.raw_columns(np.arange(self.coordinates.size), jnp.float32)
        return NarrowJacobian.of(raw, self.weights, self.comm)

    def raw_columns(self, columns: np.ndarray, dtype: DTypeLike | None = None) -> Array:
        """Return O, neither centred nor weighted, for some coordinates: [groups, samples, k]."""
        if self.batch.derivatives is not None:
            return _take(self.batch.derivatives, columns)
        dtype = np.dtype(dtype or self.coordinates.dtype)
        leaves = np.unique(np.searchsorted(self.coordinates.offsets, columns, "right") - 1).tolist()
        covered = self.coordinates.columns(leaves)

        def gradient(x: Array) -> Array:
            joined = jnp.concatenate(log_derivatives(self.psi, x, leaves, dtype), axis=1)
            return _take(joined, np.searchsorted(covered, columns))

        fitting = max(devices.planned().table_bytes // (16 * len(covered)), 8)

        def in_chunks(function: Callable[[Array], Array]) -> Array:
            found = fill_by_parts(function, self.batch.rows, min(fitting, self._chunk_size))
            return found.reshape(*self.weights.shape, -1)

        def of_kernel(o: Array) -> Array:
            return _take(o, columns).astype(dtype)

        return self._by_fastest(jax.vmap(gradient), of_kernel, in_chunks)

    def layer_factors(self, layers: Sequence[Layer]) -> list[tuple[Array, Array]]:
        """Return a and g, [groups, samples, width] each, for layers that are used once."""

        def factors(x: Array) -> list[tuple[Array, Array]]:
            found, _ = sample_derivatives(self.psi, x, layers, [])
            return [(a.repeat(self.n_parts, axis=0), g[:, 0]) for a, g in found]

        return jax.tree.map(self._grouped, self._map(jax.vmap(factors)))

    def centred(self, raw: Array, mean: Array | None = None) -> Array:
        """Centre and weight [groups, samples, ...]."""
        if mean is None:
            mean = self.comm.sum(jnp.einsum("gn,gn...->g...", self.weights, raw))
        root_weights = jnp.sqrt(self.weights).reshape(raw.shape[:2] + (1,) * (raw.ndim - 2))
        return root_weights * (raw - mean[:, None])

    @property
    def _chunk_size(self) -> int:
        return self.psi.ansatz.gradient_chunk_size

    def _map(self, function: Callable[[Array], PyTree]) -> PyTree:
        return map_chunks(function, self.batch.rows, self._chunk_size)

    def _by_fastest(
        self,
        by_autodiff: Callable[..., Array],
        from_derivatives: Callable[..., Array],
        loop: Callable[[Callable[..., Array]], Array],
    ) -> Array:
        """Loop over `by_autodiff(x, ...)`, or `from_derivatives(O, ...)` if a kernel gives O."""
        if not self.psi.has_derivative_kernel:
            return loop(by_autodiff)

        def use(updates: Updates) -> Array:
            derivatives = updates.derivatives
            if derivatives is None:
                return loop(by_autodiff)

            def explicit(x: Array, *rest: Array) -> Array:
                found = derivatives(self.psi.levels.unary(x))
                return from_derivatives(kernels_rows(self.psi, found)[:, None], *rest)

            return loop(explicit)

        return self.psi.with_updates(use, PAIR)

    def _model(self, point: Sequence[Array], x: Array) -> Array:
        return self._parts(self.psi.replace(params=self.coordinates.assemble(point)).log_model(x))

    def _parts(self, values: Array) -> Array:
        return parts_of(values, self.psi.ansatz.mode)

    def _grouped(self, by_sample: Array) -> Array:
        """[members * samples, parts, ...] -> [groups, samples, ...]"""
        return by_sample.swapaxes(0, 1).reshape(self.weights.shape + by_sample.shape[2:])


class LinearizedJacobian:
    """Applies sqrt(w) O, without centring, from the values of one pass through the model."""

    def __init__(self, jacobian: Jacobian) -> None:
        self._jacobian, self._roots = jacobian, jnp.sqrt(jacobian.weights)
        model = functools.partial(jacobian._model, x=jacobian.batch.rows)
        _, self._push = jax.linearize(model, jacobian._point)

    def times(self, vector: Array) -> Array:
        """Return this rank's rows of the product."""
        tangents = self._jacobian.coordinates.split(vector)
        return self._roots * self._jacobian._grouped(self._push(tangents))

    def adjoint(self, rows: Array) -> Array:
        """Return this rank's part of the product with the adjoint."""
        cotangents = (self._roots * rows).conj().reshape(self._jacobian.n_parts, -1).T
        (pieces,) = jax.linear_transpose(self._push, self._jacobian._point)(cotangents)
        return jnp.concatenate(pieces).conj()


class StoredJacobian:
    """Holds this rank's rows of X, as a `matrix` [groups, samples, coordinates]."""

    def __init__(self, jacobian: Jacobian) -> None:
        self.matrix = jacobian.centred(jacobian.raw_matrix)

    def times(self, vector: Array) -> Array:
        """Return this rank's rows of X v."""
        return self.matrix @ vector

    def adjoint(self, rows: Array) -> Array:
        """Return this rank's part of X^H y."""
        return jnp.einsum("gn,gnp->p", rows.conj(), self.matrix).conj()
