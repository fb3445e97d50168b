"""Users' operators, NetKet's among them, by the fastest path that serves them."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vmc.errors import InputError
from vmc.kernels.chunks import map_chunks
from vmc.operators.base import Operator
from vmc.operators.connected import ConnectedOperator, Connections
from vmc.operators.netket_terms import terms_of
from vmc.operators.rows import Rows
from vmc.operators.terms import Terms, Weighted
from vmc.spaces.sites import Levels
from vmc.wavefunction.psi import Wavefunction

UsersOperator = Any
"""An `Operator`, or a discrete operator of NetKet, which is imported only if a user has."""


def as_terms(operator: UsersOperator) -> Terms | None:
    """Return an operator as terms, if it is made of them or is of a known kind of NetKet.

    It reads the operator anew each time, because NetKet's operators can change in place.
    """
    if isinstance(operator, Terms):
        return operator
    found = terms_of(operator)
    return found and _with_tables(found.n_sites, found.levels, tuple(found.strings.items()))


@functools.lru_cache(maxsize=32)
def _with_tables(n_sites: int, levels: Levels, strings: tuple[Weighted, ...]) -> Terms:
    """Equal operators share the tables that `Terms` builds on first use."""
    return Terms(n_sites, levels, strings)


def _if_faster(operator: UsersOperator) -> Terms | None:
    """Models of fermions have no kernels that would repay reading NetKet's operator."""
    return None if hasattr(getattr(operator, "hilbert", None), "n_fermions") else as_terms(operator)


def compilable(operator: UsersOperator) -> Operator:
    """Return the operator as it stands now, in a form that works inside jit."""
    if hasattr(operator, "local_values"):
        return operator
    _require_connections(operator)
    return _if_faster(operator) or ConnectedOperator(operator)


def _require_connections(operator: UsersOperator) -> None:
    if not hasattr(operator, "get_conn_padded"):
        raise InputError(
            f"A {type(operator).__name__} is not an operator that vmc can evaluate. Use a discrete "
            "NetKet operator, or an object with a `local_values(psi, x)` method."
        )


def local_values(psi: Wavefunction, operator: UsersOperator, x: Array) -> Array:
    """Return (A psi)(x) / psi(x), outside jit. New matrix elements need no new compilation."""
    if psi.ansatz.levels is not None and (terms := _if_faster(operator)) is not None:
        return _in_chunks(psi, terms.rows, x)
    if hasattr(operator, "local_values"):
        return _in_chunks_fixed(psi, _ByIdentity(operator), x)
    _require_connections(operator)
    chunks = listed_connections(operator, x, psi.ansatz.chunk_size)
    return jnp.concatenate([_from_connections(chunk, psi) for chunk, _ in chunks])[: len(x)]


def listed_connections(
    operator: UsersOperator, x: Array, chunk_size: int
) -> Iterator[tuple[Connections, np.ndarray]]:
    """Yield equal chunks of a NetKet operator's rows, with their indices in x; -1 is padding."""
    n_chunks = -(-len(x) // chunk_size)
    positions = np.arange(n_chunks * -(-len(x) // n_chunks)).reshape(n_chunks, -1)
    for indices in np.where(positions < len(x), positions, -1):
        rows = np.asarray(x)[indices]
        if not jax.tree_util.all_leaves([operator]):
            others, elements = operator.get_conn_padded(rows)
        else:
            # NetKet's Liouvillian leaves the first row out of its width, and may then cut it.
            with_a_spare = rows[[0, *range(len(rows))]]
            others, elements = (a[1:] for a in operator.get_conn_padded(with_a_spare))
            # The width follows the rows, and each new one would be compiled.
            padding = [(0, 0), (0, 2 ** (elements.shape[1] - 1).bit_length() - elements.shape[1])]
            others, elements = np.pad(others, [*padding, (0, 0)]), np.pad(elements, padding)
        yield Connections(jnp.asarray(rows), others.astype(rows.dtype), elements), indices


class _ByIdentity:
    def __init__(self, operator: Operator) -> None:
        self.operator, self.local_values = operator, operator.local_values

    def __hash__(self) -> int:
        return id(self.operator)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and self.operator is other.operator


def _chunked(psi: Wavefunction, operator: Operator | Rows, x: Array) -> Array:
    return map_chunks(lambda rows: operator.local_values(psi, rows), x, psi.ansatz.chunk_size)


_in_chunks, _in_chunks_fixed = jax.jit(_chunked), jax.jit(_chunked, static_argnums=1)
_from_connections = jax.jit(Connections.local_values)
