"""Fast updates of a Jastrow state. See `vmc.models.jastrow`.

tables: the change of the fields for each row [rows, sites + 1], and of the spin itself [rows]
cache:  the field on each site [walkers, sites + 1], and log psi [walkers]
"""

import numpy as np

from vmc.kernels.cpu import flips
from vmc.kernels.cpu.ffi import jitable
from vmc.kernels.cpu.flips import Amplitude, Arrays


@jitable
def _logarithm(tables: Arrays, cache: Arrays, walker: int, a: int, b: int) -> complex:
    shifts, steps = tables
    fields = cache[0]
    change = steps[a] * fields[walker, a // 2]
    change += steps[b] * (fields[walker, b // 2] + shifts[a, b // 2])
    return cache[1][walker] + change


@jitable
def _amplitude(tables: Arrays, cache: Arrays, walker: int, a: int, b: int) -> Amplitude:
    logarithm = _logarithm(tables, cache, walker, a, b)
    exponent = np.floor(logarithm.real / np.log(2))
    return np.exp(logarithm - exponent * np.log(2)), exponent


@jitable
def _accept(tables: Arrays, cache: Arrays, walker: int, a: int, b: int) -> None:
    cache[1][walker] = _logarithm(tables, cache, walker, a, b)
    fields, shift_a, shift_b = cache[0][walker], tables[0][a], tables[0][b]
    for site in range(len(fields)):
        fields[site] += shift_a[site] + shift_b[site]


KERNELS = flips.kernels("jastrow", _amplitude, _accept)
