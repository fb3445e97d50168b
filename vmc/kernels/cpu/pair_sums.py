"""One pass over the terms of a pair product, with a term in each lane of a vector.

All terms of a walker pick the same places, once their matrices are permuted. Of the tableaus

    [[P^-1, -P^-1 Q], [R P^-1, S - R P^-1 Q]]

the pass holds the upper rows. An entry below is summed when a move needs it. The tuples are those
of `vmc.models.pairs.updates` and `vmc.models.pairs.sums`. The `room` has, with the lanes last:

    permuted  the terms' matrices, the steps of their units, and their numbers
    work      the upper rows, as `side_by_side.solve` leaves them
    found     the terms' values
    unused    more such values, for the determinants that the solve of a Pfaffian gives
    scratch   one vector, a move's block, a walker's units, and a list of rows
"""

from typing import Any

import numpy as np
from numpy import ndarray

from vmc.kernels.cpu import side_by_side
from vmc.kernels.cpu.ffi import jitable, shared
from vmc.kernels.cpu.flips import Arrays
from vmc.kernels.cpu.pairs import cross_terms, seen_by
from vmc.kernels.cpu.side_by_side import STRIP, at, put
from vmc.kernels.cpu.simd import (
    LANES,
    broadcast,
    largest_of_lanes,
    load_plain,
    power_of_two,
    small_powers_of_two,
    store_plain,
    sum_of_lanes,
)
from vmc.kernels.cpu.tableau import block_value

# Sums are kept in a unit of so many bits above a term, so that few later terms call for another.
_HEADROOM = 64.0


@shared
def _permute(terms: Arrays, steps: Arrays, first: int, has_moves: bool, permuted: Arrays) -> None:
    """Lay out the matrices and the units' steps of the next terms. The last fills idle lanes."""
    (sources, layers, row_maps, column_maps, _), (factors, image_rows) = terms, steps[:2]
    matrices, unit_steps, chosen = permuted
    first_unit = -(-len(factors) // LANES) * LANES
    for lane in range(LANES):
        k = chosen[lane] = min(first + lane, len(layers) - 1)
        for i in range(matrices.shape[0]):
            source = sources[layers[k], row_maps[k, i]]
            for j in range(matrices.shape[1]):
                matrices[i, j, lane] = source[np.uintp(column_maps[k, j])]
        for row in range(len(factors) * has_moves):
            source = factors[image_rows[k, row], first_unit:]
            for j in range(unit_steps.shape[1]):
                unit_steps[row, j, lane] = source[j]


@shared
def _pick(matrices: ndarray, place: Arrays, size: int, n_solved: int, work: ndarray) -> None:
    """Write [P | zeros | -1 | Q], as far as so many columns of the tableaus need it."""
    rows, columns = place
    for i in range(size):
        for j in range(size):
            put(work, i, j, at(matrices, rows[i], columns[j]))
        for j in range(min(n_solved, size)):
            put(work, i, size + STRIP + j, broadcast(work.dtype.type(-1.0 * (i == j))))
        for j in range(size, n_solved):
            put(work, i, size + STRIP + j, at(matrices, rows[i], columns[j]))


@jitable
def _entry(matrices: ndarray, place: Arrays, size: int, work: ndarray, i: int, j: int) -> Any:
    """Return an entry of the tableaus."""
    (rows, columns), solved = place, size + STRIP + j
    if i < size:
        return at(work, i, solved)
    total = at(matrices, rows[i], columns[j]) * broadcast(1.0 * (j >= size))
    for a in range(size):
        total = at(matrices, rows[i], columns[a]) * at(work, a, solved) + total
    return total


@shared
def _add_ratios(
    steps: Arrays,
    place: Arrays,
    moves: Arrays,
    walker: int,
    weights: Any,
    sums: ndarray,
    room: Arrays,
) -> None:
    """Add the terms after each wanted move."""
    factors, image_rows, entering, _, (size, is_pfaffian) = steps
    counts, order, flip_rows, rows, columns, of_sites, of_units = moves
    (matrices, unit_steps, chosen), work, _, _, (lanes, block, units, _) = room
    for lane in range(LANES):
        for j in range(units.shape[1]):
            units[0, j, lane] = of_units[walker, chosen[lane], j]
    for move in order[walker, : counts[walker]]:
        # If no move has a second hop, the list ends after the first.
        a, b, c, d = (
            flip_rows[walker, move, 0],
            flip_rows[walker, move, 1],
            flip_rows[walker, move, -2],
            flip_rows[walker, move, -1],
        )
        has_two_hops = c != a and c != len(factors) - 1
        for lane in range(LANES):
            k = np.uintp(chosen[lane])
            seen_a, seen_b = np.uint32(image_rows[k, a]), np.uint32(image_rows[k, b])
            fields = of_sites[walker, k]
            lanes[lane] = fields[seen_a >> 1] * fields[seen_b >> 1]
            if has_two_hops:
                seen = seen_by(image_rows, k, (a, b, c, d))
                lanes[lane] *= fields[seen[2] >> 1] * fields[seen[3] >> 1]
                lanes[lane] *= cross_terms(factors, seen)
            else:
                lanes[lane] *= factors[seen_a, seen_b]
        rank = entering.shape[1] * (1 + has_two_hops)
        for i in range(rank):
            for j in range(i + 1 if is_pfaffian else 0, rank):
                row, column = rows[walker, move, i], columns[walker, move, j]
                put(block, i, j, _entry(matrices, place, size, work, row, column))
        product = weights
        for j in range(units.shape[1]):
            step = at(unit_steps, a, j) * at(unit_steps, b, j)
            if has_two_hops:
                step = step * (at(unit_steps, c, j) * at(unit_steps, d, j))
            product = product * (at(units, 0, j) * (step + broadcast(-1.0)) + broadcast(1.0))
        product = product * block_value(at, block, rank, is_pfaffian > 0)
        sums[move] += sum_of_lanes(product * load_plain(lanes, 0))


@shared
def _add_slopes(terms: Arrays, place: Arrays, weights: Any, slopes: ndarray, room: Arrays) -> None:
    """Add the derivatives of the terms by their matrices."""
    _, layers, row_maps, column_maps, (size, is_pfaffian) = terms
    (rows, columns), ((_, _, chosen), work, _, _, (lanes, _, _, targets)) = place, room
    store_plain(lanes, 0, weights * broadcast(0.5 if is_pfaffian else 1.0))
    for lane in range(LANES):
        k, weight = chosen[lane], lanes[lane]
        for a in range(size):
            targets[a] = row_maps[k, rows[a]] * slopes.shape[2]
        for b in range(size if weight != 0 else 0):
            column = layers[k] * slopes[0].size + column_maps[k, columns[b]]
            inverse = work[b, size + STRIP :]
            for a in range(size):
                slopes.flat[np.uintp(column + targets[a])] += weight * inverse[a, lane]


@shared
def _write_tables(place: Arrays, size: int, tables: ndarray, room: Arrays) -> None:
    """Write the whole tableaus of the first lanes."""
    (matrices, _, _), work, _, _, (lanes, _, _, _) = room
    tables[:] = 0
    for i in range(matrices.shape[0]):
        for j in range(matrices.shape[1]):
            store_plain(lanes, 0, _entry(matrices, place, size, work, i, j))
            for lane in range(len(tables)):
                tables[lane, i, j] = lanes[lane]


@jitable
def _scale(array: ndarray, factor: float) -> None:
    for k in range(array.size):
        array.flat[k] *= factor


@jitable
def pair_sums(
    terms: Arrays,
    steps: Arrays,
    places: Arrays,
    moves: Arrays,
    asks: ndarray,
    out: Arrays,
    room: Arrays,
) -> None:
    """Fill in the `Sums`, in one slice. `asks` is a flag each for moves, slopes and tables."""
    (values, exponents, units, ratios, slopes, tables), (size, is_pfaffian) = out, terms[4]
    (has_moves, has_slopes, has_tables), (permuted, work, found, unused, _) = asks, room
    matrices, (mantissas, powers, _) = permuted[0], found
    n_solved = matrices.shape[1] if has_moves or has_tables else size * has_slopes
    ratios[:], slopes[:], work[:], units[:] = 0, 0, 0, -1e18
    for first in range(0, values.shape[1], LANES):
        count = min(LANES, values.shape[1] - first)
        _permute(terms, steps, first, has_moves, permuted)
        for walker in range(len(values)):
            place = places[0][walker], places[1][walker]
            for lane in range(LANES):
                mantissas[lane] = places[2][walker, first + lane] if lane < count else 0
                powers[lane] = 0
            if is_pfaffian:
                _pick(matrices, place, size, 0, work)
                side_by_side.multiply_by_pfaffian(work, size, found)
            if n_solved or not is_pfaffian:
                _pick(matrices, place, size, n_solved, work)
                width = size + STRIP + n_solved if n_solved else size
                side_by_side.solve(work, size, width, unused if is_pfaffian else found)
            for lane in range(count):
                values[walker, first + lane] = mantissas[lane]
                exponents[walker, first + lane] = powers[lane]

            largest, unit = largest_of_lanes(load_plain(powers, 0)), units[walker, 0]
            if largest > unit:
                units[walker, 0] = largest + _HEADROOM
                _scale(ratios[walker], power_of_two(unit - units[walker, 0]))
                _scale(slopes[walker * has_slopes], power_of_two(unit - units[walker, 0]))
            shifts = small_powers_of_two(load_plain(powers, 0) + broadcast(-units[walker, 0]))
            weights = load_plain(mantissas, 0) * shifts
            if has_moves:
                _add_ratios(steps, place, moves, walker, weights, ratios[walker, 0], room)
            if has_slopes:
                _add_slopes(terms, place, weights, slopes[walker, 0], room)
            if has_tables:
                _write_tables(place, size, tables[walker, first : first + count], room)
