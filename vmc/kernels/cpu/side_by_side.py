"""Determinants, Pfaffians and solves of several matrices at once, one in each lane of a vector.

Small matrices would leave vectors half empty, and spend most of their time between them. Here an
entry is a whole vector, in an array [rows, columns, LANES]. Entries are taken `STRIP` at a time, so
a matrix needs `STRIP - 1` further rows and columns of zeros.

A value is a mantissa, which the caller starts, and an exponent of 2.
"""

from typing import Any

from numpy import ndarray

from vmc.kernels.cpu.ffi import jitable, shared
from vmc.kernels.cpu.simd import (
    LANES,
    binary_exponent,
    broadcast,
    inverse_powers_of_two,
    load_plain,
    reciprocal,
    squared_moduli,
    store_plain,
)

STRIP = 4
# A lane has to swap its rows by itself, so it keeps any pivot above this share of its column.
_LEAST_PIVOT = 1 / 16

Values = tuple[ndarray, ndarray, ndarray]
"""The mantissas, their exponents, and room for as many real numbers: [LANES] each."""


@jitable
def at(matrices: ndarray, i: int, j: int) -> Any:
    """Return an entry of all matrices."""
    return load_plain(matrices, (i * matrices.shape[1] + j) * LANES)


@jitable
def put(matrices: ndarray, i: int, j: int, vector: Any) -> None:
    """Set an entry of all matrices."""
    store_plain(matrices, (i * matrices.shape[1] + j) * LANES, vector)


@jitable
def _add_products(
    a: ndarray, i: int, j: int, is_row: bool, ks: tuple[int, int], scale: Any
) -> None:
    """a_ij <- scale (a_ij + sum over k of a_ik a_kj), for a strip of a row or of a column."""
    down, (first, end) = a.shape[1] * LANES, ks
    target, left, upper = i * down + j * LANES, i * down + first * LANES, first * down + j * LANES
    common, own, gap, step = (left, upper, LANES, down) if is_row else (upper, left, down, LANES)
    sum_0, sum_1 = load_plain(a, target), load_plain(a, target + gap)
    sum_2, sum_3 = load_plain(a, target + 2 * gap), load_plain(a, target + 3 * gap)
    for _ in range(first, end):
        factor = load_plain(a, common)
        sum_0 = load_plain(a, own) * factor + sum_0
        sum_1 = load_plain(a, own + gap) * factor + sum_1
        sum_2 = load_plain(a, own + 2 * gap) * factor + sum_2
        sum_3 = load_plain(a, own + 3 * gap) * factor + sum_3
        common, own = common + gap, own + step
    store_plain(a, target, sum_0 * scale)
    store_plain(a, target + gap, sum_1 * scale)
    store_plain(a, target + 2 * gap, sum_2 * scale)
    store_plain(a, target + 3 * gap, sum_3 * scale)


@jitable
def _square(number: complex) -> float:
    return (number * number.conjugate()).real


@shared
def _pivot(a: ndarray, row: int, column: int, size: int, width: int, values: Values) -> Any:
    """Bring a large entry of the column up to the row, multiply the values by it, and return -1/it.

    Below the diagonal, the pivot is a Pfaffian's, whose columns are swapped too.
    """
    mantissas, exponents, norms = values
    norm = broadcast(0.0)
    for i in range(row, size):
        norm = norm + squared_moduli(at(a, i, column))
    store_plain(norms, 0, norm * broadcast(_LEAST_PIVOT**2))
    for lane in range(LANES):
        if _square(a[row, column, lane]) > norms[lane]:
            continue
        best, largest = row, 0.0
        for i in range(row, size):
            square = _square(a[i, column, lane])
            best, largest = i if square > largest else best, max(square, largest)
        for j in range(width):
            a[row, j, lane], a[best, j, lane] = a[best, j, lane], a[row, j, lane]
        for i in range(size if row > column else 0):
            a[i, row, lane], a[i, best, lane] = a[i, best, lane], a[i, row, lane]
        mantissas[lane] *= 1 if best == row else -1
        # The ratios of a term that vanishes are lost, but the other terms must not be.
        if largest == 0:
            mantissas[lane], a[row, column, lane] = 0, 1
    product = load_plain(mantissas, 0) * at(a, row, column)
    shift = binary_exponent(product)
    store_plain(mantissas, 0, product * inverse_powers_of_two(shift))
    store_plain(exponents, 0, load_plain(exponents, 0) + shift)
    return reciprocal(at(a, row, column)) * broadcast(-1.0)


@shared
def solve(a: ndarray, size: int, width: int, values: Values) -> None:
    """Multiply the values by det P, for a = [P | zeros | B], and replace B by -P^-1 B.

    That is Crout's P = L U, with the sign of U reversed. B lies between `size + STRIP` and `width`.
    """
    one = broadcast(a.dtype.type(1))
    for p in range(size):
        for i in range(p, size, STRIP):
            _add_products(a, i, p, False, (0, p), one)
        put(a, p, p, _pivot(a, p, p, size, width, values))
        for j in range(p + 1, size, STRIP):
            _add_products(a, p, j, True, (0, p), at(a, p, p))
    # A strip stays in the first cache through both triangles.
    for j in range(size + STRIP, width, STRIP):
        for p in range(size):
            _add_products(a, p, j, True, (0, p), at(a, p, p))
        for p in range(size - 2, -1, -1):
            _add_products(a, p, j, True, (p + 1, size), one)


@shared
def multiply_by_pfaffian(a: ndarray, size: int, values: Values) -> None:
    """Eliminate a skew matrix pair by pair, after Parlett and Reid."""
    for p in range(0, size, 2):
        scale = _pivot(a, p + 1, p, size, size, values)
        store_plain(values[0], 0, load_plain(values[0], 0) * broadcast(-1.0))
        for i in range(p + 2, size):
            put(a, p, i, at(a, i, p) * scale)
        for i in range(p + 2, size):
            of_row, of_column = at(a, p, i), at(a, i, p + 1)
            for j in range(p + 2, size):
                put(a, i, j, at(a, p + 1, j) * of_row + (at(a, p, j) * of_column + at(a, i, j)))
