"""A solve by blocks of samples, whose cost on a rank stays level as ranks and samples grow.

The natural gradient v minimises |X v - r|^2 + shift |v|^2. It is X^H y, with (X X^H + shift) y = r.
Only the blocks on the diagonal of X X^H are built and factored. They precondition a few passes of
conjugate gradients, each of which reads the rows twice and sums one vector over the ranks.

So few passes leave y far from its end, and X^H y may be worse than no step. The result is therefore
the combination of the passes' vectors that minimises the loss above.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from vmc.preconditioners.cholesky import factored, substituted
from vmc.preconditioners.dealing import Dealing
from vmc.preconditioners.gram import narrow_gram, sample_gram
from vmc.preconditioners.layout import Layout
from vmc.preconditioners.qgt import GeometricTensor
from vmc.preconditioners.solvers import Solution, ratio
from vmc.wavefunction.autodiff.jacobian import Jacobian, LinearizedJacobian
from vmc.wavefunction.autodiff.narrow import NarrowJacobian

N_PASSES = 8
# Of a block's largest entry, and of a pass's own weight in the combination: Cholesky cannot fail.
_LEAST_SHIFT = 1e-10


class _Iteration(NamedTuple):
    """Conjugate gradients with one sum in a pass (Chronopoulos and Gear, 1989)."""

    residual: Array
    image: Array
    """Of the search direction."""
    size: Array
    """The last residual's product with its preconditioned self."""
    step: Array


class BlockTensor(GeometricTensor):
    """S, for a batch that a `Dealing` has dealt. Each block is centred on its own mean."""

    def solution(
        self,
        b: Array,
        rows: Array | None = None,
        anchor: Array | None = None,
        start: Array | None = None,
    ) -> Solution:
        assert self.method.dealing is not None
        assert rows is not None
        blocks, comm = _Blocks(self, self.method.dealing), self._comm
        # With a shift that differs by column, y solves (X shift^-1 X^H + 1) y = r.
        shift, of_columns = (1.0, self._shift) if self._is_scaled else (self._shift, 1.0)
        factors, offset = blocks.factors(shift), jnp.zeros_like(b) if anchor is None else anchor
        of_offset = jnp.zeros(rows.shape, b.dtype) if anchor is None else blocks.times(anchor)
        left = blocks.centred(rows) - of_offset

        def one_pass(last: _Iteration, _: None) -> tuple[_Iteration, tuple[Array, Array]]:
            guess = blocks.solved(factors, last.residual)
            dots = jnp.stack([jnp.vdot(guess, last.residual), jnp.vdot(guess, guess)])
            sums = self._summed(jnp.append(blocks.x.adjoint(guess), dots))
            pushed, (size, square) = sums[:-2], sums[-2:].real
            vector = pushed / of_columns
            curvature = jnp.vdot(pushed, vector).real + shift * square
            growth = ratio(size, last.size)
            step = ratio(size, curvature - growth * ratio(size, last.step))
            moved = blocks.times(vector)
            image = moved + shift * guess + growth * last.image
            return _Iteration(last.residual - step * image, image, size, step), (vector, moved)

        first = _Iteration(left, jnp.zeros_like(left), jnp.zeros(()), jnp.zeros(()))
        vectors, moved = jax.lax.scan(one_pass, first, length=N_PASSES)[1]
        # With the anchor among them, the same sum gives the length of the result.
        vectors = jnp.vstack([offset, vectors])
        moved = jnp.vstack([of_offset.ravel(), moved.reshape(N_PASSES, -1)])
        products, slopes = comm.sum((moved.conj() @ moved.T, moved.conj() @ left.ravel()))
        products += (self._shift * vectors).conj() @ vectors.T
        shares = jnp.append(1, _minimum(products[1:, 1:], slopes[1:]))
        return Solution(shares @ vectors, {}, jnp.vdot(shares, products @ shares).real)

    def _summed(self, vector: Array) -> Array:
        """Sum a direction over the ranks. One from rows of float16 needs no more than float32."""
        if not self.method.is_narrow:
            return self._comm.sum(vector)
        return self._comm.sum(vector.astype(jnp.float32)).astype(vector.dtype)


def _minimum(products: Array, slopes: Array) -> Array:
    """Solve a small positive system, whose later rows may repeat the earlier ones, or be 0."""
    scales = ratio(jnp.ones(()), jnp.sqrt(jnp.diag(products).real))
    matrix = scales[:, None] * products * scales + _LEAST_SHIFT * jnp.eye(len(scales))
    return scales * jax.scipy.linalg.solve(matrix, scales * slopes, assume_a="pos")


class _Blocks:
    """This rank's blocks. Rows are [parts, its samples], block after block."""

    def __init__(self, tensor: GeometricTensor, dealing: Dealing) -> None:
        self._jacobian, self._scale = tensor._jacobian, tensor._column_scale
        # Such a model is shallow, so its values take no more room than its factors.
        is_shallow = self._jacobian.psi.has_gram_factors and not tensor.method.keeps_rows
        self.x = LinearizedJacobian(self._jacobian) if is_shallow else tensor._x
        self._dealing, (self._group, _) = dealing, tensor._comm.groups(dealing.group_size)
        weights, group = self._jacobian.weights, self._group
        size = weights.size // dealing.own_blocks * group.size
        self._layout = Layout(size, group, self._jacobian.psi.ansatz.backend, group.size)
        by_block = weights.reshape(len(weights), dealing.own_blocks, -1)
        self._roots = jnp.sqrt(ratio(by_block, group.sum(by_block.sum(axis=2, keepdims=True))))

    def centred(self, rows: Array) -> Array:
        """Take each block's own mean out of some rows."""
        by_block = rows.reshape(self._roots.shape)
        means = self._group.sum((self._roots * by_block).sum(axis=2, keepdims=True))
        return (by_block - self._roots * means).reshape(rows.shape)

    def times(self, vector: Array) -> Array:
        """Return X v. It takes no message beyond the group."""
        if isinstance(self.x, Jacobian):
            no_means = jnp.zeros((len(self._roots), len(vector)))
            return self.centred(self.x.times(vector, no_means))
        return self.centred(self.x.times(vector))

    def factors(self, shift: Array | float) -> Array:
        """Return the Cholesky factor of each block."""
        layout = self._layout

        def factor(number: Array | int) -> Array:
            gram = self._gram(number)
            least = _LEAST_SHIFT * self._group.max(layout.diagonal(gram).real.max())
            diagonal = jnp.full(layout.tiling.padded, jnp.maximum(shift, least))
            return factored(layout, layout.shifted(gram, diagonal))

        return self._dealing.map(factor)

    def solved(self, factors: Array, rows: Array) -> Array:
        """Apply the inverse of each block."""
        group, layout = self._group, self._layout

        def of_block(number: Array | int) -> Array:
            b = group.concatenate(self._dealing.block(rows, number), axis=1)
            y = substituted(layout, factors[number], layout.padded(b.ravel()))[: layout.size]
            return y.reshape(len(b), group.size, -1)[:, group.index]

        return self.centred(self._dealing.map(of_block).swapaxes(0, 1).reshape(rows.shape))

    def _gram(self, number: Array | int) -> Array:
        dealing, whole, x = self._dealing, self._jacobian, self.x
        if isinstance(x, NarrowJacobian):
            unit = dealing.block(x.units[None], number)[0, 0]
            return narrow_gram(dealing.block(x.matrix, number), unit, self._layout)
        batch = dealing.of_block(whole.batch, number)
        if whole.batch.derivatives is not None:
            batch = batch.replace(derivatives=dealing.block(whole.raw_matrix, number))
        jacobian = Jacobian(whole.psi, batch, self._group)
        weights = self._group.concatenate(jacobian.weights, axis=1)
        return sample_gram(jacobian, self._layout, weights, self._scale)
