"""An operator's sparse matrix between listed configurations, which a hash of 64 bits finds."""

from collections.abc import Iterator

import jax
import numpy as np
from scipy.sparse import csr_array, vstack

from vmc.operators.base import DiscreteOperator
from vmc.operators.terms import Terms

_ROWS_IN_A_CHUNK = 1024


def hashes(x: np.ndarray) -> np.ndarray:
    """[..., sites] -> [...]"""
    return (x.astype(int) * np.random.default_rng(0).integers(2**63, size=x.shape[-1])).sum(-1)


def _chunks(states: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the number of real rows of each. All have one shape, so that they compile once."""
    size = min(_ROWS_IN_A_CHUNK, len(states))
    for start in range(0, len(states), size or 1):
        chunk = states[start : start + size]
        yield len(chunk), np.resize(chunk, (size, chunk.shape[1]))


def _hashed_rows(operator: DiscreteOperator, x: np.ndarray) -> tuple[jax.Array, jax.Array]:
    _, others, elements = operator.connections(x)  # type: ignore[arg-type]
    return hashes(others), elements  # type: ignore[arg-type, return-value]


_hashed_rows_of_terms = jax.jit(_hashed_rows)


def matrix_of(operator: DiscreteOperator, rows: np.ndarray, columns: np.ndarray) -> csr_array:
    """Return <row|A|column>. What leads to other configurations is left out."""
    hashed = jax.jit(lambda x: _hashed_rows(operator, x))
    if isinstance(operator, Terms):
        hashed = jax.tree_util.Partial(_hashed_rows_of_terms, operator.rows)  # type: ignore[assignment]
    keys = np.hstack([hashes(columns[:0]), *(hashes(x[:count]) for count, x in _chunks(columns))])
    order, blocks = np.argsort(keys).astype(np.int32), [csr_array((0, len(columns)))]
    keys = keys[order]
    for count, chunk in _chunks(rows):
        others, elements = jax.device_get(hashed(chunk))
        row, slot = np.nonzero(elements[:count])
        places = np.searchsorted(keys, others[row, slot]).clip(max=len(keys) - 1)
        is_listed = keys[places] == others[row, slot]
        where = row[is_listed].astype(np.int32), order[places[is_listed]]
        blocks.append(csr_array((elements[row, slot][is_listed], where), (count, len(columns))))
    return vstack(blocks, format="csr")


def reached_from(first: Terms, states: np.ndarray, then: Terms) -> np.ndarray:
    """Return where one operator's rows lead from some states, and where another's lead on to."""
    connections = jax.jit(lambda rows, x: rows.connections(x))
    reached, newest, operator = states[:0], states, first
    while len(newest):
        found = [reached]
        for _, chunk in _chunks(
            np.resize(newest, (max(len(newest), _ROWS_IN_A_CHUNK), states.shape[1]))
        ):
            _, others, elements = jax.device_get(connections(operator.rows, chunk))
            found.append(others[elements != 0])
        firsts = np.unique(hashes(joined := np.concatenate(found)), return_index=True)[1]
        newest, operator = joined[np.sort(firsts[firsts >= len(reached)])], then
        reached = np.concatenate([reached, newest])
    return reached
