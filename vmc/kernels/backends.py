"""The back ends of the hot loops. Each gives the numbers of the JAX form, which is the reference.

Their kernels are imported on first use, since Numba takes a second to load.
"""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from vmc.errors import InputError, suggest
from vmc.kernels.padding import pad_to
from vmc.kernels.products import lower_row_products, row_products
from vmc.kernels.updates import FastUpdates, Updates

Kernels = Literal["cuda", "numba", "jax", "general"]

_TILE = 256


class GramFactor(NamedTuple):
    """Log-derivatives of the form O = a (x) g, which add (a a^H) o (g g^H) to the Gram matrix."""

    inputs: Array
    """a, [n, A]"""
    gradients: Array
    """g, [n, G]"""
    coefficient: float = 1.0


class Panel(NamedTuple):
    """The columns that a step of Cholesky takes, among one rank's rows."""

    top: Array
    left: Array
    height: int
    """This rank's rows of its diagonal block."""
    width: int
    first: int
    """A row that is known, when the step is compiled, not to lie below the top."""

    def replaced(self, rows: Array, start: Array, change: Callable[[Array], Array]) -> Array:
        """Return the rows with the panel changed from row `start` on."""
        corner, shape = (self.first, self.left), (len(rows) - self.first, self.width)
        old = jax.lax.dynamic_slice(rows, corner, shape)
        is_below = jnp.arange(self.first, len(rows))[:, None] >= start
        return jax.lax.dynamic_update_slice(rows, jnp.where(is_below, change(old), old), corner)


class JaxBackend:
    """Plain JAX, for any device. The other back ends replace what they can do faster."""

    copies_of_a_matrix = 5.0
    """How often a rank holds its rows of a matrix, at the peak of a solve."""

    def is_available(self) -> bool:
        """Return whether the back end runs on the device that is planned for."""
        return True

    def compiled_updates(self, fast: FastUpdates) -> Updates | None:
        """Return a model's kernels for this back end, if it has any."""
        return None

    def add_gram(self, gram: Array, indices: Array, rows: GramFactor, columns: GramFactor) -> Array:
        """Add c (a a'^H) o (g g'^H) to some rows of a lower triangle, from their top left on.

        Args:
            indices: The place of each row in the whole matrix, rising. Columns beyond it stay.
            rows, columns: a and g for each row of `gram`, and a', g' and c for each column.
        """
        (a, g, _), (all_a, all_g, c) = rows, columns
        products = lower_row_products(g) if rows is columns else row_products(g, all_g)
        is_lower = jnp.arange(len(all_a)) <= indices[: len(a), None]
        term = jnp.where(is_lower, c * row_products(a, all_a) * products, 0)
        return gram + pad_to(term, *gram.shape)

    def panel_width(self, size: int, n_ranks: int) -> int:
        """Return the columns that a step of Cholesky should take."""
        # Each step here costs as much as the largest, and on a GPU some launches too.
        return size if n_ranks == 1 else 1024

    def subtract_known(self, rows: Array, above: Array, panel: Panel) -> Array:
        """Subtract L[:, :left] above[:, :left]^H from a panel of this rank's rows."""
        is_known = jnp.arange(above.shape[1]) < panel.left
        known = rows[panel.first :, : above.shape[1]] @ jnp.where(is_known, above, 0).conj().T
        return panel.replaced(rows, panel.top, lambda old: old - known)

    def divide(self, rows: Array, block: Array, panel: Panel) -> tuple[Array, Array]:
        """Return the rows with the panel times L^-H below its block, and L, for block = L L^H.

        Only the lower triangles of the block and of L count. L has NaN if there is none.
        """
        factor = jax.lax.linalg.cholesky(block, symmetrize_input=False)
        if len(rows) - panel.first == panel.height:
            return rows, factor
        solve = functools.partial(jax.lax.linalg.triangular_solve, factor, lower=True)
        quotient = functools.partial(solve, transpose_a=True, conjugate_a=True)
        return panel.replaced(rows, panel.top + panel.height, quotient), factor


class NumbaBackend(JaxBackend):
    """SIMD kernels and BLAS, for one core of a CPU."""

    copies_of_a_matrix = 1.2

    def is_available(self) -> bool:
        """Return whether the device is a CPU, with an interface to XLA that the kernels speak."""
        from vmc.kernels.cpu import ffi

        return ffi.available()

    def compiled_updates(self, fast: FastUpdates) -> Updates | None:
        return fast.numba_form()

    def add_gram(self, gram: Array, indices: Array, rows: GramFactor, columns: GramFactor) -> Array:
        from vmc.kernels.cpu import ffi
        from vmc.kernels.cpu import gram as kernels

        if rows.gradients.dtype == jnp.float16:
            return super().add_gram(gram, indices, rows, columns)
        work = tuple(jax.ShapeDtypeStruct((_TILE, _TILE), part.dtype) for part in rows[:2])
        settings = jnp.array([columns.coefficient], float), jnp.array([rows is columns])
        if rows.inputs.shape[1] == 1:
            plain = (*(each.inputs * each.gradients for each in (rows, columns)), *settings)
            return ffi.call(kernels.add_product, (plain, indices), (gram,), (work[1],))[0]
        arguments = (*rows[:2], *columns[:2], *settings), indices
        return ffi.call(kernels.add_gram, arguments, updated=(gram,), results=(work,))[0]

    def panel_width(self, size: int, n_ranks: int) -> int:
        """BLAS is near its peak from 128 columns on, and narrow panels waste little."""
        return 128 if size <= 4096 else 256

    def subtract_known(self, rows: Array, above: Array, panel: Panel) -> Array:
        from vmc.kernels.cpu import ffi
        from vmc.kernels.cpu import gram as kernels

        corner = jnp.array([panel.top, panel.left])
        return ffi.call(kernels.subtract_known, (above, corner), updated=(rows,))[0]

    def divide(self, rows: Array, block: Array, panel: Panel) -> tuple[Array, Array]:
        from vmc.kernels.cpu import ffi
        from vmc.kernels.cpu import gram as kernels

        corner = jnp.array([panel.top + panel.height, panel.left])
        status = jax.ShapeDtypeStruct((1,), jnp.int32)
        block, rows, _ = ffi.call(kernels.divide, (corner,), (block, rows), (status,))
        return rows, block


class CudaBackend(JaxBackend):
    """Kernels for NVIDIA's GPUs. Linear algebra stays with XLA, which calls NVIDIA's own."""

    def is_available(self) -> bool:
        from vmc.kernels.cuda import launch

        return launch.available()

    def compiled_updates(self, fast: FastUpdates) -> Updates | None:
        return fast.cuda_form()


BACKENDS: dict[Kernels, JaxBackend] = {
    "cuda": CudaBackend(),
    "numba": NumbaBackend(),
    "jax": JaxBackend(),
    "general": JaxBackend(),
}
"""By name, the fastest first. `general` also ignores a model's fast paths."""


def choose_kernels(wanted: Kernels | Literal["auto"] | None) -> Kernels:
    """Return the fastest kernels that the planned device runs, unless others are wanted."""
    if wanted is None or wanted == "auto":
        return next(name for name, backend in BACKENDS.items() if backend.is_available())
    if wanted not in BACKENDS:
        raise InputError(f"There are no '{wanted}' kernels. {suggest(wanted, BACKENDS)}")
    if not BACKENDS[wanted].is_available():
        device = "GPUs" if wanted == "cuda" else "CPUs"
        raise InputError(f"The {wanted} kernels run on {device} only. Use 'auto' or 'jax'.")
    return wanted
