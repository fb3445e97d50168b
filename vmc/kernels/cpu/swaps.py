"""The sweep whose moves are one or two hops at once. It draws those of `SwapRule.propose`.

A model supplies the two functions of `vmc.kernels.cpu.flips`, but for a tuple of four rows of
flips. The last two are those of no flip unless the move is a swap.
"""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from vmc.kernels.cpu.ffi import jitable
from vmc.kernels.cpu.flips import Amplitude, Arrays, nth_open_move, odds_of, row_of
from vmc.kernels.cpu.simd import count_bits

FlipRows = tuple[int, int, int, int]


@jitable
def _toggled(toggles: ndarray, sites: tuple, word: int) -> int:
    i, j, k, m = sites
    return toggles[i, word] ^ toggles[j, word] ^ toggles[k, word] ^ toggles[m, word]


@jitable
def sweep(
    amplitude: Callable[..., Amplitude],
    accept: Callable[..., None],
    tables: Arrays,
    moves: Arrays,
    cache: Arrays,
    chains: Arrays,
) -> None:
    """Advance each chain by one proposal for each row of its noise: a lot, a kind and a lot."""
    hops, toggles, partners, kinds, powers, noise = moves
    x, (open_hops, taken), accepted = chains
    no_flip = 2 * x.shape[1]
    for walker in range(len(x)):
        current = amplitude(tables, cache, walker, (no_flip, no_flip, no_flip, no_flip))
        for proposal in range(noise.shape[1]):
            kind, n_open = int(noise[walker, proposal, 1]), 0
            first, end = kinds[kind, 0], kinds[kind, 1]
            for word in range(first, end):
                n_open += count_bits(open_hops[walker, word])
            if n_open == 0:
                continue
            hop = nth_open_move(open_hops, walker, first, int(noise[walker, proposal, 0] * n_open))
            i, j = hops[hop, 0], hops[hop, 1]
            k = m = np.int32(-1)
            if kinds[kind, 2] and x[walker, partners[hop, 0]] != x[walker, partners[hop, 1]]:
                k, m = partners[hop, 0], partners[hop, 1]
            sites, n_open_after = (i, j, k, m), 0
            for word in range(first, end):
                n_open_after += count_bits(open_hops[walker, word] ^ _toggled(toggles, sites, word))
            a, b = row_of(x, walker, i), row_of(x, walker, j)
            rows = a, b, row_of(x, walker, k), row_of(x, walker, m)
            proposed = amplitude(tables, cache, walker, rows)
            odds = odds_of(proposed, current, powers[walker])
            if noise[walker, proposal, 2] * n_open_after < odds * n_open:
                accept(tables, cache, walker, rows)
                current = proposed
                for site in sites:
                    if site >= 0:
                        x[walker, site] = -x[walker, site]
                for word in range(toggles.shape[1]):
                    open_hops[walker, word] ^= _toggled(toggles, sites, word)
                taken[walker, kind] += 1
                accepted[walker] += 1
