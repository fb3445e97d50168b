"""The function of vmc's CNN, in the flax layers that a NetKet user would write."""

import functools
import math
from typing import Any

import jax
from flax import linen as nn

from vmc.models.convolutions import activation


class PlainCNN(nn.Module):
    """See `vmc.models.cnn.CNN`."""

    size: tuple[int, ...] = (6, 6)
    width: int = 8
    depth: int = 2
    padding: str = "CIRCULAR"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        window = (3,) * len(self.size)
        convolution = functools.partial(
            nn.Conv, self.width, window, padding=self.padding, param_dtype=float
        )
        h = convolution()(x.reshape(-1, *self.size, x.shape[-1] // math.prod(self.size)))
        for _ in range(self.depth):
            inner = convolution()(activation(h))
            h += convolution()(activation(inner)) / self.depth**0.5
        pooled = activation(h).reshape(len(h), -1, self.width).sum(axis=1)
        parts = nn.Dense(2, False, param_dtype=float, kernel_init=nn.initializers.normal(0.02))(
            pooled
        )
        return jax.lax.complex(parts[:, 0], parts[:, 1]).reshape(x.shape[:-1])


def plain_parameters(params: Any, n_axes: int) -> Any:
    """Convert the parameters of vmc's CNN."""

    def converted(leaf: jax.Array) -> jax.Array:
        return leaf.reshape((3,) * n_axes + leaf.shape[1:]) if leaf.ndim == 3 else leaf

    return {name.replace("Lattice", ""): jax.tree.map(converted, p) for name, p in params.items()}
