"""NetKet operators from which the engine must derive signs, sectors, moves or a model."""

import itertools
from pathlib import Path

import netket as nk
import numpy as np


def bose_hubbard() -> nk.operator.DiscreteOperator:
    """Return a ring of 6 sites at unit filling."""
    space = nk.hilbert.Fock(n_max=3, N=6, n_particles=6)
    return nk.operator.BoseHubbard(space, nk.graph.Chain(6), U=8.0)


def bosons_and_a_spin() -> nk.operator.DiscreteOperator:
    """Return two bosons on three sites, of which the first is coupled to a free spin."""
    space = nk.hilbert.Fock(n_max=2, N=3, n_particles=2) * nk.hilbert.Spin(0.5, 1)
    lower, pauli_x, pauli_z = np.diag([1, 2**0.5], 1), 1 - np.eye(2), np.diag([1.0, -1])
    number, hop = lower.T @ lower, np.kron(lower.T, lower)
    terms = [(-0.5 * pauli_x, [3]), (0.8 * np.kron(number, pauli_z), [0, 3])]
    terms += [(-hop - hop.T, [site, site + 1]) for site in range(2)]
    terms += [(number @ number - number, [site]) for site in range(3)]
    return nk.operator.LocalOperator(space, *map(list, zip(*terms, strict=True)))


def spin_one(n_sites: int, total_sz: int) -> nk.operator.DiscreteOperator:
    """Return the sum of S . S around a ring."""
    z, up = np.diag([1.0, 0, -1]), np.diag([2**0.5] * 2, 1)
    bond = np.kron(z, z) + (np.kron(up, up.T) + np.kron(up.T, up)) / 2
    space = nk.hilbert.Spin(1, n_sites, total_sz=total_sz)
    return nk.operator.LocalOperator(
        space, [bond] * n_sites, [[i, (i + 1) % n_sites] for i in range(n_sites)]
    )


def negative_field() -> nk.operator.DiscreteOperator:
    """Return a ferromagnetic Ising ring, whose field makes the amplitudes alternate."""
    return nk.operator.Ising(nk.hilbert.Spin(0.5, 8), nk.graph.Chain(8), h=-1.0, J=-1.0)


def ring_in_a_field() -> nk.operator.DiscreteOperator:
    """Return a Heisenberg ring that conserves a magnetisation which its space leaves open."""
    space = nk.hilbert.Spin(0.5, 12)
    field = sum(nk.operator.spin.sigmaz(space, site) for site in range(12))
    return nk.operator.Heisenberg(space, nk.graph.Chain(12)) - 2.0 * field


def toric_code(stars: list[list[int]], plaquettes: list[list[int]]) -> nk.operator.DiscreteOperator:
    """Return minus the sum of its stabilisers."""
    n_sites, parts = 2 * len(stars), (("X", stars), ("Z", plaquettes))
    strings = [
        "".join(a if i in row else "I" for i in range(n_sites)) for a, rows in parts for row in rows
    ]
    return nk.operator.PauliStrings(nk.hilbert.Spin(0.5, n_sites), strings, [-1.0] * n_sites)


def hubbard_ladder() -> nk.operator.DiscreteOperator:
    """Return the Hubbard model on the weighted bonds of ladder.txt."""
    bonds, fermion = np.loadtxt(Path(__file__).with_name("ladder.txt")), nk.operator.fermion
    n_sites = int(bonds[:, :2].max()) + 1
    space = nk.hilbert.SpinOrbitalFermions(n_sites, s=0.5, n_fermions_per_spin=(3, 3))
    total = sum(
        8 * fermion.number(space, i, 1) @ fermion.number(space, i, -1) for i in range(n_sites)
    )
    for (*pair, t), spin in itertools.product(bonds, (1, -1)):
        for i, j in itertools.permutations(map(int, pair)):
            total -= t * fermion.create(space, i, spin) @ fermion.destroy(space, j, spin)
    return total
