"""Operators that list their connected configurations, as NetKet's discrete ones do."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.operators.local_terms import LocalTerms
from vmc.wavefunction.psi import Wavefunction


class Connections(NamedTuple):
    """Rows of an operator's matrix. The model runs on neither their padding nor their diagonal."""

    x: Array
    """[n, sites]"""
    others: Array
    """x', [n, m, sites]"""
    elements: Array
    """<x|A|x'>, [n, m], with zeros as padding."""

    def local_values(self, psi: Wavefunction) -> Array:
        """Return (A psi)(x) / psi(x)."""
        if not self.elements.size:
            return jnp.zeros(len(self.x), self.elements.dtype)
        return self.local_terms(psi).total

    def local_terms(self, psi: Wavefunction) -> LocalTerms:
        """Return the parts of `local_values`."""
        is_diagonal = (self.others == self.x[:, None]).all(axis=2)
        ratios = psi.ratios(self.x, self.others, (self.elements != 0) & ~is_diagonal)
        return LocalTerms(
            (self.elements * is_diagonal).sum(axis=1),
            self.elements * ~is_diagonal,
            ratios,
            lambda chosen: self.others[jnp.arange(len(chosen)), chosen],
        )


class ConnectedOperator:
    """A discrete NetKet operator."""

    def __init__(self, operator: Any) -> None:
        self._max_connected = operator.max_conn_size
        self._dtype = jnp.result_type(operator.dtype, jnp.float64)
        try:
            self._operator, self._traceable = operator.to_jax_operator(), True
        except (AttributeError, NotImplementedError):
            self._operator, self._traceable = operator, False

    def connections(self, x: Array) -> Connections:
        if self._traceable:
            others, elements = self._operator.get_conn_padded(x)
            return Connections(x, others.astype(x.dtype), elements.astype(self._dtype))
        shape = (len(x), self._max_connected)
        others = jax.ShapeDtypeStruct((*shape, x.shape[1]), x.dtype)
        # Bytes, because a callback's thread may not have 64-bit types turned on.
        raw = jax.ShapeDtypeStruct((*shape, self._dtype.itemsize // 8, 8), jnp.uint8)
        others, raw = jax.pure_callback(self._connected_on_host, (others, raw), x)
        parts = jax.lax.bitcast_convert_type(raw, jnp.float64)
        return Connections(x, others, parts @ jnp.array([1, 1j][: parts.shape[-1]]))

    def local_values(self, psi: Wavefunction, x: Array) -> Array:
        """Return (A psi)(x) / psi(x)."""
        return self.connections(x).local_values(psi)

    def _connected_on_host(self, x: Array) -> tuple[np.ndarray, np.ndarray]:
        others, elements = self._operator.get_conn_padded(np.asarray(x))
        padding = [(0, 0), (0, self._max_connected - elements.shape[1])]
        raw = np.pad(elements.astype(self._dtype), padding).view(np.uint8)
        others = np.pad(others.astype(x.dtype), [*padding, (0, 0)])
        return others, raw.reshape(len(x), self._max_connected, -1, 8)
