"""The loops over spin flips that all models share: a Metropolis sweep, and ratios of amplitudes.

A model supplies two functions of `(tables, cache, walker, a, b)`, where a and b are the
rows (see `vmc.kernels.flips`) of the spins to flip:

    amplitude(...)  -> (mantissa, exponent of 2) of the new configuration
    accept(...)     -> update the cache

A change of more spins is made pair by pair, and taken back in the same way.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from vmc.kernels.cpu.ffi import jitable
from vmc.kernels.cpu.simd import count_bits, lowest_bit, power_of_two

Arrays = tuple[ndarray, ...]
Amplitude = tuple[Any, float]
Kernel = Callable[..., None]


class Kernels(NamedTuple):
    """The loops of one model. Each is compiled when it is first called."""

    sweep: Kernel
    ratios: Kernel
    step_sweep: Kernel
    long_ratios: Kernel


@jitable
def row_of(x: ndarray, walker: int, site: int) -> int:
    """Return the row for a flip of a walker's spin, or of none."""
    return 2 * x.shape[1] if site < 0 else 2 * site + (x[walker, site] > 0)


@jitable
def nth_open_move(open_moves: ndarray, walker: int, first_word: int, n: int) -> int:
    """Return the place of a walker's nth set bit, counted from a word on."""
    word = np.int64(first_word)
    while n >= count_bits(open_moves[walker, word]):
        n -= count_bits(open_moves[walker, word])
        word += 1
    bits = open_moves[walker, word]
    for _ in range(n):
        bits &= bits - np.uint64(1)
    return 64 * word + lowest_bit(bits)


@jitable
def _squared(number: complex) -> float:
    return number.real * number.real + number.imag * number.imag


@jitable
def odds_of(proposed: Amplitude, current: Amplitude, power: float) -> float:
    """Return |proposed / current|^power."""
    odds = _squared(proposed[0]) / _squared(current[0])
    odds *= power_of_two(2 * (proposed[1] - current[1]))
    if power != 2:
        odds **= power / 2
    # The ratio of two zeros: a walker on a node must walk off it.
    return 1.0 if np.isnan(odds) else odds


@jitable
def sweep(
    amplitude: Callable[..., Amplitude],
    accept: Callable[..., None],
    tables: Arrays,
    moves: Arrays,
    cache: Arrays,
    chains: Arrays,
) -> None:
    """Advance each chain of |psi|^power by one proposal for each pair of uniform numbers."""
    sites, toggles, powers, uniforms = moves
    x, open_moves, accepted = chains
    no_flip = 2 * x.shape[1]
    for walker in range(x.shape[0]):
        current = amplitude(tables, cache, walker, no_flip, no_flip)
        n_open = 0
        for word in range(toggles.shape[1]):
            n_open += count_bits(open_moves[walker, word])
        for proposal in range(uniforms.shape[1] if n_open else 0):
            move = nth_open_move(open_moves, walker, 0, int(uniforms[walker, proposal, 0] * n_open))
            i, j = sites[move, 0], sites[move, 1]
            a, b = row_of(x, walker, i), row_of(x, walker, j)
            n_open_after = 0
            for word in range(toggles.shape[1]):
                after = open_moves[walker, word] ^ toggles[i, word] ^ toggles[j, word]
                n_open_after += count_bits(after)
            proposed = amplitude(tables, cache, walker, a, b)
            odds = odds_of(proposed, current, powers[walker])
            if uniforms[walker, proposal, 1] * n_open_after < odds * n_open:
                accept(tables, cache, walker, a, b)
                current = proposed
                x[walker, i] = -x[walker, i]
                if j >= 0:
                    x[walker, j] = -x[walker, j]
                for word in range(toggles.shape[1]):
                    open_moves[walker, word] ^= toggles[i, word] ^ toggles[j, word]
                n_open = n_open_after
                accepted[walker] += 1


@jitable
def ratios(
    amplitude: Callable[..., Amplitude], tables: Arrays, cache: Arrays, flips: Arrays, out: Arrays
) -> None:
    """Fill `out` with psi(x') / psi(x) for each wanted flip of each walker, and 0 elsewhere."""
    x, sites, wanted = flips
    result, inverses, exponents = out
    no_flip = 2 * x.shape[1]
    # A block of walkers shares each flip's table rows while they are in the fastest cache.
    for first in range(0, x.shape[0], len(inverses)):
        block = min(len(inverses), x.shape[0] - first)
        for k in range(block):
            mantissa, exponents[k] = amplitude(tables, cache, first + k, no_flip, no_flip)
            inverses[k] = np.conj(mantissa) * (1 / _squared(mantissa))
        for flip in range(sites.shape[1]):
            for k in range(block):
                walker = first + k
                result[walker, flip] = 0
                if wanted[walker, flip]:
                    own = min(walker, len(sites) - 1)
                    a, b = (
                        row_of(x, walker, sites[own, flip, 0]),
                        row_of(x, walker, sites[own, flip, 1]),
                    )
                    mantissa, exponent = amplitude(tables, cache, walker, a, b)
                    scale = power_of_two(exponent - exponents[k])
                    result[walker, flip] = mantissa * inverses[k] * scale


@jitable
def _fill_rows(x: ndarray, walker: int, moves: Arrays, move: int, rows: ndarray) -> int:
    """List the rows of a move of `Steps`, and return their number; 0 if it leaves the levels."""
    sites, steps, tops = moves[:3]
    width, count = x.shape[1] // len(tops), 0
    rows[:] = 2 * x.shape[1]
    while count < sites.shape[1] and sites[move, count] >= 0:
        site, step, place = sites[move, count], steps[move, count], 0
        if step != 0:
            place = step - (step > 0)
            for spin in range(site * width, (site + 1) * width):
                place += x[walker, spin] > 0
        if not 0 <= place < tops[site]:
            return 0
        rows[count] = row_of(x, walker, site * width + place)
        count += 1
    return count


def kernels(
    model: str, amplitude: Callable[..., Amplitude], accept: Kernel, accepts_the_last: bool = False
) -> Kernels:
    """Return the loops around a model's two functions.

    With `accepts_the_last`, `accept` takes over what the last call of `amplitude` has computed.
    """

    @jitable
    def travel(
        tables: Arrays, cache: Arrays, walker: int, rows: ndarray, n_rows: int, back: int
    ) -> None:
        """Take the first pairs of flips, or with back = 1 undo them."""
        for first in range(0, n_rows, 2):
            a, b = rows[first] ^ back, rows[first + 1] ^ back
            if accepts_the_last:
                amplitude(tables, cache, walker, a, b)
            accept(tables, cache, walker, a, b)

    @jitable
    def of_pairs(tables: Arrays, moves: Arrays, cache: Arrays, chains: Arrays) -> None:
        sweep(amplitude, accept, tables, moves, cache, chains)

    @jitable
    def pair_ratios(tables: Arrays, flips: Arrays, cache: Arrays, out: Arrays) -> None:
        ratios(amplitude, tables, cache, flips, out)

    @jitable
    def step_sweep(tables: Arrays, moves: Arrays, cache: Arrays, chains: Arrays) -> None:
        (powers, uniforms), (x, all_rows, accepted) = moves[3:], chains
        no_flip = 2 * x.shape[1]
        for walker in range(len(x)):
            rows, current = all_rows[walker], amplitude(tables, cache, walker, no_flip, no_flip)
            for pick, threshold in uniforms[walker]:
                count = _fill_rows(x, walker, moves, int(pick * len(moves[0])), rows)
                if count == 0:
                    continue
                last = (count - 1) // 2 * 2
                travel(tables, cache, walker, rows, last, 0)
                proposed = amplitude(tables, cache, walker, rows[last], rows[last + 1])
                if threshold < odds_of(proposed, current, powers[walker]):
                    accept(tables, cache, walker, rows[last], rows[last + 1])
                    current = proposed
                    for row in rows[:count]:
                        x[walker, row // 2] = -x[walker, row // 2]
                    accepted[walker] += 1
                else:
                    travel(tables, cache, walker, rows, last, 1)
            rows[:] = 0

    @jitable
    def long_ratios(tables: Arrays, flips: Arrays, cache: Arrays, out: Arrays) -> None:
        (x, sites, wanted), (result, rows) = flips, out
        no_flip = 2 * x.shape[1]
        result[:] = 0
        for walker in range(len(x)):
            mantissa, exponent = amplitude(tables, cache, walker, no_flip, no_flip)
            inverse = np.conj(mantissa) * (1 / _squared(mantissa))
            for flip in range(sites.shape[1]):
                if not wanted[walker, flip]:
                    continue
                last = 0
                for k, site in enumerate(sites[min(walker, len(sites) - 1), flip]):
                    rows[k], last = row_of(x, walker, site), k // 2 * 2 if site >= 0 else last
                travel(tables, cache, walker, rows, last, 0)
                found = amplitude(tables, cache, walker, rows[last], rows[last + 1])
                result[walker, flip] = found[0] * inverse * power_of_two(found[1] - exponent)
                travel(tables, cache, walker, rows, last, 1)

    found = Kernels(of_pairs, pair_ratios, step_sweep, long_ratios)
    # Compiled code is kept under these names.
    for name, kernel in found._asdict().items():
        kernel.__name__ = kernel.__qualname__ = f"{model}_{name}"
    return found
