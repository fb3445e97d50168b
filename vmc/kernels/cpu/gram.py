"""Gram matrices and their Cholesky factors, in place. `JaxBackend` says what each function does."""

import numpy as np
from numpy import ndarray

from vmc.kernels.cpu.blas import ADJOINT, LEFT, PLAIN, UPPER, fortran
from vmc.kernels.cpu.ffi import jitable
from vmc.kernels.cpu.flips import Arrays

Tile = tuple[int, int, int, int]
"""Its top and left, and its height and width."""


@jitable
def _tile_product(a: ndarray, b: ndarray, tile: Tile, is_square: bool, out: ndarray) -> None:
    """Fill in a tile of a b^H; or if a and b are the same there, only its lower triangle."""
    (top, left, height, width), k, stride = tile, a.shape[1], out.shape[1]
    if is_square:
        fortran("herk", a, (UPPER, ADJOINT, height, k, 1.0, a[top], k, 0.0, out, stride))
    else:
        shape = (ADJOINT, PLAIN, width, height, k)
        fortran("gemm", a, (*shape, 1.0, b[left], k, a[top], k, 0.0, out, stride))


@jitable
def add_gram(factors: Arrays, indices: ndarray, gram: ndarray, work: Arrays) -> None:
    """Go tile by tile, so that the two products are multiplied while they are in the cache."""
    (a_rows, g_rows, a, g, c, is_mirrored), (first, second) = factors, work
    size = len(first)
    for top in range(0, len(a_rows), size):
        height = min(size, len(a_rows) - top)
        end = min(indices[top + height - 1] + 1, len(a))
        for left in range(0, end, size):
            tile = top, left, height, min(size, end - left)
            is_square = is_mirrored[0] and indices[top] == left and end - left == height
            _tile_product(a_rows, a, tile, is_square, first)
            _tile_product(g_rows, g, tile, is_square, second)
            for i in range(height):
                row = gram[top + i, left:]
                for j in range(min(tile[3], indices[top + i] + 1 - left)):
                    row[j] += c[0] * first[i, j] * second[i, j]


@jitable
def add_product(factors: Arrays, indices: ndarray, gram: ndarray, work: ndarray) -> None:
    """Add c g g'^H alone, which BLAS does in place wherever it lies below the diagonal."""
    (g_rows, g, c, is_mirrored), size, k = factors, len(work), factors[1].shape[1]
    for top in range(0, len(g_rows), size):
        height = min(size, len(g_rows) - top)
        below, end = min(indices[top], len(g)), min(indices[top + height - 1] + 1, len(g))
        shape, out = (ADJOINT, PLAIN, below, height, k), (gram[top], gram.shape[1])
        fortran("gemm", g, (*shape, c[0], g, k, g_rows[top], k, 1.0, *out))
        for left in range(below, end, size):
            tile = top, left, height, min(size, end - left)
            _tile_product(g_rows, g, tile, is_mirrored[0] and end - below == height, work)
            for i in range(height):
                row = gram[top + i, left:]
                for j in range(min(tile[3], indices[top + i] + 1 - left)):
                    row[j] += c[0] * work[i, j]


@jitable
def subtract_known(above: ndarray, corner: ndarray, rows: ndarray) -> None:
    """Take one product, over the columns before the panel and the rows from its top on."""
    top, left, (width, stride), n = corner[0], corner[1], above.shape, rows.shape[1]
    shape = (ADJOINT, PLAIN, width, len(rows) - top, left)
    fortran("gemm", rows, (*shape, -1.0, above, stride, rows[top], n, 1.0, rows[top, left:], n))


@jitable
def divide(corner: ndarray, block: ndarray, rows: ndarray, status: ndarray) -> None:
    """Factor the block, and solve for the rows below it."""
    below, left, width = corner[0], corner[1], len(block)
    fortran("potrf", block, (UPPER, width, block, width, status))
    if status[0]:
        block[:] = np.nan
    elif below < len(rows):
        shape = (LEFT, UPPER, ADJOINT, PLAIN, width, len(rows) - below)
        fortran("trsm", rows, (*shape, 1.0, block, width, rows[below, left:], rows.shape[1]))
