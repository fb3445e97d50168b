"""Fast updates of a sum of determinants or Pfaffians. See `vmc.models.pairs.updates`.

The tuples are the `PairTerms`, `PairSteps`, `Places` and `Cache` of that module.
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
def _to_shares(values: ndarray, exponents: ndarray) -> Amplitude:
    """Divide terms by their sum, and return that."""
    largest, total = exponents[0], values.dtype.type(0)
    for exponent in exponents:
        largest = max(largest, exponent)
    for k in range(len(values)):
        values[k] *= power_of_two(exponents[k] - largest)
        total += values[k]
    inverse = total.conjugate() * (1 / (total * total.conjugate()).real)
    for k in range(len(values)):
        values[k] *= inverse
    return total, largest


@jitable
def pair_tables(terms: Arrays, places: Arrays, out: Arrays, room: Arrays) -> None:
    """Fill in each term's tableau, and its share of psi."""
    tables, shares, exponents = out
    for walker in range(len(tables)):
        for k in range(tables.shape[1]):
            table = tables[walker, k]
            shares[walker, k], exponents[k] = _term(terms, places, walker, k, table, room)
        _to_shares(shares[walker], exponents)


@jitable
def pair_terms(terms: Arrays, places: Arrays, out: Arrays, room: Arrays) -> None:
    """Fill in each term's mantissa and exponent."""
    values, exponents, block = out
    for walker in range(len(values)):
        for k in range(values.shape[1]):
            values[walker, k], exponents[walker, k] = _term(terms, places, walker, k, block, room)


@jitable
def pair_derivatives(terms: Arrays, places: Arrays, out: Arrays, room: Arrays) -> None:
    """Fill in psi, the shares, and d log psi by the matrices, unless that has no rows."""
    (_, layers, row_maps, column_maps, settings), (rows, columns, _) = terms, places
    sums, sum_exponents, shares, slopes, inverses, exponents = out
    size, sources = settings[0], room[4]
    slopes[:] = 0
    for walker in range(len(shares)):
        for k in range(len(inverses)):
            shares[walker, k], exponents[k] = _term(terms, places, walker, k, inverses[k], room)
        sums[walker], sum_exponents[walker] = _to_shares(shares[walker], exponents)
        for k in range(len(inverses) if len(slopes) else 0):
            share, inverse = shares[walker, k] * (0.5 if settings[1] else 1.0), inverses[k]
            for b in range(size):
                sources[b] = column_maps[k, columns[walker, b]]
            for a in range(size):
                target = slopes[walker, layers[k], row_maps[k, rows[walker, a]]]
                for b in range(size):
                    target[np.uintp(sources[b])] += share * inverse[b, a]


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
def pair_ratios(
    terms: Arrays, steps: Arrays, places: Arrays, moves: Arrays, out: Arrays, room: Arrays
) -> None:
    """Fill in the wanted ratios, but for their signs. One term's tableau is held at a time."""
    (fields, flip_rows, rows, columns, wanted), (ratios, table, listed) = moves, out
    is_pfaffian = terms[4][1] > 0
    ratios[:] = 0
    for walker in range(len(ratios)):
        count, sums = 0, ratios[walker]
        for flip in range(len(sums)):
            listed[count] = flip
            count += wanted[walker, flip]
        total, scale = ratios.dtype.type(0), -1e18
        for k in range(fields.shape[1] if count else 0):
            term, exponent = _term(terms, places, walker, k, table, room)
            if exponent > scale:
                for flip in listed[:count]:
                    sums[flip] *= power_of_two(scale - exponent)
                total, scale = total * power_of_two(scale - exponent), exponent
            term *= power_of_two(exponent - scale)
            total += term
            for flip in listed[:count]:
                value = _block_value(table, rows[walker, flip], columns[walker, flip], is_pfaffian)
                a, b = flip_rows[walker, flip, 0], flip_rows[walker, flip, 1]
                sums[flip] += term * value * _factor_ratio(steps, fields[walker, k], k, a, b)
        for flip in listed[:count]:
            sums[flip] *= total.conjugate() * (1 / (total * total.conjugate()).real)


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
