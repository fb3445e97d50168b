"""Fast updates of a Jastrow state. See `vmc.models.jastrow`.

tables: the change of the fields for each row [rows, sites + 1], and of the spin itself [rows]
cache:  the field on each site [walkers, sites + 1]
"""

import numpy as np

from vmc.kernels.cpu import flips
from vmc.kernels.cpu.ffi import jitable
from vmc.kernels.cpu.flips import Amplitude, Arrays


@jitable
def _amplitude(tables: Arrays, cache: Arrays, walker: int, a: int, b: int) -> Amplitude:
    shifts, steps = tables
    fields = cache[0]
    change = steps[a] * fields[walker, a // 2]
    change += steps[b] * (fields[walker, b // 2] + shifts[a, b // 2])
    exponent = np.floor(change.real / np.log(2))
    return np.exp(change - exponent * np.log(2)), exponent


@jitable
def _accept(
    tables: Arrays, cache: Arrays, walker: int, a: int, b: int, proposed: Amplitude
) -> Amplitude:
    fields, shift_a, shift_b = cache[0][walker], tables[0][a], tables[0][b]
    for site in range(len(fields)):
        fields[site] += shift_a[site] + shift_b[site]
    return 0 * proposed[0] + 1, 0.0


@jitable
def jastrow_sweep(tables: Arrays, moves: Arrays, cache: Arrays, chains: Arrays) -> None:
    """Take one Metropolis step in each chain for each row of its noise."""
    flips.sweep(_amplitude, _accept, tables, moves, cache, chains)


@jitable
def jastrow_ratios(tables: Arrays, wanted_flips: Arrays, cache: Arrays, out: Arrays) -> None:
    """Fill in psi(x') / psi(x) for each flip that is wanted."""
    flips.ratios(_amplitude, tables, cache, wanted_flips, out)
