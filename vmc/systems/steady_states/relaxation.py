"""How slowly a Lindblad equation relaxes. A density matrix is off by |L rho| over that rate."""

import warnings

import jax.numpy as jnp
import numpy as np
from scipy.linalg import LinAlgWarning, lu_factor, lu_solve
from scipy.sparse import csr_array

from vmc.operators.pauli import Term
from vmc.operators.terms import Terms
from vmc.spaces.spins import SpinSpace

MOST_SITES_TO_SOLVE = 6
"""The matrix of so many sites takes about two seconds to factorise."""
_N_ITERATIONS = 12
_ROUNDING = 1e-11


def slowest_rate(lindbladian: Terms) -> float:
    """Return the least |L rho| / |rho| of a traceless rho: 0 if there are several steady states."""
    matrix, side = _on_hermitian_matrices(lindbladian), 2 ** (lindbladian.n_sites // 2)
    fastest, diagonal = np.abs(matrix).sum(axis=1).max(), np.arange(side) * (side + 1)
    # L rho has no trace, so this parts the identity from all else, and lifts it out of the way.
    matrix[:, diagonal] -= matrix[:, diagonal].mean(axis=1, keepdims=True)
    matrix[np.ix_(diagonal, diagonal)] += fastest / side
    with warnings.catch_warnings(action="ignore", category=LinAlgWarning):
        factors = lu_factor(matrix, overwrite_a=True)
    if np.abs(np.diag(factors[0])).min() <= _ROUNDING * fastest:
        return 0.0
    vector = np.random.default_rng(0).normal(size=len(matrix))
    for _ in range(_N_ITERATIONS):
        vector = lu_solve(factors, lu_solve(factors, vector / np.linalg.norm(vector), trans=1))
    rate = float(np.linalg.norm(vector) ** -0.5)
    return rate if rate > _ROUNDING * fastest else 0.0


def _on_hermitian_matrices(lindbladian: Terms) -> np.ndarray:
    """Return L as a real matrix, which acts on Re rho + Im rho."""
    n_sites, states = lindbladian.n_sites, SpinSpace(lindbladian.n_sites).all_states()
    _, others, elements = map(np.asarray, lindbladian.connections(jnp.asarray(states)))
    rows, slots = np.nonzero(elements)
    columns = (others[rows, slots] < 0) @ 2 ** np.arange(n_sites)[::-1]
    matrix = csr_array((elements[rows, slots], (rows, columns)), (len(states), len(states)))
    transposed = np.arange(len(states)).reshape(2 ** (n_sites // 2), -1).T.ravel()
    return (matrix.real + matrix.imag[:, transposed]).toarray()


def rates_on_sites(jumps: list[list[Term]], n_sites: int) -> np.ndarray:
    """Return the total rate of the jumps that act on each site."""
    rates = np.zeros(n_sites)
    for jump in jumps:
        sites = list({site for _, _, jump_sites in jump for site in jump_sites})
        rates[sites] += 2 * sum(abs(weight) ** 2 for weight, _, _ in jump)
    return rates


def likely_slowest_rate(jumps: list[list[Term]], n_sites: int, energy_scale: float) -> float:
    """Estimate that rate for a system that is too large to solve."""
    # Dephasing relaxes no population.
    flipping = [jump for jump in jumps if any(letters.strip("z") for _, letters, _ in jump)]
    # A spin's coherence decays at half the rate of its jumps.
    rates = rates_on_sites(flipping or jumps, n_sites) / 2
    if flipping and rates.all():
        return float(rates.min())
    # The Hamiltonian must carry the rest to the jumps. Strong ones stall it, and then it diffuses.
    strongest = rates.max() or 1.0
    return float(min(rates.mean(), energy_scale**2 / strongest) / n_sites**2)
