"""What the exchanges of spins say about its pairs."""

import itertools

import numpy as np

from vmc.operators.terms import Terms
from vmc.operators.transitions import transitions
from vmc.systems.base import System
from vmc.systems.lattices import Bonds
from vmc.systems.sign_rule import best_sign_rule


def exchange_matrix(system: System, n_sites: int) -> np.ndarray:
    """Return the real parts of the exchanges' elements, in units of the largest."""
    matrix = np.zeros((n_sites, n_sites), complex)
    listed = transitions(system.hamiltonian) if isinstance(system.hamiltonian, Terms) else []
    for each in itertools.chain(*listed):
        if each.steps == (1, -1):
            matrix[each.sites] = each.strength * each.phase
    return (matrix + matrix.conj().T).real / (np.abs(matrix).max() or 1)


def antiferromagnetic_signs(exchanges: np.ndarray) -> np.ndarray:
    """Return the sign rule that makes them positive, as singlets want, if H has one built in."""
    pairs = np.argwhere(np.triu(exchanges))
    return best_sign_rule(len(exchanges), Bonds(pairs, -exchanges[*pairs.T]))[0]
