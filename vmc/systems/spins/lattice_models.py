"""The Heisenberg and Ising models, in Pauli matrices."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from vmc.errors import InputError
from vmc.operators.pauli import PauliSum, Term
from vmc.spaces.spins import SpinSpace
from vmc.systems.lattice_tables import ByOrder, Coupling, LatticeKind
from vmc.systems.lattices import Bonds, Graph, couplings
from vmc.systems.sign_rule import best_sign_rule
from vmc.systems.spins.system import SpinSystem, spin_space


def _terms(bonds: Bonds, *strings: str) -> list[Term]:
    return [(j, string, pair) for pair, j in zip(*bonds, strict=True) for string in strings]


def heisenberg(
    graph: Graph,
    j: Sequence[float],
    total_sz: float | None = None,
    use_sign_rule: bool = True,
    one_sector: bool = True,
) -> SpinSystem:
    """Return H = sum j sigma . sigma. With `one_sector`, a state of each multiplet is enough."""
    n_sites, bonds, notes = graph.n_sites, couplings(graph, j), list[str]()
    if not len(bonds.pairs):
        raise InputError("system.j makes every coupling zero, so there is nothing to solve.")
    space = spin_space(n_sites, total_sz, one_sector, notes)
    signs, is_positive = best_sign_rule(n_sites, bonds)
    if not use_sign_rule:
        signs, is_positive = np.ones(n_sites), bool((bonds.weights < 0).all())
    if n_flipped := int((signs < 0).sum()):
        quality = "exact" if is_positive else "approximate, as the bonds are frustrated"
        notes.append(f"Sign rule: on {n_flipped} sites; {quality}.")
    return SpinSystem(
        description=f"Heisenberg model, {graph}, {n_sites} sites",
        space=space,
        hamiltonian=PauliSum(n_sites, _terms(bonds, "xx", "yy", "zz")),
        exchange_bonds=bonds.pairs,
        energy_scale=2 * bonds.largest_sum(n_sites),
        n_connected=len(bonds.pairs) * 2 // 3,
        is_positive=is_positive,
        sign_rule=signs if n_flipped else None,
        graph=graph,
        has_spin_flip=not space.total_sz,
        notes=notes,
    )


def ising(graph: Graph, j: Sequence[float], h: float) -> SpinSystem:
    """Return H = j sum sigma^z sigma^z - h sum sigma^x."""
    n_sites, bonds = graph.n_sites, couplings(graph, j)
    if not (h or len(bonds.pairs)):
        raise InputError("system.j and system.h are both zero, so there is nothing to solve.")
    terms = _terms(bonds, "zz") + [(-h, "x", (site,)) for site in range(n_sites)]
    return SpinSystem(
        description=f"Ising model, {graph}, {n_sites} sites",
        space=SpinSpace(n_sites),
        hamiltonian=PauliSum(n_sites, terms),
        energy_scale=bonds.largest_sum(n_sites) + abs(h),
        n_connected=n_sites if h else 0,
        is_positive=True,
        sign_rule=-np.ones(n_sites) if h < 0 else None,
        graph=graph,
        has_spin_flip=True,
    )


class HeisenbergKind(LatticeKind):
    """H = sum j sigma . sigma, with one j for each order of neighbours."""

    energy_unit: ClassVar = "that of j, in H = sum j sigma.sigma; divide by 4 for S.S"

    j: ByOrder = Field(default=[1.0])
    total_sz: float | None = None
    sign_rule: bool = True

    def on_graph(self, graph: Graph) -> SpinSystem:
        return heisenberg(graph, self.j, self.total_sz, self.sign_rule, self.one_sector)


class IsingKind(LatticeKind):
    """H = sum j sigma^z sigma^z - h sum sigma^x."""

    energy_unit: ClassVar = "that of j and h, which multiply Pauli matrices"

    j: ByOrder = Field(default=[1.0])
    h: Coupling
    total_sz: float | None = None

    @model_validator(mode="after")
    def _no_sector(self) -> Self:
        if self.total_sz is not None:
            raise ValueError(
                "sets total_sz, which the transverse field does not conserve. Remove it"
            )
        return self

    def on_graph(self, graph: Graph) -> SpinSystem:
        return ising(graph, self.j, self.h)
