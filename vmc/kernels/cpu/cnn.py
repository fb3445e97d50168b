"""Fast updates of a CNN, or of a sum of its symmetric images. See `vmc.models.cnn_updates`.

tables: kernels [layers, taps, channels, channels], biases [layers, channels], the cells' own
        biases [cells, channels], the head [parts, channels], neighbours [cells, taps], each image's
        rows [rows, images], the linear term's step for each row [rows], and 1 and i [parts]
cache:  each image's log-amplitude [walkers + 1, images], its planes [walkers + 1, images, planes,
        cells + 1, channels], and for the last proposal the cells that changed [images, cells],
        how many by each plane [images, layers + 2], and marks [cells + 1]

Plane 0 holds the spins, plane l the output of layer l, and the rest the residual stream. The
extra cell is the outside, which stays zero. The extra walker holds the last proposal.
"""

import numpy as np
from numpy import ndarray

from vmc.kernels.cpu import flips, simd
from vmc.kernels.cpu.ffi import jitable, shared
from vmc.kernels.cpu.flips import Amplitude, Arrays
from vmc.kernels.cpu.simd import LANES, broadcast, load, store

CELLS_AT_ONCE = 6
"""With 256-bit registers, the sums of this many cells just fit in them."""
GATE_SLOPE = 0.5
"""The slope of `vmc.models.convolutions.activation`."""


@shared
def _layer(tables: Arrays, planes: ndarray, layer: int, cells: ndarray, n_cells: int) -> None:
    """Compute plane `layer + 1` on the first of the listed cells."""
    kernels, biases, own_biases, _, neighbours, rows, _, _ = tables
    n_layers, n_taps, _, width = kernels.shape
    n_in = width if layer else len(rows) // 2 // len(neighbours)
    x, out, last = planes[layer], planes[layer + 1], n_cells - 1
    for first in range(0, n_cells, CELLS_AT_ONCE):
        c0, c1, c2 = cells[first], cells[min(first + 1, last)], cells[min(first + 2, last)]
        c3, c4 = cells[min(first + 3, last)], cells[min(first + 4, last)]
        c5 = cells[min(first + 5, last)]
        for lane in range(0, width, LANES):
            s0 = s1 = s2 = s3 = s4 = s5 = load(biases, layer * width + lane)
            for k in range(n_taps):
                x0, x1, x2 = x[neighbours[c0, k]], x[neighbours[c1, k]], x[neighbours[c2, k]]
                x3, x4, x5 = x[neighbours[c3, k]], x[neighbours[c4, k]], x[neighbours[c5, k]]
                for c in range(n_in):
                    w = load(kernels, ((layer * n_taps + k) * width + c) * width + lane)
                    s0, s1 = w * broadcast(x0[c]) + s0, w * broadcast(x1[c]) + s1
                    s2, s3 = w * broadcast(x2[c]) + s2, w * broadcast(x3[c]) + s3
                    s4, s5 = w * broadcast(x4[c]) + s4, w * broadcast(x5[c]) + s5
            store(out, c0 * width + lane, s0)
            store(out, c1 * width + lane, s1)
            store(out, c2 * width + lane, s2)
            store(out, c3 * width + lane, s3)
            store(out, c4 * width + lane, s4)
            store(out, c5 * width + lane, s5)

    number, stream = planes.dtype.type, n_layers + 1 + layer // 2
    residual, before = planes[stream], planes[stream - 1] if layer else own_biases
    slope, half = broadcast(number(GATE_SLOPE)), broadcast(number(0.5))
    linear, cubic = broadcast(number(0.75)), broadcast(number(-0.25))
    for lane in range(0, width, LANES):
        for cell in cells[:n_cells]:
            at = cell * width + lane
            h = load(out, at)
            if layer % 2 == 0:
                h = h + load(before, at)
                store(residual, at, h)
            t = simd.clipped(h * slope)
            store(out, at, h * (t * (t * t * cubic + linear) + half))


@jitable
def _copy(source: ndarray, target: ndarray, cells: ndarray) -> None:
    width = source.shape[1]
    for lane in range(0, width, LANES):
        for cell in cells:
            store(target, cell * width + lane, load(source, cell * width + lane))


@jitable
def _spread(neighbours: ndarray, cells: ndarray, counts: ndarray, marks: ndarray) -> None:
    """List the first `counts[0]` cells' neighbours, then theirs, and so on."""
    done, n = 0, counts[0]
    marks[-1] = 1
    for cell in cells[:n]:
        marks[cell] = 1
    for level in range(1, len(counts)):
        for cell in cells[done : n if n < len(neighbours) else done]:
            for other in neighbours[cell]:
                cells[n] = other
                n += 1 - marks[other]
                marks[other] = 1
        done, counts[level] = counts[level - 1], n
    for cell in cells[:n]:
        marks[cell] = 0


@shared
def _image_change(
    tables: Arrays, cache: Arrays, walker: int, image: int, a: int, b: int
) -> complex:
    """Put an image of the proposal into the extra walker, and return the change of its log."""
    kernels, _, _, head, neighbours, rows, steps, units = tables
    n_layers, no_flip = len(kernels), len(rows) - 1
    old, new = cache[1][walker, image], cache[1][-1, image]
    cells, counts, change = cache[2][image], cache[3][image], units.dtype.type(0)
    counts[0] = 0
    for row in (rows[a, image], rows[b, image]):
        if row != no_flip:
            cell, channel = divmod(row // 2, no_flip // 2 // len(neighbours))
            if counts[0] == 0 or cells[0] != cell:
                cells[counts[0]] = cell
                _copy(old[0], new[0], cells[counts[0] : counts[0] + 1])
                counts[0] += 1
            new[0, cell, channel] *= -1
            change += steps[row]
    _spread(neighbours, cells, counts, cache[4])
    for layer in range(n_layers):
        _copy(old[layer], new[layer], cells[counts[layer] : counts[layer + 2]])
        if layer and layer % 2 == 0:
            stream = n_layers + layer // 2
            _copy(old[stream], new[stream], cells[counts[layer - 1] : counts[layer + 1]])
        _layer(tables, new, layer, cells, counts[layer + 1])
    before, after, minus = old[n_layers], new[n_layers], broadcast(new.dtype.type(-1))
    for lane in range(0, head.shape[1], LANES):
        total = broadcast(new.dtype.type(0))
        for cell in cells[: counts[n_layers]]:
            at = cell * head.shape[1] + lane
            total = total + (load(before, at) * minus + load(after, at))
        for part in range(len(head)):
            change += units[part] * simd.sum_of_lanes(total * load(head[part], lane))
    return change


@jitable
def _amplitude(tables: Arrays, cache: Arrays, walker: int, a: int, b: int) -> Amplitude:
    logs, peak = cache[0], -np.inf
    for image in range(logs.shape[1]):
        logs[-1, image] = logs[walker, image] + _image_change(tables, cache, walker, image, a, b)
        peak = max(peak, logs[-1, image].real)
    total, exponent = logs.dtype.type(0), np.floor(peak / np.log(2))
    for log in logs[-1]:
        total += np.exp(log - exponent * np.log(2))
    return total, exponent


@jitable
def _accept(tables: Arrays, cache: Arrays, walker: int, a: int, b: int) -> None:
    logs, planes, cells, counts, _ = cache
    n_layers = len(tables[0])
    for image in range(logs.shape[1]):
        logs[walker, image] = logs[-1, image]
        for plane in range(planes.shape[2]):
            level = plane if plane <= n_layers else 2 * (plane - n_layers) - 1
            changed = cells[image, : counts[image, level]]
            _copy(planes[-1, image, plane], planes[walker, image, plane], changed)


@jitable
def cnn_planes(tables: Arrays, images: ndarray, cells: ndarray, planes: ndarray) -> None:
    """Fill in the planes for images [walkers, images, cells, sites of a cell]."""
    planes[:] = 0
    for walker in range(len(images)):
        for image in range(images.shape[1]):
            for cell in cells:
                for site in range(images.shape[3]):
                    planes[walker, image, 0, cell, site] = images[walker, image, cell, site]
            for layer in range(len(tables[0])):
                _layer(tables, planes[walker, image], layer, cells, len(cells))


KERNELS = flips.kernels("cnn", _amplitude, _accept, accepts_the_last=True)
