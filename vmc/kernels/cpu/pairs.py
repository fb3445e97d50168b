"""The sweep of a sum of determinants or Pfaffians. See `vmc.models.pairs.updates`.

The tuples are the `PairSteps` and the `Cache` of that module.
"""

from typing import Any

from numpy import ndarray

from vmc.kernels.cpu import flips, tableau
from vmc.kernels.cpu.ffi import jitable
from vmc.kernels.cpu.flips import Amplitude, Arrays
from vmc.kernels.cpu.simd import (
    LANES,
    broadcast,
    load_plain,
    product_of_lanes,
    reciprocal,
    store_plain,
)


@jitable
def _entry(block: Arrays, i: int, j: int) -> Any:
    table, rows, columns = block
    return table[rows[i], columns[j]]


@jitable
def _factor_ratio(steps: Arrays, fields: ndarray, k: int, a: int, b: int) -> Any:
    factors, image_rows = steps[:2]
    a, b, width = image_rows[k, a], image_rows[k, b], len(fields)
    one = product = broadcast(fields.dtype.type(1))
    for j in range(-(-len(factors) // LANES) * LANES, width, LANES):
        moved = load_plain(factors, a * width + j) * load_plain(factors, b * width + j)
        product = product * (load_plain(fields, j) * (moved + broadcast(-1.0)) + one)
    return fields[a] * fields[b] * factors[a, b] * product_of_lanes(product)


@jitable
def _move_fields(steps: Arrays, fields: ndarray, k: int, a: int, b: int) -> None:
    factors, image_rows = steps[:2]
    a, b, width = image_rows[k, a], image_rows[k, b], len(fields)
    for j in range(0, width, LANES):
        old = load_plain(fields, j)
        new = old * load_plain(factors, a * width + j) * load_plain(factors, b * width + j)
        if j >= len(factors):
            new = new * reciprocal(new + old * broadcast(-1.0) + broadcast(1.0))
        store_plain(fields, j, new)


@jitable
def _amplitude(steps: Arrays, cache: Arrays, walker: int, a: int, b: int) -> Amplitude:
    """Return psi up to its sign, and leave the block and the terms for `_accept`."""
    entering, leaving, settings = steps[2:]
    tables, shares, fields, slots, proposed, block = cache[:6]
    total = shares.dtype.type(0)
    if a == len(entering) - 1:
        for share in shares[walker]:
            total += share
        return total, 0.0
    rows, columns = block[0], block[1]
    for i in range(len(rows)):
        rows[i] = slots[walker, max(entering[a, i], entering[b, i])]
        columns[i] = slots[walker, max(leaving[a, i], leaving[b, i])]
    # These reads miss the cache. In a loop of their own, many are under way at once.
    for k in range(len(proposed)):
        moved = tables[walker, k], rows, columns
        proposed[k] = tableau.block_value(_entry, moved, len(rows), settings[1] > 0)
    for k in range(len(proposed)):
        proposed[k] *= shares[walker, k] * _factor_ratio(steps, fields[walker, k], k, a, b)
        total += proposed[k]
    return total, 0.0


@jitable
def _accept(steps: Arrays, cache: Arrays, walker: int, a: int, b: int) -> None:
    entering, leaving, _ = steps[2:]
    tables, shares, fields, slots, proposed, block = cache[:6]
    for k in range(len(proposed)):
        shares[walker, k] = proposed[k]
        tableau.exchange(tables[walker, k], block[0], block[1], cache[6:])
        _move_fields(steps, fields[walker, k], k, a, b)
    for i in range(block.shape[1]):
        slots[walker, max(entering[a, i], entering[b, i])] = block[1, i]
        slots[walker, max(leaving[a, i], leaving[b, i])] = block[0, i]


@jitable
def pair_sweep(steps: Arrays, moves: Arrays, cache: Arrays, chains: Arrays) -> None:
    """The cache is followed by room for the proposed terms, for a block, and for `exchange`."""
    flips.sweep(_amplitude, _accept, steps, moves, cache, chains)
