"""Fast updates of an RBM, or of a sum of its symmetric images. See `vmc.models.rbm_updates`.

tables: unit factors [rows, units], and for each image its linear factors and its rows,
        [rows, images] each, and how many vectors can be multiplied without overflow [1]
cache:  u [walkers, images, units], and the linear factor of each image as mantissa and
        exponent of 2, [walkers, images] each
"""

from typing import Any

from numpy import ndarray

from vmc.kernels.cpu import flips, simd
from vmc.kernels.cpu.blas import ADJOINT, PLAIN, fortran
from vmc.kernels.cpu.ffi import jitable
from vmc.kernels.cpu.flips import Amplitude, Arrays
from vmc.kernels.cpu.simd import LANES, broadcast, load, load_plain, power_of_two


@jitable
def _unit_products(tables: Arrays, u: ndarray, walker: int, image: int, a: int, b: int) -> Any:
    """Return the product of 1 + u in each lane, as mantissas and exponents of 2."""
    factors, _, image_rows, span = tables
    n_images, n_units = u.shape[1:]
    at = (walker * n_images + image) * n_units
    at_a, at_b = image_rows[a, image] * n_units, image_rows[b, image] * n_units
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
    return product, exponents


@jitable
def _image_amplitude(
    tables: Arrays, cache: Arrays, walker: int, image: int, a: int, b: int
) -> Amplitude:
    u, linear, linear_exponents = cache
    product, exponents = _unit_products(tables, u, walker, image, a, b)
    term = linear[walker, image] * tables[1][a, image] * tables[1][b, image]
    exponent = linear_exponents[walker, image] + simd.sum_of_lanes(exponents)
    return term * simd.product_of_lanes(product), exponent


def _folder(run: int) -> Any:
    @jitable
    def folded(a: Any, b: Any) -> Any:
        return simd.folded_product(a[0], b[0], run), simd.folded_sum(a[1], b[1], run)

    return folded


_of_two, _of_four, _of_eight = map(_folder, (4, 2, 1))


@jitable
def _block_amplitude(
    tables: Arrays, cache: Arrays, walker: int, first: int, a: int, b: int
) -> Amplitude:
    """Sum `LANES` images. With few units, ending each by itself would take most of the time."""
    u, linear, linear_exponents = cache
    one = two = four = eight = broadcast(u.dtype.type(1)), broadcast(0.0)
    for k in range(LANES):
        product = _unit_products(tables, u, walker, first + k, a, b)
        if k % 2 == 0:
            one = product
        elif k % 4 == 1:
            two = _of_two(one, product)
        elif k == 3:
            four = _of_four(two, _of_two(one, product))
        else:
            eight = _of_eight(four, _of_four(two, _of_two(one, product)))
    n_images = u.shape[1]
    terms = eight[0] * load_plain(linear, walker * n_images + first)
    terms = terms * load_plain(tables[1], a * n_images + first)
    terms = terms * load_plain(tables[1], b * n_images + first)
    shift = simd.binary_exponent(terms)
    exponents = eight[1] + shift + load(linear_exponents, walker * n_images + first)
    largest = simd.largest_of_lanes(exponents)
    terms = terms * simd.inverse_powers_of_two(shift)
    scales = simd.small_powers_of_two(exponents + broadcast(-largest))
    return simd.sum_of_lanes(terms * scales), largest


@jitable
def _amplitude(tables: Arrays, cache: Arrays, walker: int, a: int, b: int) -> Amplitude:
    total, total_exponent = cache[0].dtype.type(0), -1e18
    image, n_images = 0, cache[0].shape[1]
    while image < n_images:
        if image + LANES <= n_images:
            term, exponent = _block_amplitude(tables, cache, walker, image, a, b)
            image += LANES
        else:
            term, exponent = _image_amplitude(tables, cache, walker, image, a, b)
            image += 1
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
def _accept(tables: Arrays, cache: Arrays, walker: int, a: int, b: int) -> None:
    factors, linear_factors, image_rows, _ = tables
    u, linear, linear_exponents = cache
    n_images, n_units = u.shape[1:]
    for image in range(n_images):
        row_a, row_b = image_rows[a, image], image_rows[b, image]
        at, at_a, at_b = (walker * n_images + image) * n_units, row_a * n_units, row_b * n_units
        for j in range(0, n_units, LANES):
            moved = load(u, at + j) * load(factors, at_a + j) * load(factors, at_b + j)
            simd.store(u, at + j, moved)
        term = linear[walker, image] * linear_factors[a, image] * linear_factors[b, image]
        shift = simd.exponent_of(term)
        linear[walker, image] = _scaled(term, -shift)
        linear_exponents[walker, image] += shift


KERNELS = flips.kernels("rbm", _amplitude, _accept)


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
        # The spins are real, so real and imaginary parts are just more columns.
        n_columns, n_inputs = n_units * terms.itemsize // 8, images.shape[2]
        shape = (PLAIN, ADJOINT, n_columns, n_inputs, n_images)
        factors = (terms, n_columns, images[walker], n_inputs)
        fortran("gemm", images, (*shape, 1.0, *factors, 0.0, sums[walker], n_columns))
