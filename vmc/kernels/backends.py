"""The back ends of the hot loops. Each gives the numbers of the JAX form, which is the reference.

Their kernels are imported on first use, since Numba takes a second to load.
"""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from vmc.errors import InputError, suggest
from vmc.kernels.updates import FastUpdates, HasCudaForm, HasNumbaForm, Updates

Kernels = Literal["cuda", "numba", "jax", "general"]


class JaxBackend:
    """Plain JAX, for any device. The other back ends replace what they can do faster."""

    def is_available(self) -> bool:
        """Return whether it runs on the device that is planned for."""
        return True

    def compiled_updates(self, fast: FastUpdates) -> Updates | None:
        """Return a model's kernels for this back end, if it has any."""
        return None

    def add_gram(
        self, gram: Array, a: Array, g: Array, coefficient: float, rank: int, n_ranks: int
    ) -> Array:
        """Add one rank's share of coefficient (a a^H) o (g g^H)."""
        rows = slice(rank * len(gram) // n_ranks, (rank + 1) * len(gram) // n_ranks)
        return gram.at[rows].add(coefficient * (a[rows] @ a.conj().T) * (g[rows] @ g.conj().T))

    def cholesky_solve(self, matrix: Array, b: Array) -> tuple[Array, Array, Array]:
        """Return conj(matrix)^-1 b, the pivots, and the matrix, whole only below its diagonal.

        LAPACK reads columns, so the transpose, which is the conjugate, needs no copy.
        """
        factor = jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)
        x = jax.scipy.linalg.cho_solve((factor, True), b)
        return x, jnp.diagonal(factor).real ** 2, matrix


class NumbaBackend(JaxBackend):
    """SIMD kernels and BLAS, for one core of a CPU."""

    def is_available(self) -> bool:
        """Return whether the device is a CPU, with an interface to XLA that the kernels speak."""
        from vmc.kernels.cpu import ffi

        return ffi.available()

    def compiled_updates(self, fast: FastUpdates) -> Updates | None:
        return fast.numba_form() if isinstance(fast, HasNumbaForm) else None

    def add_gram(
        self, gram: Array, a: Array, g: Array, coefficient: float, rank: int, n_ranks: int
    ) -> Array:
        """Compute one triangle, tile by tile."""
        from vmc.kernels.cpu import ffi
        from vmc.kernels.cpu.gram import add_gram

        # Large tiles are faster, but each rank needs some.
        tile = 256 if (len(gram) / 256) ** 2 >= 8 * (n_ranks - 1) else 128
        work = tuple(jax.ShapeDtypeStruct((tile, tile), part.dtype) for part in (a, g))
        arguments = (a, g, jnp.array([coefficient], float)), jnp.array([rank, n_ranks])
        return ffi.call(add_gram, arguments, updated=(gram,), results=(work,))[0]

    def cholesky_solve(self, matrix: Array, b: Array) -> tuple[Array, Array, Array]:
        """Factor the matrix in its own buffer."""
        from vmc.kernels.cpu import ffi
        from vmc.kernels.cpu.gram import cholesky_solve

        results = (jax.ShapeDtypeStruct((1,), jnp.int32),)
        matrix, x, failures = ffi.call(cholesky_solve, (), (matrix, b), results)
        return x, jnp.where(failures, jnp.nan, jnp.diagonal(matrix).real ** 2), matrix


class CudaBackend(JaxBackend):
    """Kernels for NVIDIA's GPUs. Linear algebra stays with XLA, which calls NVIDIA's own."""

    def is_available(self) -> bool:
        from vmc.kernels.cuda import launch

        return launch.available()

    def compiled_updates(self, fast: FastUpdates) -> Updates | None:
        return fast.cuda_form() if isinstance(fast, HasCudaForm) else None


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
