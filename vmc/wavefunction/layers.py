"""Lets derivatives see into a model's linear layers: what goes in, and what comes out."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array
from jax.extend.core import get_opaque_trace_state

Path = tuple[str, ...]


class Layer(NamedTuple):
    """outputs = inputs @ kernel + bias, with the kernel reshaped to [n_inputs, n_outputs]."""

    kernel: Path
    bias: Path | None
    n_inputs: int
    n_outputs: int
    kind: str


Listener = Callable[[Layer, Callable[[], Array], Array], Array]
"""Gets a layer, a function that returns its inputs, and its outputs; returns new outputs."""

_listening: ContextVar[tuple[Listener, Any] | None] = ContextVar("listening", default=None)


def tap(layer: Layer, inputs: Callable[[], Array], outputs: Array) -> Array:
    """Show one use of a layer to whoever listens, and return the outputs to go on with."""
    listening = _listening.get()
    # Values inside scan, vmap, remat or jit cannot be carried out of it.
    if listening is None or listening[1] != get_opaque_trace_state():
        return outputs
    token = _listening.set(None)
    try:
        return listening[0](layer, inputs, outputs)
    finally:
        _listening.reset(token)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Pass each use of a linear layer within the block to `listener`."""
    token = _listening.set((listener, get_opaque_trace_state()))
    try:
        with nn.intercept_methods(_tap_linen):
            yield
    finally:
        _listening.reset(token)


def identity_kernel(kernel: Array) -> Array:
    """Return the kernel with which a convolution outputs its own windows."""
    size = math.prod(kernel.shape[:-1])
    return jnp.eye(size, dtype=kernel.real.dtype).reshape(*kernel.shape[:-1], size)


def _tap_linen(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    outputs, module = call(*args, **kwargs), context.module
    is_dense = isinstance(module, nn.Dense | nn.DenseGeneral)
    is_linear = is_dense or isinstance(module, nn.Conv) or hasattr(module, "windows")
    if not (is_linear and context.method_name == "__call__"):
        return outputs
    is_grouped = getattr(module, "feature_group_count", 1) != 1
    if is_grouped or not module.has_variable("params", "kernel"):
        return outputs
    x, kernel = (*args, *kwargs.values())[0], nn.meta.unbox(module.get_variable("params", "kernel"))

    def inputs() -> Any:
        if hasattr(module, "windows"):
            return module.windows(x)
        if not isinstance(module, nn.Conv):
            return x
        identity = identity_kernel(kernel)
        twin = module.clone(parent=None, features=identity.shape[-1], use_bias=False, mask=None)
        return twin.apply({"params": {"kernel": identity}}, x)

    n_outputs = int(np.prod(module.features))
    bias = (*module.path, "bias") if module.has_variable("params", "bias") else None
    kind = "dense" if is_dense else "convolution"
    layer = Layer((*module.path, "kernel"), bias, kernel.size // n_outputs, n_outputs, kind)
    return tap(layer, inputs, outputs)
