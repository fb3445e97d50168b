"""A FermiNet and its determinants, on lanes of walkers or on jets: see `jets`.

The tuples are those of `vmc.models.molecules.compiled`. What depends on one electron, or on one
pair's separation, comes as a local jet, whose gradient has three entries.
"""

from numpy import ndarray

from vmc.kernels.cpu import jets, side_by_side
from vmc.kernels.cpu.ffi import jitable, shared
from vmc.kernels.cpu.flips import Arrays
from vmc.kernels.cpu.jets import GRADIENT, LAPLACIAN, VALUE
from vmc.kernels.cpu.side_by_side import STRIP, put
from vmc.kernels.cpu.simd import LANES, broadcast, load_plain, store_plain


@shared
def _spread_inputs(inputs: ndarray, rows: ndarray, n: int, is_jet: bool) -> None:
    local, lanes = inputs.shape[1] // n, rows.shape[1] // n
    rows[:] = 0
    for f in range(len(inputs)):
        source, target = inputs[f], rows[f]
        for i in range(n):
            if is_jet:
                target[i * lanes + VALUE] = source[i * local + VALUE]
                target[i * lanes + LAPLACIAN] = source[i * local + LAPLACIAN]
                jets.add_local(target, i * lanes, source, i * local, i, 1.0)
            else:
                jets.add(target, i * lanes, source, i * local, lanes, 1.0)


@shared
def _pair_means(pairs: ndarray, means: ndarray, n: int, n_up: int, is_jet: bool) -> None:
    """For each electron and feature, take the mean over its partners of each spin."""
    local, lanes = pairs.shape[1] // (n * n), means.shape[1] // n
    means[:] = 0
    for f in range(len(pairs)):
        source = pairs[f]
        for j in range(n):
            target = means[f if j < n_up else len(pairs) + f]
            share = 1 / (n_up if j < n_up else n - n_up)
            for i in range(n):
                at, first = i * lanes, (i * n + j) * local
                if is_jet:
                    target[at + VALUE] += share * source[first + VALUE]
                    # Both electrons move the separation.
                    target[at + LAPLACIAN] += 2 * share * source[first + LAPLACIAN]
                    jets.add_local(target, at, source, first, i, share)
                    jets.add_local(target, at, source, first, j, -share)
                else:
                    jets.add(target, at, source, first, lanes, share)


@shared
def _pair_layer(
    kernel: ndarray, bias: ndarray, inputs: ndarray, room: Arrays, skips: bool, local: int
) -> None:
    pairs, new, values = room
    jets.multiply(kernel, inputs, new, 0, new.shape[1], 0.0)
    if not skips:
        pairs[:] = 0
    for f in range(len(new)):
        jets.add_constant(new[f], bias[f], 0, new.shape[1], local)
        jets.tanh(new[f], local, values)
        jets.add(pairs[f], 0, new[f], 0, new.shape[1], 1.0)


@shared
def _electron_layer(
    weights: Arrays, inputs: ndarray, h: ndarray, room: Arrays, n_up: int, is_jet: bool
) -> None:
    (kernel, shared_kernels, bias), (new, means, common, values) = weights, room
    lanes = means.shape[1]
    n, jet_lanes = new.shape[1] // lanes, lanes * is_jet
    jets.multiply(kernel, inputs, new, 0, new.shape[1], 0.0)
    for spin in range(2):
        first, end = (0, n_up) if spin == 0 else (n_up, n)
        means[:] = 0
        for f in range(len(inputs)):
            for i in range(first, end):
                jets.add(means[f], 0, inputs[f], i * lanes, lanes, 1 / (end - first))
        jets.multiply(shared_kernels[spin], means[: len(inputs)], common, 0, lanes, 1.0 * spin)
    for f in range(len(new)):
        jets.add_constant(common[f], bias[f], 0, lanes, jet_lanes)
        for i in range(n):
            jets.add(new[f], i * lanes, common[f], 0, lanes, 1.0)
        jets.tanh(new[f], jet_lanes, values)
        jets.add(h[f], 0, new[f], 0, new.shape[1], 1.0)


@shared
def _orbitals(
    weights: Arrays, rows: ndarray, envelopes: ndarray, out: ndarray, sizes: ndarray
) -> None:
    (kernels, biases), n, n_up, is_jet = weights, sizes[0], sizes[1], sizes[2]
    local, lanes = envelopes.shape[1] // n, out.shape[1] // n
    for spin in range(2):
        first, end = (0, n_up * lanes) if spin == 0 else (n_up * lanes, n * lanes)
        if end > first:
            jets.multiply(kernels[spin], rows, out, first, end - first, 0.0)
            for k in range(len(out)):
                jets.add_constant(out[k], biases[spin, k], first, end, lanes * is_jet)
    for k in range(len(out)):
        row, envelope = out[k], envelopes[k]
        if is_jet:
            for i in range(n):
                jets.times_local(row, i * lanes, lanes, envelope, i * local, i)
        else:
            for at in range(0, len(row), LANES):
                store_plain(row, at, load_plain(row, at) * load_plain(envelope, at))


@shared
def _determinant(matrix: ndarray, out: ndarray, room: Arrays, is_jet: bool) -> None:
    """Fill in the mantissa and the exponent; for a jet, beside the jet of its logarithm."""
    (table, product, work), n, lanes = room[:3], len(matrix), out.shape[1]
    for first in range(0, LANES if is_jet else lanes, LANES):
        for k in range(n):
            for i in range(n):
                # A jet has one value, which then fills all lanes.
                entries = load_plain(matrix[k], i * lanes + first)
                put(work, k, i, broadcast(matrix[k, i * lanes]) if is_jet else entries)
                put(work, k, n + STRIP + i, broadcast(-1.0 * (i == k)))
        store_plain(out[0], first, broadcast(1.0))
        store_plain(out[1], first, broadcast(0.0))
        values = out[0, first:], out[1, first:], out[2, first:]
        side_by_side.solve(work, n, 2 * n + STRIP if is_jet else n, values)
    if not is_jet:
        return
    for k in range(n):
        for i in range(n):
            table[k, i] = work[k, n + STRIP + i, 0]
    # With B = M^-1 dM: d log det = tr B, and the Laplacian loses tr B^2 for each coordinate.
    jets.multiply(table, matrix, product, 0, n * lanes, 0.0)
    for lane in range(0, lanes, LANES):
        trace = squares = broadcast(0.0)
        for a in range(n):
            trace = trace + load_plain(product[a], a * lanes + lane)
            for b in range(n):
                entry = load_plain(product[a], b * lanes + lane)
                squares = entry * load_plain(product[b], a * lanes + lane) + squares
        store_plain(out[2], lane, trace)
        store_plain(out[3], lane, squares)
    for lane in range(GRADIENT, lanes):
        out[2, LAPLACIAN] -= out[3, lane]


@jitable
def ferminet(
    weights: Arrays, sizes: ndarray, features: Arrays, out: ndarray, room: Arrays, of_dets: Arrays
) -> None:
    """Fill in `out` [blocks, determinants, 4, lanes], block by block."""
    pair_kernels, pair_biases, kernels, shared_kernels, biases = weights[:5]
    (inputs, pair_inputs, envelopes), n, n_up, is_jet = features, sizes[0], sizes[1], sizes[2] > 0
    rows, new, means, common, pairs, new_pairs, values, orbitals = room
    # The rows are the inputs, then the pairs' means, and then the electrons' stream.
    first_mean, first_hidden = inputs.shape[1], len(rows) - len(new)
    local = pairs.shape[1] // (n * n) * is_jet
    of_dets[2][:] = 0
    for block in range(len(out)):
        _spread_inputs(inputs[block], rows, n, is_jet)
        skips = len(pairs) == pair_inputs.shape[1]
        for f in range(len(pairs) * skips):
            pairs[f, :] = 0
            jets.add(pairs[f], 0, pair_inputs[block, f], 0, pairs.shape[1], 1.0)
        for layer in range(len(kernels)):
            before, of_pairs = pairs if layer else pair_inputs[block], (pairs, new_pairs, values)
            _pair_layer(
                pair_kernels[layer], pair_biases[layer], before, of_pairs, skips or layer > 0, local
            )
            _pair_means(pairs, rows[first_mean:first_hidden], n, n_up, is_jet)
            seen = rows[first_mean:] if layer else rows[:first_hidden]
            own = kernels[layer], shared_kernels[layer], biases[layer]
            _electron_layer(
                own, seen, rows[first_hidden:], (new, means, common, values), n_up, is_jet
            )
        _orbitals(weights[5:], rows, envelopes[block], orbitals, sizes)
        for d in range(out.shape[1]):
            _determinant(orbitals[d * n : (d + 1) * n], out[block, d], of_dets, is_jet)
