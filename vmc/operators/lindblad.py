"""Operators on a density matrix of N spins, as terms on the 2N of its row and column."""

from collections.abc import Sequence

from vmc.errors import InputError
from vmc.operators.conversion import UsersOperator, as_terms
from vmc.operators.terms import Terms
from vmc.spaces.sites import SPINS


def on_spins(operator: UsersOperator, n_sites: int) -> Terms:
    """Return terms, or a NetKet operator, if it acts on so many spins one half."""
    found = as_terms(operator)
    if found is None or (found.n_sites, found.levels) != (n_sites, SPINS):
        raise InputError(
            f"An operator of a steady state must act on its {n_sites} spins one half, and be made "
            "of terms, or be a NetKet operator whose terms act on up to 8 sites each."
        )
    return found


def on_rows(operator: UsersOperator, n_sites: int) -> Terms:
    """Return rho -> A rho. Its local values on the diagonal average to Tr rho A."""
    return Terms(2 * n_sites, SPINS, on_spins(operator, n_sites).strings.items())


def _on_columns(operator: Terms) -> Terms:
    """Return rho -> rho A."""
    n_sites = operator.n_sites
    return Terms(2 * n_sites, SPINS, operator.transposed().moved(range(n_sites, 2 * n_sites)))


def lindbladian(hamiltonian: Terms, jumps: Sequence[Terms]) -> Terms:
    """Return rho -> -i [H, rho] + sum_J (J rho J^H - {J^H J, rho} / 2)."""
    n_sites = hamiltonian.n_sites
    parts = [-1j * on_rows(hamiltonian, n_sites), 1j * _on_columns(hamiltonian)]
    for jump in jumps:
        loss = -0.5 * jump.H @ jump
        parts += on_rows(jump, n_sites) @ _on_columns(jump.H), on_rows(loss, n_sites)
        parts.append(_on_columns(loss))
    return parts[0].sum_of(parts)
