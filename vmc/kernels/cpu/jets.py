"""Arithmetic on rows of lanes, which hold either many walkers or one walker's jet.

A jet is a value, its Laplacian, and then its gradient. Linear maps treat all lanes alike, so one
matrix product serves both. A row holds a whole number of SIMD vectors for each electron or pair.
"""

import math

from numpy import ndarray

from vmc.kernels.cpu.blas import PLAIN, fortran
from vmc.kernels.cpu.ffi import jitable, shared
from vmc.kernels.cpu.simd import (
    LANES,
    broadcast,
    clipped,
    load_plain,
    reciprocal,
    store_plain,
    sum_of_lanes,
)

VALUE, LAPLACIAN, GRADIENT = range(3)
_N_SQUARINGS = 6
_SATURATION = 20.0
_SERIES = tuple(
    (2 * _SATURATION / 2**_N_SQUARINGS) ** k / math.factorial(k) for k in range(8, -1, -1)
)


@jitable
def multiply(
    weights: ndarray, rows: ndarray, out: ndarray, first: int, n: int, kept: float
) -> None:
    """out = weights @ rows + kept out, in n columns from the first. Surplus weights are idle."""
    shape = PLAIN, PLAIN, n, len(out), len(rows)
    factors = rows[0, first:], rows.shape[1], weights, weights.shape[1]
    fortran("gemm", out, (*shape, 1.0, *factors, kept, out[0, first:], out.shape[1]))


@jitable
def add(target: ndarray, at: int, source: ndarray, first: int, n_lanes: int, factor: float) -> None:
    """target[at:] += factor source[first:]"""
    for lane in range(0, n_lanes, LANES):
        added = load_plain(source, first + lane) * broadcast(factor)
        store_plain(target, at + lane, added + load_plain(target, at + lane))


@jitable
def add_constant(row: ndarray, constant: float, first: int, end: int, jet_lanes: int) -> None:
    """Add a constant to each value. `jet_lanes` is a jet's length, or 0 for lanes of walkers."""
    if jet_lanes:
        for at in range(first, end, jet_lanes):
            row[at] += constant
    else:
        for at in range(first, end, LANES):
            store_plain(row, at, load_plain(row, at) + broadcast(constant))


@jitable
def add_local(
    target: ndarray, at: int, source: ndarray, first: int, electron: int, factor: float
) -> None:
    """Add a factor times the gradient of a function of one electron's position to a whole jet."""
    for axis in range(3):
        target[at + GRADIENT + 3 * electron + axis] += factor * source[first + GRADIENT + axis]


@shared
def _tanh_of_values(row: ndarray, n: int) -> None:
    """1 - 2 / (exp(2 x) + 1). The series errs only where that hides it."""
    for at in range(0, n, LANES):
        x, power = clipped(load_plain(row, at) * broadcast(1 / _SATURATION)), broadcast(0.0)
        for coefficient in _SERIES:
            power = power * x + broadcast(coefficient)
        for _ in range(_N_SQUARINGS):
            power = power * power
        store_plain(row, at, reciprocal(power + broadcast(1.0)) * broadcast(-2.0) + broadcast(1.0))


@shared
def tanh(row: ndarray, jet_lanes: int, values: ndarray) -> None:
    """Take tanh in place. `values` is room for one number of each jet, in whole vectors."""
    if not jet_lanes:
        _tanh_of_values(row, len(row))
        return
    count = len(row) // jet_lanes
    for k in range(count):
        values[k] = row[k * jet_lanes]
    _tanh_of_values(values, count)
    for k in range(count):
        at, slope = k * jet_lanes, 1 - values[k] * values[k]
        laplacian, squares = row[at + LAPLACIAN], broadcast(0.0)
        row[at + VALUE] = row[at + LAPLACIAN] = 0
        for lane in range(at, at + jet_lanes, LANES):
            gradient = load_plain(row, lane)
            squares = gradient * gradient + squares
            store_plain(row, lane, gradient * broadcast(slope))
        row[at + VALUE] = values[k]
        row[at + LAPLACIAN] = slope * (laplacian - 2 * values[k] * sum_of_lanes(squares))


@jitable
def times_local(
    row: ndarray, at: int, n_lanes: int, factor: ndarray, first: int, electron: int
) -> None:
    """Multiply a whole jet by that of a function of one electron's position."""
    value, crossed = row[at], 0.0
    for axis in range(3):
        crossed += row[at + GRADIENT + 3 * electron + axis] * factor[first + GRADIENT + axis]
    for lane in range(at, at + n_lanes, LANES):
        store_plain(row, lane, load_plain(row, lane) * broadcast(factor[first]))
    row[at + LAPLACIAN] += 2 * crossed + value * factor[first + LAPLACIAN]
    add_local(row, at, factor, first, electron, value)
