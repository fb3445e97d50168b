"""Products of long rows, as a Gram matrix takes them."""

import jax.numpy as jnp
from jax import Array

from vmc.kernels.padding import pad_to, round_up

# The terms that are summed in float32. Tensor cores truncate, so the error grows with their number.
_PIECE = 4096
# cuBLAS is at its fastest on rows that start at multiples of this.
_ALIGNMENT = 64
# Lower panels waste less above the diagonal, but fill a card less well.
_PANEL_HEIGHT = 2048
_FEW_COLUMNS = 4


def row_products(left: Array, right: Array) -> Array:
    """Return left right^H. Pieces of float16 are summed in float32, and their sums in float64."""
    if left.shape[1] <= _FEW_COLUMNS and left.dtype != jnp.float16:
        # XLA fuses these into the next pass over the matrix, which it cannot do with a product.
        return sum(a[:, None] * b.conj() for a, b in zip(left.T, right.T, strict=True))  # type: ignore[return-value]
    if left.dtype != jnp.float16:
        return left @ right.conj().T
    pieces = jnp.einsum(
        "ipk,jpk->pij", _in_pieces(left), _in_pieces(right), preferred_element_type=jnp.float32
    )
    return pieces.sum(axis=0, dtype=float)


def lower_row_products(rows: Array) -> Array:
    """Return rows rows^H, where only the lower triangle needs to be right."""
    n, length = rows.shape
    if n < 2 * _PANEL_HEIGHT or length < _PANEL_HEIGHT:
        return row_products(rows, rows)
    ends = range(_PANEL_HEIGHT, n + _PANEL_HEIGHT, _PANEL_HEIGHT)
    panels = (row_products(rows[end - _PANEL_HEIGHT : end], rows[:end]) for end in ends)
    return jnp.vstack([pad_to(panel, n) for panel in panels])


def padded_length(length: int) -> int:
    """Return the length of rows of float16 that `row_products` takes without a copy."""
    n_pieces = -(-length // _PIECE)
    return round_up(length, n_pieces * _ALIGNMENT)


def _in_pieces(rows: Array) -> Array:
    length = padded_length(rows.shape[1])
    return pad_to(rows, length).reshape(len(rows), -(-length // _PIECE), -1)
