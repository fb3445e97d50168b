"""Fast updates of an RBM, or of a sum of its symmetric images. See `vmc.models.rbm_updates`.

tables: unit factors [rows, units], linear factors [rows], each image's rows [rows, images],
        and how many vectors can be multiplied without overflow [1]
cache:  u [walkers, images, units], and the linear factor of each image as mantissa and
        exponent of 2, [walkers, images] each
"""

from typing import Any

from numpy import ndarray

from vmc.kernels import flips, simd
from vmc.kernels.ffi import jitable
from vmc.kernels.flips import Amplitude, Arrays
from vmc.kernels.simd import LANES, broadcast, load, power_of_two


@jitable
def _image_amplitude(
    tables: Arrays, cache: Arrays, walker: int, image: int, a: int, b: int
) -> Amplitude:
    factors, linear_factors, image_rows, span = tables
    u, linear, linear_exponents = cache
    n_images, n_units = u.shape[1:]
    row_a, row_b = image_rows[a, image], image_rows[b, image]
    at, at_a, at_b = (walker * n_images + image) * n_units, row_a * n_units, row_b * n_units
    product, exponents = broadcast(u.dtype.type(1)), broadcast(0.0)
    j = 0
    while j < n_units:
        end = min(j + span[0] * LANES, n_units)
        while j < end:
            moved = load(u, at + j) * load(factors, at_a + j) * load(factors, at_b + j)
            product = product * moved + product
            j += LANES
        shift = simd.binary_exponent(product)
        product, exponents = product * simd.inverse_powers_of_two(shift), exponents + shift
    term = linear[walker, image] * linear_factors[row_a] * linear_factors[row_b]
    exponent = linear_exponents[walker, image] + simd.sum_of_lanes(exponents)
    return term * simd.product_of_lanes(product), exponent


@jitable
def _amplitude(tables: Arrays, cache: Arrays, walker: int, a: int, b: int) -> Amplitude:
    total, total_exponent = cache[0].dtype.type(0), -1e18
    for image in range(cache[0].shape[1]):
        term, exponent = _image_amplitude(tables, cache, walker, image, a, b)
        # Only a large rise moves the scale, which keeps this branch predictable.
        if exponent > total_exponent + 64:
            total, total_exponent = _scaled(total, total_exponent - exponent), exponent
        total += _scaled(term, exponent - total_exponent)
    shift = simd.exponent_of(total)
    return _scaled(total, -shift), total_exponent + shift


@jitable
def _scaled(number: Any, exponent: float) -> Any:
    return number * power_of_two(exponent)


@jitable
def _accept(
    tables: Arrays, cache: Arrays, walker: int, a: int, b: int, proposed: Amplitude
) -> Amplitude:
    factors, linear_factors, image_rows, _ = tables
    u, linear, linear_exponents = cache
    n_images, n_units = u.shape[1:]
    for image in range(n_images):
        row_a, row_b = image_rows[a, image], image_rows[b, image]
        at, at_a, at_b = (walker * n_images + image) * n_units, row_a * n_units, row_b * n_units
        for j in range(0, n_units, LANES):
            moved = load(u, at + j) * load(factors, at_a + j) * load(factors, at_b + j)
            simd.store(u, at + j, moved)
        term = linear[walker, image] * linear_factors[row_a] * linear_factors[row_b]
        shift = simd.exponent_of(term)
        linear[walker, image] = _scaled(term, -shift)
        linear_exponents[walker, image] += shift
    return proposed


@jitable
def rbm_sweep(tables: Arrays, moves: Arrays, cache: Arrays, chains: Arrays) -> None:
    """See `flips.sweep`."""
    flips.sweep(_amplitude, _accept, tables, moves, cache, chains)


@jitable
def rbm_ratios(tables: Arrays, cache: Arrays, wanted_flips: Arrays, out: Arrays) -> None:
    """See `flips.ratios`."""
    flips.ratios(_amplitude, tables, cache, wanted_flips, out)


@jitable
def rbm_units(
    factors: ndarray, all_up: ndarray, images: ndarray, u: ndarray, rows: ndarray
) -> None:
    """Fill u for images [n, sites] by flipping spins down: for few sites, faster than exp."""
    n_units = len(all_up)
    for n in range(len(images)):
        n_down = 0
        for site in range(images.shape[1]):
            rows[n_down] = (2 * site + 1) * n_units
            n_down += images[n, site] < 0
        for j in range(0, n_units, LANES):
            product = load(all_up, j)
            for k in range(n_down):
                product = product * load(factors, rows[k] + j)
            simd.store(u, n * n_units + j, product)


@jitable
def rbm_derivatives(tables: Arrays, cache: Arrays, images: ndarray, out: Arrays) -> None:
    """Fill in each image's share of psi, and the sum over images of share * image (x) tanh theta.

    `images` is [walkers, images, inputs]. The last of `out` is room for one walker's terms.
    """
    u, (shares, sums, terms) = cache[0], out
    n_images, n_units = terms.shape
    no_flip = len(tables[0]) - 1
    for walker in range(len(u)):
        total, total_exponent = _amplitude(tables, cache, walker, no_flip, no_flip)
        inverse = total.conjugate() * (1 / abs(total) ** 2)
        for image in range(n_images):
            term, exponent = _image_amplitude(tables, cache, walker, image, no_flip, no_flip)
            share = shares[walker, image] = _scaled(term * inverse, exponent - total_exponent)
            for j in range(0, n_units, LANES):
                at = image * n_units + j
                fraction = simd.reciprocal(load(u, walker * terms.size + at) + broadcast(1.0))
                simd.store(terms, at, fraction * broadcast(-2 * share) + broadcast(share))
        for site in range(images.shape[2]):
            for j in range(0, n_units, LANES):
                column = broadcast(u.dtype.type(0))
                for image in range(n_images):
                    spin = broadcast(images[walker, image, site])
                    column = load(terms, image * n_units + j) * spin + column
                simd.store(sums, (walker * images.shape[2] + site) * n_units + j, column)
