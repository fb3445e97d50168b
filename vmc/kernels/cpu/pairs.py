"""Fast updates of a sum of determinants or Pfaffians. See `vmc.models.pairs.updates`.

The tuples are the `PairTerms`, `PairSteps`, `Places` and `Cache` of that module, and the
`WantedMoves` and `Sums` of `vmc.models.pairs.compiled`.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from vmc.kernels.cpu import flips, tableau
from vmc.kernels.cpu.ffi import jitable, shared
from vmc.kernels.cpu.flips import Amplitude, Arrays
from vmc.kernels.cpu.simd import (
    LANES,
    broadcast,
    load_plain,
    power_of_two,
    product_of_lanes,
    reciprocal,
    store_plain,
)

# Sums are kept in a unit of so many bits above a term, so that few later terms call for another.
_HEADROOM = 64.0


@shared
def _term(terms: Arrays, places: Arrays, walker: int, k: int, table: ndarray, room: Arrays) -> Any:
    """Fill a table with as much of a term's tableau as it holds, and return the term's value."""
    matrices, layers, row_maps, column_maps, settings = terms
    rows, columns, scales = places
    matrix, sources = matrices[layers[k]], room[4]
    n_columns = min(table.shape[1], columns.shape[1])
    for b in range(n_columns):
        sources[b] = column_maps[k, columns[walker, b]]
    for a in range(len(table)):
        source = matrix[row_maps[k, rows[walker, a]]]
        for b in range(n_columns):
            table[a, b] = source[np.uintp(sources[b])]
        for b in range(n_columns, table.shape[1]):
            table[a, b] = 0
    value = tableau.filled(table, settings[0], settings[1] > 0, room)
    return tableau.times(value, scales[walker, k])


@jitable
def _add_slopes(
    terms: Arrays, places: Arrays, walker: int, k: int, weight: Any, inverse: ndarray, out: Arrays
) -> None:
    """Add a multiple of d log value / d matrix. `out` has the slopes, and the columns."""
    (_, layers, row_maps, _, settings), (slopes, sources) = terms, out
    size, weight = settings[0], weight * (0.5 if settings[1] else 1.0)
    for a in range(size):
        target = slopes[walker, 0, layers[k], row_maps[k, places[0][walker, a]]]
        for b in range(size):
            target[np.uintp(sources[b])] += weight * inverse[b, a]


@jitable
def _block_value(t: ndarray, r: ndarray, c: ndarray, is_pfaffian: bool) -> Any:
    """Return the determinant or the Pfaffian of t[r, c]."""
    if len(r) == 1:
        return t[r[0], c[0]]
    if not is_pfaffian:
        return t[r[0], c[0]] * t[r[1], c[1]] - t[r[0], c[1]] * t[r[1], c[0]]
    if len(r) == 2:
        return t[r[0], c[1]]
    crossed = t[r[0], c[3]] * t[r[1], c[2]] - t[r[0], c[2]] * t[r[1], c[3]]
    return t[r[0], c[1]] * t[r[2], c[3]] + crossed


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
def pair_sums(
    terms: Arrays,
    steps: Arrays,
    places: Arrays,
    moves: Arrays,
    has_slopes: ndarray,
    out: Arrays,
    room: Arrays,
) -> None:
    """Fill in the `Sums`, in one slice. A single table serves all terms, one after the other."""
    counts, order, flip_rows, rows, columns, fields = moves
    values, exponents, units, ratios, slopes, tables = out
    is_pfaffian = terms[4][1] > 0
    ratios[:] = 0
    slopes[:] = 0
    for walker in range(len(values)):
        unit, sums = -1e18, ratios[walker, 0]
        for k in range(values.shape[1]):
            table = tables[walker % len(tables), k % tables.shape[1]]
            value, exponent = _term(terms, places, walker, k, table, room)
            values[walker, k], exponents[walker, k] = value, exponent
            if exponent > unit:
                shrinking = power_of_two(unit - exponent - _HEADROOM)
                _scale(sums, shrinking)
                _scale(slopes[walker % len(slopes)], shrinking)
                unit = exponent + _HEADROOM
            weight = value * power_of_two(exponent - unit)
            if has_slopes[0]:
                _add_slopes(terms, places, walker, k, weight, table, (slopes, room[4]))
            for place in range(counts[walker]):
                flip = order[walker, place]
                value = _block_value(table, rows[walker, flip], columns[walker, flip], is_pfaffian)
                a, b = flip_rows[walker, flip, 0], flip_rows[walker, flip, 1]
                sums[flip] += weight * value * _factor_ratio(steps, fields[walker, k], k, a, b)
        units[walker, 0] = unit


@jitable
def _scale(array: ndarray, factor: float) -> None:
    for k in range(array.size):
        array.flat[k] *= factor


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
        proposed[k] = _block_value(tables[walker, k], rows, columns, settings[1] > 0)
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
