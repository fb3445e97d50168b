"""Sums over fixed sets of rows."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.parallel import devices


def segment_sums(rows: Array, segments: np.ndarray, count: int) -> Array:
    """Add up the rows [k, n] of each of `count` segments. Their numbers [k] must be sorted."""
    if not devices.planned().is_gpu:
        return jax.ops.segment_sum(rows, segments, count, indices_are_sorted=True)
    # A GPU's scatter is slow. So segments of about one length are gathered together, with padding.
    lengths = np.bincount(segments, minlength=count)
    starts, widths = np.cumsum(lengths) - lengths, 4 ** np.ceil(np.log2(lengths.clip(1)) / 2)
    sums = []
    for width in np.unique(widths):
        chosen = widths == width
        offsets = np.arange(lengths[chosen].max())
        is_inside = offsets < lengths[chosen, None]
        places = np.where(is_inside, starts[chosen, None] + offsets, len(rows))
        sums.append(rows.at[places].get(mode="fill", fill_value=0).sum(axis=1))
    return jnp.concatenate(sums)[np.argsort(np.argsort(widths, kind="stable"))]
