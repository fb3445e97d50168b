"""Operators on a density matrix of N spins, as Pauli strings on the 2N of its row and column."""

import itertools
from collections.abc import Iterable, Sequence

from vmc.errors import InputError
from vmc.operators.conversion import UsersOperator, as_pauli_sum
from vmc.operators.pauli import PauliSum, Term


def terms_of(operator: UsersOperator, n_sites: int) -> list[Term]:
    """Return the strings of a `PauliSum`, or of a NetKet operator on so many spins."""
    found = operator if isinstance(operator, PauliSum) else as_pauli_sum(operator)
    if found is None or found.n_sites != n_sites:
        raise InputError(
            f"An operator of a steady state must act on its {n_sites} spins one half, and be a "
            "vmc.PauliSum or a NetKet operator whose terms act on up to 4 sites each."
        )
    return [(weight, letters.lower(), sites) for weight, letters, sites in found.terms]


def on_rows(operator: UsersOperator, n_sites: int) -> PauliSum:
    """Return rho -> A rho. Its local values on the diagonal average to Tr rho A."""
    return PauliSum(2 * n_sites, terms_of(operator, n_sites))


def _product(left: Term, right: Term) -> Term:
    weight, factors = left[0] * right[0], dict(zip(left[2], left[1], strict=True))
    for site, second in zip(right[2], right[1], strict=True):
        first = factors.pop(site, None)
        if first is None:
            factors[site] = second
        elif first != second:
            (factors[site],) = set("xyz") - {first, second}
            weight *= 1j if first + second in "xyzx" else -1j
    return weight, "".join(factors.values()), tuple(factors)


def _products(left: Iterable[Term], right: Iterable[Term]) -> list[Term]:
    return list(itertools.starmap(_product, itertools.product(left, right)))


def _scaled(factor: complex, terms: Iterable[Term]) -> list[Term]:
    return [(factor * weight, letters, sites) for weight, letters, sites in terms]


def commutator(left: list[Term], right: list[Term]) -> list[Term]:
    """Return the strings of [left, right], of which some may cancel."""
    return _products(left, right) + _scaled(-1, _products(right, left))


def lindbladian(n_sites: int, hamiltonian: list[Term], jumps: Sequence[list[Term]]) -> PauliSum:
    """Return rho -> -i [H, rho] + sum_J (J rho J^H - {J^H J, rho} / 2)."""

    def on_columns(terms: list[Term]) -> list[Term]:
        """Multiplying from the right applies the transpose, and that of sigma^y is -sigma^y."""
        return [
            (weight * (-1) ** letters.count("y"), letters, [site + n_sites for site in sites])
            for weight, letters, sites in terms
        ]

    terms = _scaled(-1j, hamiltonian) + _scaled(1j, on_columns(hamiltonian))
    for jump in jumps:
        adjoint = [(complex(weight).conjugate(), letters, sites) for weight, letters, sites in jump]
        loss = _scaled(-0.5, _products(adjoint, jump))
        terms += _products(jump, on_columns(adjoint)) + loss + on_columns(loss)
    return PauliSum(2 * n_sites, terms)
