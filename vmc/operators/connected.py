"""Operators that list their connected configurations, as NetKet's discrete ones do."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.errors import InputError
from vmc.operators.base import Operator
from vmc.wavefunction import Wavefunction


class ConnectedOperator:
    """A NetKet operator. The model runs on neither its padding nor its diagonal."""

    def __init__(self, operator: Any) -> None:
        self._max_connected = operator.max_conn_size
        self._dtype = jnp.result_type(operator.dtype, jnp.float64)
        try:
            self._operator, self._traceable = operator.to_jax_operator(), True
        except (AttributeError, NotImplementedError):
            self._operator, self._traceable = operator, False

    def connected(self, x: Array) -> tuple[Array, Array]:
        """Return x' [n, m, sites] and <x|A|x'> [n, m], with zeros as padding."""
        if self._traceable:
            others, elements = self._operator.get_conn_padded(x)
            return others.astype(x.dtype), elements.astype(self._dtype)
        shape = (len(x), self._max_connected)
        others = jax.ShapeDtypeStruct((*shape, x.shape[1]), x.dtype)
        # Bytes, because a callback's thread may not have 64-bit types turned on.
        raw = jax.ShapeDtypeStruct((*shape, self._dtype.itemsize // 8, 8), jnp.uint8)
        others, raw = jax.pure_callback(self._connected_on_host, (others, raw), x)
        parts = jax.lax.bitcast_convert_type(raw, jnp.float64)
        return others, parts @ jnp.array([1, 1j][: parts.shape[-1]])

    def local_values(self, psi: Wavefunction, x: Array) -> Array:
        """Return (A psi)(x) / psi(x)."""
        others, elements = self.connected(x)
        if not elements.size:
            return jnp.zeros(len(x))
        is_diagonal = (others == x[:, None]).all(axis=2)
        ratios = psi.ratios(x, others, (elements != 0) & ~is_diagonal)
        return (elements * jnp.where(is_diagonal, 1, ratios)).sum(axis=1)

    def _connected_on_host(self, x: Array) -> tuple[np.ndarray, np.ndarray]:
        others, elements = self._operator.get_conn_padded(np.asarray(x))
        padding = [(0, 0), (0, self._max_connected - elements.shape[1])]
        raw = np.pad(elements.astype(self._dtype), padding).view(np.uint8)
        others = np.pad(others.astype(x.dtype), [*padding, (0, 0)])
        return others, raw.reshape(len(x), self._max_connected, -1, 8)


def as_operator(operator: Any) -> Operator:
    """Return the engine's form of an operator, which may be a discrete one of NetKet."""
    if hasattr(operator, "local_values"):
        return operator
    if hasattr(operator, "get_conn_padded"):
        return ConnectedOperator(operator)
    raise InputError(
        f"A {type(operator).__name__} is not an operator that vmc can evaluate. Use a discrete "
        "NetKet operator, or an object with a `local_values(psi, x)` method."
    )
