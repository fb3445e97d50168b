"""Fast updates of an RBM, or of a sum of its symmetric images. See `vmc.models.rbm_updates`.

tables: unit factors [rows, units], linear factors [rows], each image's rows [rows, images],
        and how many vectors can be multiplied without overflow [1]
cache:  u [walkers, images, units], and the linear factor of each image as mantissa and
        exponent of 2, [walkers, images] each
"""

from vmc.kernels import flips, simd
from vmc.kernels.ffi import jitable
from vmc.kernels.flips import Amplitude, Arrays
from vmc.kernels.simd import LANES, load, power_of_two


@jitable
def _amplitude(tables: Arrays, cache: Arrays, walker: int, a: int, b: int) -> Amplitude:
    factors, linear_factors, image_rows, span = tables
    u, linear, linear_exponents = cache
    n_images, n_units = u.shape[1:]
    total, total_exponent = 0 * linear[0, 0], -1e18
    for image in range(n_images):
        row_a, row_b = image_rows[a, image], image_rows[b, image]
        at, at_a, at_b = (walker * n_images + image) * n_units, row_a * n_units, row_b * n_units
        product, exponents = simd.full_like(u, 1.0), simd.zeros()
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
        term *= simd.product_of_lanes(product)
        exponent = linear_exponents[walker, image] + simd.sum_of_lanes(exponents)
        if exponent > total_exponent:
            total, total_exponent = total * power_of_two(total_exponent - exponent), exponent
        total += term * power_of_two(exponent - total_exponent)
    shift = simd.exponent_of(total)
    return total * power_of_two(-shift), total_exponent + shift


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
        linear[walker, image] = term * power_of_two(-shift)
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
