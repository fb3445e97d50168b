"""The exact low states of a small system."""

import jax
import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array, vstack
from scipy.sparse.linalg import LinearOperator, eigsh

from vmc.errors import InputError
from vmc.objectives.examples import Examples
from vmc.spaces.base import MAX_LISTED_STATES, Continuum
from vmc.systems.base import System

_MOST_STATES_FOR_A_DENSE_SOLVE, _ROWS_IN_A_CHUNK = 512, 1024
_MOST_ELEMENTS = 300_000_000


def _matrix(system: System, states: np.ndarray) -> csr_array:
    """Find each connected configuration among the states by a hash of 64 bits."""
    weights = np.random.default_rng(0).integers(2**63, size=states.shape[1])

    @jax.jit
    def hashed(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        _, others, elements = system.hamiltonian.connections(x)
        return (others.astype(int) * weights).sum(-1), elements

    size = min(_ROWS_IN_A_CHUNK, len(states))
    chunks = [states[start : start + size] for start in range(0, len(states), size)]
    keys = np.concatenate([chunk.astype(int) @ weights for chunk in chunks])
    order, blocks = np.argsort(keys).astype(np.int32), []
    keys = keys[order]
    for chunk in chunks:
        others, elements = jax.device_get(hashed(np.resize(chunk, (size, chunk.shape[1]))))
        rows, slots = np.nonzero(elements[: len(chunk)])
        columns = order[np.searchsorted(keys, others[rows, slots])]
        blocks.append(
            csr_array(
                (elements[rows, slots], (rows.astype(np.int32), columns)), (len(chunk), len(states))
            )
        )
    return vstack(blocks, format="csr")


def _lowest(matrix: csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Lanczos would miss the copies of a level, so each state is lifted away once it is found."""
    if (size := matrix.shape[0]) <= _MOST_STATES_FOR_A_DENSE_SOLVE:
        return eigh(matrix.toarray(), subset_by_index=(0, count - 1))
    rng, vectors, energies = (
        np.random.default_rng(0),
        np.zeros((size, 0), matrix.dtype),
        list[float](),
    )
    width = 2 * abs(matrix).sum(axis=1).max() or 1.0

    def lifted(v: np.ndarray) -> np.ndarray:
        # ARPACK loses an eigenvalue of exactly 0, so all are moved below it.
        return matrix @ v + width * (vectors @ (v.conj() @ vectors).conj() - v)

    for _ in range(count):
        operator = LinearOperator(matrix.shape, lifted, dtype=matrix.dtype)
        _, found = eigsh(operator, 1, which="SA", v0=rng.normal(size=size), tol=1e-11)
        vectors, energies = (
            np.hstack([vectors, found]),
            [*energies, np.vdot(found, matrix @ found).real],
        )
    return np.array(energies), vectors


def ground_state(system: System) -> Examples:
    """Diagonalise. A row's weight is |amplitude|, between what fidelity and energy would ask."""
    states = system.space.all_states()
    vector = _lowest(_matrix(system, states), 1)[1][:, 0]
    kept = (sizes := np.abs(vector)) > 1e-9 * np.abs(vector).max()
    return Examples(states[kept], np.log(vector[kept] + 0j), sizes[kept])


def lowest_energies(system: System) -> list[float]:
    """Return one for each of the system's wanted states, rising."""
    space = system.space
    if isinstance(space, Continuum) or system.operator is not system.hamiltonian:
        raise InputError(
            "Exact energies are for a closed system on basis states, with one Hamiltonian."
        )
    if space.n_states > MAX_LISTED_STATES or space.n_states * system.n_connected > _MOST_ELEMENTS:
        raise InputError(
            f"This system is too large to diagonalise: the limits are {MAX_LISTED_STATES:,} states "
            f"and about {_MOST_ELEMENTS:,} matrix elements."
        )
    return sorted(_lowest(_matrix(system, space.all_states()), system.n_levels)[0].tolist())
