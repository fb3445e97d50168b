"""A system of spins on basis states, or of any other discrete sites."""

import collections
import dataclasses
import functools
import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from vmc.io.couplings import Couplings
from vmc.operators.pauli import Term, pauli_strings
from vmc.operators.terms import Terms
from vmc.spaces.base import levels_of
from vmc.spaces.sites import SPINS, Levels
from vmc.systems.base import System

# The squared terms that flip spins, over those that do not. It is 1 in a critical Ising chain.
_NEARLY_CLASSICAL = 0.3


@dataclass(frozen=True, kw_only=True)
class SpinSystem(System):
    """Discrete sites, under `Terms` or under a black box of NetKet."""

    paired_bonds: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))
    """Pairs of equal spins that the Hamiltonian flips together."""
    records: list[Couplings] = field(default_factory=list)
    """The couplings, if the system was given by them."""
    ordering_temperature: float = 0.0
    """Roughly, in the sense of the entropy of |psi|^2. It is 0 where no symmetry is broken."""
    has_many_sectors: bool = False
    """Whether H conserves more than the space fixes, and so cannot reach the lowest by itself."""
    is_coded: bool = True
    """Whether built-in models see the unary spins of sites, rather than their values."""

    def with_many_sectors(self, has_them: bool) -> Self:
        """Return the system, if need be with a temperature from which to anneal."""
        if not has_them:
            return self
        heat = rms_field(self.hamiltonian)
        return dataclasses.replace(self, has_many_sectors=True, ordering_temperature=heat)

    @property
    def unary_levels(self) -> Levels | None:
        levels = levels_of(self.space)
        return levels if self.is_coded and levels != SPINS else None

    @functools.cached_property
    def _pauli_strings(self) -> list[Term]:
        has_them = isinstance(self.hamiltonian, Terms) and self.hamiltonian.levels == SPINS
        return pauli_strings(self.hamiltonian) if has_them else []

    @property
    def parity_of_even_models(self) -> int:
        """What a flip of all spins does to the sign rule."""
        return 1 if self.sign_rule is None else int(self.sign_rule.prod())

    @functools.cached_property
    def is_nearly_classical(self) -> bool:
        """Whether a few configurations hold nearly all the weight, and freeze the chains."""
        if not self.n_connected:
            return False
        terms = [(abs(c) ** 2, letters) for c, letters, _ in self._pauli_strings if letters]
        flipping = sum(square for square, letters in terms if letters.strip("z"))
        return flipping < _NEARLY_CLASSICAL * (sum(square for square, _ in terms) - flipping)

    @functools.cached_property
    def ferromagnets_energy(self) -> float | None:
        """The ferromagnet's energy in a frustrated, mainly ferromagnetic Heisenberg model."""
        if self.sign_rule is not None or self.is_positive:
            return None
        bonds = collections.defaultdict[str, dict[tuple[int, ...], complex]](dict)
        for weight, letters, sites in self._pauli_strings:
            bonds[letters][tuple(sites)] = weight
        if bonds.keys() != {"xx", "yy", "zz"} or not bonds["xx"] == bonds["yy"] == bonds["zz"]:
            return None
        energy = sum(bonds["zz"].values()).real
        return energy if energy < 0 else None


def ferromagnets_energy(system: System) -> float | None:
    """Return the energy of equal amplitudes, if they are an eigenstate that may be the lowest."""
    return system.ferromagnets_energy if isinstance(system, SpinSystem) else None


def rms_field(terms: Terms) -> float:
    """Return the root mean square of the terms at a site, among random configurations."""
    return math.sqrt(sum(abs(c) ** 2 * len(s) for s, c in terms.strings.items()) / terms.n_sites)
