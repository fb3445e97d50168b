"""Runs a flax nnx module as a linen one, with its linear layers in sight."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from flax import nnx
from jax import Array

from vmc.errors import InputError
from vmc.wavefunction.layers import Layer, Path, identity_kernel, tap


@dataclass(frozen=True, eq=False)
class _Parts:
    graph: Any
    state: Any
    """Flat: pairs of a path and a variable."""


def _name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


class FromNNX(nn.Module):
    """Keeps parameters under their dotted paths, and other variables in the collection "nnx"."""

    parts: _Parts

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Return the nnx module's output."""
        state, mutable = [], {}
        for path, variable in self.parts.state:
            if not isinstance(variable, nnx.Variable):
                state.append((path, variable))
                continue
            value = variable.get_value()
            if isinstance(variable, nnx.Param):
                value = self.param(_name(path), lambda key, value=value: jnp.asarray(value))
            elif not isinstance(variable, nnx.RngState):
                collection = "batch_stats" if isinstance(variable, nnx.BatchStat) else "nnx"
                mutable[path] = self.variable(collection, _name(path), jnp.asarray, value)
                value = mutable[path].value
            state.append((path, variable.replace(value)))
        module = nnx.merge(self.parts.graph, nnx.from_flat_state(state))
        tap_layers(module, lambda path: (_name(path),))
        output = module(x)
        for path, variable in nnx.to_flat_state(nnx.state(module)):
            if path in mutable and mutable[path].is_mutable() and not self.is_initializing():
                mutable[path].value = variable.get_value()
        return output


def tap_layers(module: Any, place: Callable[[tuple[Any, ...]], Path]) -> None:
    """Show an nnx module's linear layers to derivatives. `place` maps its paths to the params'."""
    for path, layer in nnx.iter_modules(module):
        bias = place((*path, "bias")) if getattr(layer, "use_bias", False) else None
        paths = place((*path, "kernel")), bias
        if isinstance(layer, nnx.Linear):
            layer.dot_general = _tapped(layer.dot_general, paths, "dense")
        elif isinstance(layer, nnx.Conv) and layer.feature_group_count == 1:
            layer.conv_general_dilated = _tapped(layer.conv_general_dilated, paths, "convolution")


def _tapped(product: Callable[..., Array], paths: tuple[Path, Path | None], kind: str) -> Any:
    def call(x: Array, kernel: Array, *args: Any, **kwargs: Any) -> Array:
        def inputs() -> Array:
            if kind == "dense":
                return x
            return product(x, identity_kernel(kernel).astype(x.dtype), *args, **kwargs)

        n_outputs = kernel.shape[-1]
        layer = Layer(*paths, kernel.size // n_outputs, n_outputs, kind)
        return tap(layer, inputs, product(x, kernel, *args, **kwargs))

    return call


def as_linen(model: Any) -> nn.Module:
    """Return a linen module as it is, and wrap an nnx one."""
    if isinstance(model, nn.Module):
        return model
    if not isinstance(model, nnx.Module):
        raise InputError(f"The model is a {type(model).__name__}, but it must be a flax module.")
    graph, state = nnx.split(model)
    return FromNNX(_Parts(graph, list(nnx.to_flat_state(state))))
