"""The exact ground state of a small system."""

import jax
import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.sparse.linalg import eigsh

from vmc.objectives.examples import Examples
from vmc.systems.base import System


def ground_state(system: System) -> Examples:
    """Diagonalise. A row's weight is |amplitude|, between what fidelity and energy would ask."""
    states = system.space.all_states()

    def labels(x: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(x).view(f"V{x.shape[-1] * x.itemsize}")[..., 0]

    order, blocks, connections = (
        np.argsort(labels(states)),
        [],
        jax.jit(system.hamiltonian.connections),
    )
    for chunk in np.array_split(states, -(-len(states) // 1024)):
        _, others, elements = jax.device_get(connections(chunk))
        rows, slots = np.nonzero(elements)
        columns = order[np.searchsorted(labels(states), labels(others[rows, slots]), sorter=order)]
        blocks.append(
            csr_array((elements[rows, slots], (rows, columns)), (len(chunk), len(states)))
        )
    matrix, start = vstack(blocks), np.random.default_rng(0).normal(size=len(states))
    _, vectors = (
        np.linalg.eigh(matrix.toarray())
        if len(states) < 64
        else eigsh(matrix, 1, which="SA", v0=start)
    )
    sizes = np.abs(vectors[:, 0])
    kept = sizes > 1e-9 * sizes.max()
    return Examples(states[kept], np.log(vectors[kept, 0] + 0j), sizes[kept])
