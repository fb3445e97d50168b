"""A convolution over any table of neighbours. See `vmc.models.cnn`."""

from numpy import ndarray

from vmc.kernels.ffi import jitable
from vmc.kernels.simd import LANES, broadcast, load, store

CELLS_AT_ONCE = 6
"""With 256-bit registers, the sums of this many cells just fit in them."""


@jitable
def convolve(x: ndarray, neighbours: ndarray, kernel: ndarray, out: ndarray) -> None:
    """out[n, cell] = sum over k of x[n, neighbours[cell, k]] @ kernel[k].

    The rows of `neighbours` are padded to whole blocks, and the outputs to whole vectors.
    """
    n_taps, n_in, n_out = kernel.shape
    n_cells = out.shape[1]
    for n in range(len(x)):
        for cell in range(0, n_cells, CELLS_AT_ONCE):
            for lane in range(0, n_out, LANES):
                s0 = s1 = s2 = s3 = s4 = s5 = broadcast(out.dtype.type(0))
                for k in range(n_taps):
                    x0, x1 = x[n, neighbours[cell, k]], x[n, neighbours[cell + 1, k]]
                    x2, x3 = x[n, neighbours[cell + 2, k]], x[n, neighbours[cell + 3, k]]
                    x4, x5 = x[n, neighbours[cell + 4, k]], x[n, neighbours[cell + 5, k]]
                    for c in range(n_in):
                        w = load(kernel, (k * n_in + c) * n_out + lane)
                        s0, s1 = w * broadcast(x0[c]) + s0, w * broadcast(x1[c]) + s1
                        s2, s3 = w * broadcast(x2[c]) + s2, w * broadcast(x3[c]) + s3
                        s4, s5 = w * broadcast(x4[c]) + s4, w * broadcast(x5[c]) + s5
                for i, total in enumerate((s0, s1, s2, s3, s4, s5)):
                    if cell + i < n_cells:
                        store(out, (n * n_cells + cell + i) * n_out + lane, total)
