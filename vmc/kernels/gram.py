"""The Gram matrix of log-derivatives O = a (x) g. See `vmc.preconditioners.gram`."""

import numpy as np
from numba.extending import register_jitable
from numpy import ndarray

from vmc.kernels.flips import Arrays

TILE = 128


# np.dot needs Numba's runtime, though with `out` it allocates nothing.
@register_jitable(error_model="numpy")
def add_gram(
    inputs: Arrays, gradients: Arrays, share: ndarray, gram: ndarray, work: Arrays
) -> None:
    """Add (a b^T) o (g h^T), which must be Hermitian, on this rank's tiles.

    Only tiles of the lower triangle are computed, and the two products of a tile are
    multiplied while they are in the cache.
    """
    (a, b), (g, h), rank, n_ranks = inputs, gradients, share[0], share[1]
    n, tile = len(gram), 0
    for top in range(0, n, TILE):
        for left in range(0, top + 1, TILE):
            tile += 1
            if tile % n_ranks != rank:
                continue
            height, width = min(TILE, n - top), min(TILE, n - left)
            first = work[0][: height * width].reshape(height, width)
            second = work[1][: height * width].reshape(height, width)
            np.dot(a[top : top + height], b[left : left + width].T, first)
            np.dot(g[top : top + height], h[left : left + width].T, second)
            for i in range(height):
                row = gram[top + i, left : left + width]
                for j in range(width):
                    second[i, j] *= first[i, j]
                    row[j] += second[i, j]
            for j in range(width if left < top else 0):
                row = gram[left + j, top : top + height]
                for i in range(height):
                    row[i] += np.conj(second[i, j])
