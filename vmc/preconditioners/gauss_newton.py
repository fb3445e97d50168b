"""The natural gradient of <|L_loc|^2> in that cost's own metric.

SR follows exp(-t L^H L), whose slowest rate is the square of the Lindbladian's gap. With
K = (L d rho) / rho - L_loc Re <O> in the place of O, a step inverts L instead, whatever its gap.
"""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from vmc.kernels.chunks import map_chunks, sum_chunks
from vmc.operators.base import DiscreteOperator
from vmc.parallel.communicator import Communicator
from vmc.preconditioners.base import Direction, Preconditioner, Step, bounded_step
from vmc.preconditioners.layout import Layout
from vmc.preconditioners.solvers import Equations, Matrix, Product, cholesky, conjugate_gradients
from vmc.wavefunction.autodiff.coordinates import Coordinates, parts_of
from vmc.wavefunction.autodiff.jacobian import Jacobian
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction

_MOST_COLUMNS_FOR_CHOLESKY = 3000
_TOLERANCE, _MOST_ITERATIONS = 1e-4, 2000
# Directions that psi hardly feels count this much in the length of a step.
_LEAST_CURVATURE = 1e-3


def image_jacobian(
    operator: DiscreteOperator, psi: Wavefunction, batch: Batch, comm: Communicator
) -> Array:
    """Return this rank's rows of sqrt(w) K, with real and imaginary parts as rows of their own."""
    coordinates = Coordinates(psi.params, "complex")
    point, chunk_size = coordinates.ravel(psi.params), psi.ansatz.gradient_chunk_size

    def log_model(point: Array, x: Array) -> Array:
        return psi.replace(params=coordinates.unravel(point)).log_model(x)

    def norms_slope(x: Array, weights: Array) -> Array:
        return jax.grad(lambda point: weights @ log_model(point, x).real)(point)

    slope = comm.sum(sum_chunks(norms_slope, batch.rows, batch.weights.ravel(), chunk_size))

    def row(others: Array, elements: Array, log_psi: Array) -> Array:
        def image(point: Array) -> Array:
            logs = log_model(point, others)
            return parts_of(jnp.sum(elements * jnp.exp(logs - log_psi))[None], "complex")[0]

        value, back = jax.vjp(image, point)
        return jax.vmap(back)(jnp.eye(2))[0] - value[:, None] * slope

    def rows(x: Array) -> Array:
        _, others, elements = operator.connections(x)
        # A matrix element of 0 may lead where the model is not defined.
        others = jnp.where(elements[..., None] != 0, others, x[:, None])
        return jax.vmap(row)(others, elements, psi.log_model(x))

    width = jax.eval_shape(operator.connections, batch.rows[:1]).elements.shape[1]
    found = map_chunks(rows, batch.rows, max(1, chunk_size // width))
    return jax.lax.collapse(jnp.sqrt(batch.weights).reshape(-1, 1, 1) * found, 0, 2)


def memory(n_columns: int, own_samples: int) -> int:
    """Estimate the bytes of a step on each rank."""
    of_matrices = 7 * n_columns * (n_columns <= _MOST_COLUMNS_FOR_CHOLESKY)
    return 8 * n_columns * (6 * own_samples + of_matrices)


@dataclass(frozen=True)
class GaussNewton(Preconditioner):
    """delta = (K^H K + shift)^-1 F / 2, so a learning rate of 1 is the whole step."""

    operator: DiscreteOperator
    decay: float = 0.0
    """Of the moving average of K^H K."""
    max_step: float | None = None
    """A bound on the length of a step, measured by S."""

    def init(self, psi: Wavefunction) -> Array:
        """Return the average of K^H K; or for conjugate gradients, the last direction."""
        size = Coordinates(psi.params, "complex").size
        return jnp.zeros((size, size) if size <= _MOST_COLUMNS_FOR_CHOLESKY else size)

    def update(self, state: Array, step: Step) -> Direction:
        psi, batch, force, controls, comm = step
        coordinates, shift = Coordinates(psi.params, "complex"), controls["diag_shift"]
        k, backend = image_jacobian(self.operator, psi, batch, comm), psi.ansatz.backend
        b = coordinates.ravel(force.gradient) / 2
        if state.ndim == 2:
            layout = Layout(len(b), comm, backend)
            latest = layout.over_all_groups(layout.add_own_outer(layout.zeros(k.dtype), k.T))
            # Few samples leave directions unseen, which the average remembers.
            state = self.decay * state + (1 - self.decay) * layout.whole(latest)
            matrix = Matrix(layout, functools.partial(layout.of_whole, state))
            delta, metrics, _ = cholesky(Equations(b, shift, matrix=matrix))
        else:
            product, limits = Product(comm, lambda v: k @ v @ k), (_TOLERANCE, _MOST_ITERATIONS)
            equations = Equations(b, shift, lambda: product, None, *limits, state)
            delta, metrics, _ = conjugate_gradients(equations)
            state = delta
        if self.max_step is not None:
            jacobian = Jacobian(psi, batch, comm)
            change = jacobian.times(jacobian.coordinates.ravel(coordinates.unravel(delta)))
            square = comm.sum(jnp.sum(jnp.abs(change) ** 2)) + _LEAST_CURVATURE * delta @ delta
            delta *= bounded_step(square, controls, self.max_step)[0]
        return Direction(coordinates.unravel(delta), state, metrics)
