"""The loops over spin flips that all models share: a Metropolis sweep, and ratios of amplitudes.

A model supplies two functions of `(tables, cache, walker, a, b)`, where a and b are the
rows (see `vmc.kernels.flips`) of the spins to flip:

    amplitude(...)         -> (mantissa, exponent of 2) of the new configuration
    accept(..., proposed)  -> update the cache, and return the walker's new amplitude
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from vmc.kernels.cpu.ffi import jitable
from vmc.kernels.cpu.simd import count_bits, lowest_bit, power_of_two

Arrays = tuple[ndarray, ...]
Amplitude = tuple[Any, float]


@jitable
def _row(x: ndarray, walker: int, site: int) -> int:
    return 2 * x.shape[1] if site < 0 else 2 * site + (x[walker, site] > 0)


@jitable
def _nth_open_move(open_moves: ndarray, walker: int, n: int) -> int:
    word = 0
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
def sweep(
    amplitude: Callable[..., Amplitude],
    accept: Callable[..., Amplitude],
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
            move = _nth_open_move(open_moves, walker, int(uniforms[walker, proposal, 0] * n_open))
            i, j = sites[move, 0], sites[move, 1]
            a, b = _row(x, walker, i), _row(x, walker, j)
            n_open_after = 0
            for word in range(toggles.shape[1]):
                after = open_moves[walker, word] ^ toggles[i, word] ^ toggles[j, word]
                n_open_after += count_bits(after)
            proposed = amplitude(tables, cache, walker, a, b)
            odds = _squared(proposed[0]) / _squared(current[0])
            odds *= power_of_two(2 * (proposed[1] - current[1]))
            if powers[walker] != 2:
                odds **= powers[walker] / 2
            if np.isnan(odds):  # The ratio of two zeros: a walker on a node must walk off it.
                odds = 1.0
            if uniforms[walker, proposal, 1] * n_open_after < odds * n_open:
                current = accept(tables, cache, walker, a, b, proposed)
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
        for flip in range(sites.shape[0]):
            for k in range(block):
                walker = first + k
                result[walker, flip] = 0
                if wanted[walker, flip]:
                    a, b = _row(x, walker, sites[flip, 0]), _row(x, walker, sites[flip, 1])
                    mantissa, exponent = amplitude(tables, cache, walker, a, b)
                    scale = power_of_two(exponent - exponents[k])
                    result[walker, flip] = mantissa * inverses[k] * scale
