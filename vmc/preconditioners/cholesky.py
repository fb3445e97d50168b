"""A = L L^H for a matrix in a `Layout`, and the solve with L.

Of n rows on Q ranks, each does n^3 / 3Q operations and receives about n^2 / 2 numbers.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from vmc.kernels.backends import Panel
from vmc.preconditioners.layout import Layout


def factored(layout: Layout, rows: Array) -> Array:
    """Return this rank's rows of L, with NaN if there is none. The padding needs a diagonal.

    For each panel p, from the left:  L[p:, p] = (A[p:, p] - L[p:, :p] L[p, :p]^H) L[p, p]^-H.
    """
    group, backend = layout.group, layout.backend
    height, width = layout.tiling.height, layout.tiling.width

    def step(first: int, end: int, number: Array, rows: Array) -> Array:
        panel = Panel(number * height, number * width, height, width, first * height)
        corner = panel.top, panel.left
        if end > 1:
            above = jax.lax.dynamic_slice(rows, (panel.top, 0), (height, (end - 1) * width))
            rows = backend.subtract_known(rows, group.concatenate(above), panel)
        # Every rank factors the small block on the diagonal, which saves a message.
        block = group.concatenate(jax.lax.dynamic_slice(rows, corner, (height, width)))
        rows, factor = backend.divide(rows, block, panel)
        mine = jax.lax.dynamic_slice_in_dim(jnp.tril(factor), group.index * height, height)
        return jax.lax.dynamic_update_slice(rows, mine, corner)

    for first, end in layout.tiling.stages():
        rows = jax.lax.fori_loop(first, end, functools.partial(step, first, end), rows)
    return rows


def substituted(layout: Layout, factor: Array, b: Array) -> Array:
    """Return (L L^H)^-1 b, for a padded b that all ranks hold."""
    group, (n_panels, height, _), width = layout.group, layout.tiling, layout.tiling.width
    if n_panels == group.size == 1:
        return cho_solve((factor, True), b)
    blocks = factor.reshape(n_panels, height, -1)

    def piece(vector: Array, start: Array, size: int = width) -> Array:
        return jax.lax.dynamic_slice_in_dim(vector, start, size, axis=-1)

    def forward(number: Array, y: Array) -> Array:
        left, mine = number * width, blocks[number]
        diagonal, known = group.concatenate((piece(mine, left), mine @ y))
        found = solve_triangular(diagonal, piece(b, left) - known, lower=True)
        return jax.lax.dynamic_update_slice_in_dim(y, found, left, 0)

    def backward(known: Array, number: Array) -> tuple[Array, Array]:
        """`known` is this rank's part of L^H x, for the x that are found so far."""
        left, mine = number * width, blocks[number]
        diagonal, parts = group.concatenate((piece(mine, left), piece(known, left)[None]))
        x = solve_triangular(diagonal, piece(y, left) - parts.sum(axis=0), trans="C", lower=True)
        return known + (piece(x, group.index * height, height).conj() @ mine).conj(), x

    y = jax.lax.fori_loop(0, n_panels, forward, jnp.zeros_like(b))
    return jax.lax.scan(backward, jnp.zeros_like(b), jnp.arange(n_panels), reverse=True)[1].ravel()
