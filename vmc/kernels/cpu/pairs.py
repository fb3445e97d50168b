"""The sweep of a sum of determinants or Pfaffians. See `vmc.models.pairs.updates`.

The tuples are the `PairSteps` and the `Cache` of that module.
"""

from typing import Any

from numpy import ndarray

from vmc.kernels.cpu import swaps, tableau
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
from vmc.kernels.cpu.swaps import FlipRows


@jitable
def _entry(block: Arrays, i: int, j: int) -> Any:
    table, rows, columns = block
    return table[rows[i], columns[j]]


@jitable
def seen_by(image_rows: ndarray, k: int, flips: FlipRows) -> FlipRows:
    """Return the rows of flips that a term's factor sees."""
    a, b, c, d = flips
    return image_rows[k, a], image_rows[k, b], image_rows[k, c], image_rows[k, d]


@jitable
def _step(factors: ndarray, seen: FlipRows, j: int) -> Any:
    """Return what a move multiplies a vector of fields by."""
    (a, b, c, d), width = seen, factors.shape[1]
    step = load_plain(factors, a * width + j) * load_plain(factors, b * width + j)
    if c == len(factors) - 1:
        return step
    return step * load_plain(factors, c * width + j) * load_plain(factors, d * width + j)


@jitable
def cross_terms(factors: ndarray, seen: FlipRows) -> Any:
    """Return what the flips of one move do to each other's Jastrow fields."""
    a, b, c, d = seen
    if c == len(factors) - 1:
        return factors[a, b]
    across = factors[a, c] * factors[a, d] * factors[b, c] * factors[b, d]
    return factors[a, b] * factors[c, d] * across


@jitable
def _factor_ratio(factors: ndarray, fields: ndarray, seen: FlipRows) -> Any:
    a, b, c, d = seen
    one = product = broadcast(fields.dtype.type(1))
    for j in range(-(-len(factors) // LANES) * LANES, len(fields), LANES):
        change = _step(factors, seen, j) + broadcast(-1.0)
        product = product * (load_plain(fields, j) * change + one)
    of_flips = fields[a] * fields[b] * fields[c] * fields[d]
    return of_flips * cross_terms(factors, seen) * product_of_lanes(product)


@jitable
def _move_fields(factors: ndarray, fields: ndarray, seen: FlipRows) -> None:
    for j in range(0, len(fields), LANES):
        old = load_plain(fields, j)
        new = old * _step(factors, seen, j)
        if j >= len(factors):
            new = new * reciprocal(new + old * broadcast(-1.0) + broadcast(1.0))
        store_plain(fields, j, new)


@jitable
def _rank(entering: ndarray, flips: FlipRows) -> int:
    return entering.shape[1] * (1 if flips[2] == len(entering) - 1 else 2)


@jitable
def _variable(toggles: ndarray, flips: FlipRows, i: int) -> int:
    """Return the variable of a block's row or column i. Those of a second hop come last."""
    of_a_hop = toggles.shape[1]
    a, b, i = (flips[0], flips[1], i) if i < of_a_hop else (flips[2], flips[3], i - of_a_hop)
    return max(toggles[a, i], toggles[b, i])


@jitable
def _amplitude(steps: Arrays, cache: Arrays, walker: int, flips: FlipRows) -> Amplitude:
    """Return psi up to its sign, and leave the block and the terms for `_accept`."""
    factors, image_rows, entering, leaving, settings = steps
    tables, shares, fields, slots, proposed, block = cache[:6]
    total = shares.dtype.type(0)
    if flips[0] == len(entering) - 1:
        for share in shares[walker]:
            total += share
        return total, 0.0
    rows, columns, rank = block[0], block[1], _rank(entering, flips)
    for i in range(rank):
        rows[i] = slots[walker, _variable(entering, flips, i)]
        columns[i] = slots[walker, _variable(leaving, flips, i)]
    # These reads miss the cache. In a loop of their own, many are under way at once.
    for k in range(len(proposed)):
        moved = tables[walker, k], rows, columns
        proposed[k] = tableau.block_value(_entry, moved, rank, settings[1] > 0)
    for k in range(len(proposed)):
        ratio = _factor_ratio(factors, fields[walker, k], seen_by(image_rows, k, flips))
        proposed[k] *= shares[walker, k] * ratio
        total += proposed[k]
    return total, 0.0


@jitable
def _accept(steps: Arrays, cache: Arrays, walker: int, flips: FlipRows) -> None:
    factors, image_rows, entering, leaving, _ = steps
    tables, shares, fields, slots, proposed, block = cache[:6]
    rank = _rank(entering, flips)
    for k in range(len(proposed)):
        shares[walker, k] = proposed[k]
        tableau.exchange(tables[walker, k], block[0, :rank], block[1, :rank], cache[6:])
        _move_fields(factors, fields[walker, k], seen_by(image_rows, k, flips))
    for i in range(rank):
        slots[walker, _variable(entering, flips, i)] = block[1, i]
        slots[walker, _variable(leaving, flips, i)] = block[0, i]


@jitable
def pair_sweep(steps: Arrays, moves: Arrays, cache: Arrays, chains: Arrays) -> None:
    """The cache is followed by room for the proposed terms, for a block, and for `exchange`."""
    swaps.sweep(_amplitude, _accept, steps, moves, cache, chains)
