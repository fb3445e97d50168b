"""The exchange step on a matrix T, which updates determinants and Pfaffians.

It takes a block P = T[rows, columns], and solves y = T x for the x of those columns:

    [[P, Q], [R, S]]  ->  [[P^-1, -P^-1 Q], [R P^-1, S - R P^-1 Q]].

A table's width is a multiple of `LANES`.
"""

from collections.abc import Callable
from typing import Any

from numpy import ndarray

from vmc.kernels.cpu.ffi import jitable, shared
from vmc.kernels.cpu.flips import Arrays
from vmc.kernels.cpu.simd import LANES, broadcast, load_plain, store_plain


@jitable
def _size(number: complex) -> float:
    return abs(number.real) + abs(number.imag)


@shared
def _solve_rows(table: ndarray, rows: ndarray, columns: ndarray, swaps: ndarray) -> None:
    """Take the step within the block's own rows, by Gauss-Jordan."""
    width, count = table.shape[1], len(rows)
    for a in range(count):
        row, column, best, largest = rows[a], columns[a], a, 0.0
        for b in range(a, count):
            size = _size(table[rows[b], column])
            best, largest = b if size > largest else best, max(size, largest)
        swaps[a], other = best, rows[best]
        pivot = table[other, column]
        # The ratios of a term that vanishes are lost, but the other terms must not be.
        inverse = pivot.conjugate() * (1 / (pivot * pivot.conjugate()).real if largest else 0.0)
        for j in range(0, width, LANES):
            scaled = load_plain(table, other * width + j) * broadcast(-inverse)
            store_plain(table, other * width + j, load_plain(table, row * width + j))
            store_plain(table, row * width + j, scaled)
        for b in range(count):
            if b != a:
                at, entry = rows[b] * width, table[rows[b], column]
                for j in range(0, width, LANES):
                    added = load_plain(table, row * width + j) * broadcast(entry)
                    store_plain(table, at + j, added + load_plain(table, at + j))
                table[rows[b], column] = entry * inverse
        table[row, column] = inverse
    for a in range(count - 1, -1, -1):
        if swaps[a] != a:
            first, second = columns[a], columns[swaps[a]]
            for row in rows:
                table[row, first], table[row, second] = table[row, second], table[row, first]


@shared
def exchange(table: ndarray, rows: ndarray, columns: ndarray, room: Arrays) -> None:
    """Take the step for a block of a few rows. `room` has numbers [rows, 4], and 4 whole ones."""
    (height, width), count, (taken, swaps) = table.shape, len(rows), room
    _solve_rows(table, rows, columns, swaps)
    for i in range(height):
        for a in range(count):
            taken[i, a] = table[i, columns[a]]
            table[i, columns[a]] = 0
    for row in rows:
        for a in range(count):
            table[row, columns[a]] = taken[row, a]
            taken[row, a] = 0
    # Two rows at a time halve the passes through memory.
    for a in range(0, count, 2):
        b = min(a + 1, count - 1)
        at_a, at_b = rows[a] * width, rows[b] * width
        for i in range(height):
            first, second = broadcast(taken[i, a]), broadcast(taken[i, b] * (b - a))
            for j in range(0, width, LANES):
                total = load_plain(table, at_a + j) * first + load_plain(table, i * width + j)
                store_plain(table, i * width + j, load_plain(table, at_b + j) * second + total)


@jitable
def block_value(entry: Callable[..., Any], block: Any, rank: int, is_pfaffian: bool) -> Any:
    """Return the determinant or the Pfaffian of a move's block, from `entry(block, i, j)`."""
    if rank == 1:
        return entry(block, 0, 0)
    if not is_pfaffian:
        return entry(block, 0, 0) * entry(block, 1, 1) - entry(block, 0, 1) * entry(block, 1, 0)
    if rank == 2:
        return entry(block, 0, 1)
    crossed = entry(block, 0, 3) * entry(block, 1, 2) - entry(block, 0, 2) * entry(block, 1, 3)
    return entry(block, 0, 1) * entry(block, 2, 3) + crossed
