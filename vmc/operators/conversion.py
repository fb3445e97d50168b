"""Users' operators, NetKet's among them, by the fastest path that serves them."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from vmc.errors import InputError
from vmc.kernels.chunks import map_chunks
from vmc.operators.base import Operator
from vmc.operators.connected import ConnectedOperator, Connections
from vmc.operators.pauli import PauliSum, Term
from vmc.spaces.foreign import has_spins
from vmc.wavefunction.psi import Wavefunction

UsersOperator = Any
"""An `Operator`, or a discrete operator of NetKet, which is imported only if a user has."""

# A matrix on k sites has up to 4^k Pauli strings.
_MOST_SITES_IN_A_TERM = 4
_PAULI: dict[str, ArrayLike] = {
    "i": np.eye(2),
    "x": [[0, 1], [1, 0]],
    "y": [[0, -1j], [1j, 0]],
    "z": [[1, 0], [0, -1]],
}


def as_pauli_sum(operator: UsersOperator) -> PauliSum | None:
    """Return a NetKet operator on spins one half as Pauli strings, if its kind is known.

    It reads the operator anew each time, because NetKet's operators can change in place.
    """
    if not (_is_netkets(operator) and has_spins(operator.hilbert)):
        return None
    terms = _terms(operator)
    return None if terms is None else _pauli_sum(operator.hilbert.size, tuple(terms))


def compilable(operator: UsersOperator) -> Operator:
    """Return the operator as it stands now, in a form that works inside jit."""
    if hasattr(operator, "local_values"):
        return operator
    _require_connections(operator)
    return as_pauli_sum(operator) or ConnectedOperator(operator)


def _require_connections(operator: UsersOperator) -> None:
    if not hasattr(operator, "get_conn_padded"):
        raise InputError(
            f"A {type(operator).__name__} is not an operator that vmc can evaluate. Use a discrete "
            "NetKet operator, or an object with a `local_values(psi, x)` method."
        )


def local_values(psi: Wavefunction, operator: UsersOperator, x: Array) -> Array:
    """Return (A psi)(x) / psi(x), outside jit. New matrix elements need no new compilation."""
    operator = as_pauli_sum(operator) or operator
    if isinstance(operator, PauliSum):
        return _in_chunks(psi, operator, x)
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
            others, elements = (
                a[1:] for a in operator.get_conn_padded(rows[[0, *range(len(rows))]])
            )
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


def _chunked(psi: Wavefunction, operator: Operator, x: Array) -> Array:
    return map_chunks(lambda rows: operator.local_values(psi, rows), x, psi.ansatz.chunk_size)


_in_chunks, _in_chunks_fixed = jax.jit(_chunked), jax.jit(_chunked, static_argnums=1)
_from_connections = jax.jit(Connections.local_values)
_pauli_sum = functools.lru_cache(maxsize=32)(PauliSum)


def _is_netkets(operator: UsersOperator) -> bool:
    """A user's subclass may have changed what the operator does."""
    return type(operator).__module__.startswith("netket.") and hasattr(operator, "get_conn_padded")


def _terms(operator: UsersOperator) -> list[Term] | None:
    def has(*names: str) -> bool:
        return _is_netkets(operator) and all(hasattr(operator, name) for name in names)

    if has("h", "J", "edges"):
        j, h, sites = complex(operator.J), complex(operator.h), range(operator.hilbert.size)
        bonds: list[Term] = [(j, "zz", tuple(e)) for e in np.asarray(operator.edges).tolist()]
        return bonds + [(-h, "x", (site,)) for site in sites]
    if has("operators", "weights"):
        pairs = zip(np.asarray(operator.weights).tolist(), operator.operators, strict=True)
        return [_term(weight, string.lower(), range(len(string))) for weight, string in pairs]
    if has("operators", "acting_on", "constant"):
        if max(map(len, operator.acting_on), default=0) > _MOST_SITES_IN_A_TERM:
            return None
        return [(complex(operator.constant), "", ())] + [
            _term(weight, letters, sites)
            for matrix, sites in zip(operator.operators, operator.acting_on, strict=True)
            for weight, letters in _strings(_dense(matrix).tobytes(), len(sites))
        ]
    if has("operators", "coefficients"):
        parts, factors = map(_terms, operator.operators), np.asarray(operator.coefficients).tolist()
        terms: list[Term] = []
        for factor, part in zip(factors, parts, strict=True):
            if part is None:
                return None
            terms += [(factor * weight, letters, sites) for weight, letters, sites in part]
        return terms
    return None


def _term(weight: complex, letters: str, sites: Iterable[int]) -> Term:
    kept = tuple(int(site) for site, letter in zip(sites, letters, strict=True) if letter != "i")
    return weight, letters.replace("i", ""), kept


def _dense(matrix: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, complex)


@functools.lru_cache(maxsize=4096)
def _strings(matrix_bytes: bytes, n_sites: int) -> list[tuple[complex, str]]:
    """Return the weights Tr(P M) / 2^k of the Pauli strings P in a matrix M on k sites."""
    matrix = np.frombuffer(matrix_bytes, complex)
    found = []
    for letters in itertools.product(_PAULI, repeat=n_sites):
        string = functools.reduce(np.kron, [np.asarray(_PAULI[letter]) for letter in letters])
        if weight := complex(np.vdot(string, matrix)) / 2**n_sites:
            found.append((weight, "".join(letters)))
    return found
