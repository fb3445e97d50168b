"""Whether a Lindblad equation has one steady state. With more, a run ends in any mixture of them.

There are several exactly if two orthogonal subspaces are each closed under the Hamiltonian and the
jumps (Schirmer and Wang, 2010). Rules decide that for most systems of any size.
"""

import collections
import itertools

import numpy as np
from scipy.linalg import expm

from vmc.operators.invariance import Invariance
from vmc.operators.pauli import PauliSum, Term

_ROUNDING = 1e-11

String = frozenset[tuple[int, str]]
"""A product of Pauli matrices, as pairs of a site and a letter."""


def is_unique(hamiltonian: list[Term], jumps: list[list[Term]], n_sites: int) -> bool | None:
    """Return None where no rule decides."""
    energy, *others = (_strings(terms) for terms in (hamiltonian, *jumps))
    if _resets_every_spin(others, n_sites) or _dephases_and_turns_all(energy, others, n_sites):
        return True
    if _conserves_a_string([energy, *others], n_sites):
        return False
    if any(_conserves_total_spin([hamiltonian, *jumps], n_sites, axis) for axis in "xyz"):
        return False
    return None


def _strings(terms: list[Term]) -> dict[String, complex]:
    """Return the weight of each distinct string, without those that cancel."""
    weights: dict[String, complex] = collections.defaultdict(complex)
    for weight, letters, sites in terms:
        weights[frozenset(zip(map(int, sites), letters, strict=True))] += weight
    least = _ROUNDING * max((abs(weight) for weight, _, _ in terms), default=0)
    return {string: weight for string, weight in weights.items() if abs(weight) > least}


def _resets_every_spin(jumps: list[dict[String, complex]], n_sites: int) -> bool:
    """A jump on one spin whose square is 0 lowers it along some axis.

    If each spin has one, every closed subspace holds the state with all spins lowered.
    """
    reset = set()
    for jump in jumps:
        sites = {site for string in jump for site, _ in string}
        weights = np.array([*jump.values()])
        if len(sites) == 1 and frozenset() not in jump:
            squared = abs(weights @ weights)
            reset |= sites if squared < _ROUNDING * np.sum(abs(weights) ** 2) else set()
    return len(reset) == n_sites


def _dephases_and_turns_all(
    hamiltonian: dict[String, complex], jumps: list[dict[String, complex]], n_sites: int
) -> bool:
    """Dephasing closes only spans of basis states, and a field on each spin links all of those."""
    factors = [factor for jump in jumps for string in jump for factor in string]
    dephased = {site for jump in jumps for site, _ in _only_factor(jump)}
    if len(dephased) < n_sites or any(letter != "z" for _, letter in factors):
        return False
    flips = collections.Counter(
        tuple(site for site, letter in string if letter != "z") for string in hamiltonian
    )
    # The elements of several strings that flip the same spin could cancel.
    return all(flips[(site,)] == 1 for site in range(n_sites))


def _only_factor(jump: dict[String, complex]) -> String:
    """Return the string of a jump that is one Pauli matrix, and otherwise the empty one."""
    string = next(iter(jump), frozenset())
    return string if len(jump) == len(string) == 1 else frozenset()


def _conserves_a_string(operators: list[dict[String, complex]], n_sites: int) -> bool:
    """Some Pauli string commutes with all these, unless their products give every string."""
    bits = {"x": 0b01, "z": 0b10, "y": 0b11}
    by_highest_bit: dict[int, int] = {}
    for string in itertools.chain(*operators):
        # Gaussian elimination over the bits, in which a product of strings is an exclusive or.
        row = sum(bits[letter] << 2 * site for site, letter in string)
        while row.bit_length() in by_highest_bit:
            row ^= by_highest_bit[row.bit_length()]
        if row:
            by_highest_bit[row.bit_length()] = row
    return len(by_highest_bit) < 2 * n_sites


def _conserves_total_spin(operators: list[list[Term]], n_sites: int, axis: str) -> bool:
    pauli = {"x": [[0, 1], [1, 0]], "y": [[0, 1j], [-1j, 0]], "z": [[-1, 0], [0, 1]]}[axis]
    rotation = expm(0.5j * np.array(pauli))
    return all(Invariance(PauliSum(n_sites, terms)).under_rotation(rotation) for terms in operators)
