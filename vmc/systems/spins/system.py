"""A system of spins on basis states, or of any other discrete sites."""

import collections
import functools
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from vmc.config.schema import Config
from vmc.io.couplings import Couplings
from vmc.measure.final import Findings
from vmc.operators.pauli import Term, pauli_strings
from vmc.operators.terms import Terms
from vmc.samplers.rules import ExchangeRule, FlipRule, SiteRule
from vmc.spaces.base import levels_of
from vmc.spaces.sites import SPINS, Levels
from vmc.systems.base import Rules, System
from vmc.systems.kinds import Setting
from vmc.systems.spins.defaults import DEFAULTS
from vmc.systems.terms.moves import TermsRule

# The squared terms that flip spins, over those that do not. It is 1 in a critical Ising chain.
_NEARLY_CLASSICAL = 0.3


@dataclass(frozen=True, kw_only=True)
class SpinSystem(System):
    """Its Hamiltonian is made of `Terms`, unless it is a black box of NetKet."""

    defaults: ClassVar = DEFAULTS

    paired_bonds: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))
    """Pairs of equal spins that the Hamiltonian flips together."""
    records: list[Couplings] = field(default_factory=list)
    """If it was given by its couplings, those."""
    ordering_temperature: float = 0.0
    """Roughly, in the sense of the entropy of |psi|^2. It is 0 where no symmetry is broken."""
    has_many_sectors: bool = False
    """Whether H conserves more than the space fixes, and so cannot reach the lowest by itself."""
    is_coded: bool = True
    """Whether built-in models see the unary spins of sites, rather than their values."""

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
        """That of a Heisenberg model that is frustrated, but mainly ferromagnetic."""
        if self.sign_rule is not None or self.is_positive:
            return None
        bonds = collections.defaultdict[str, dict[tuple[int, ...], complex]](dict)
        for weight, letters, sites in self._pauli_strings:
            bonds[letters][tuple(sites)] = weight
        if bonds.keys() != {"xx", "yy", "zz"} or not bonds["xx"] == bonds["yy"] == bonds["zz"]:
            return None
        energy = sum(bonds["zz"].values()).real
        return energy if energy < 0 else None

    def notes_on_model(self, setting: Setting[System], is_complex: bool) -> list[str]:
        """Name the sector, and warn of a real model where signs may be needed."""
        notes = []
        if (sector := setting.sector) is not None:
            reason = " That is the sector of a positive state." if setting.is_positive else ""
            notes.append(f"Symmetry: {len(sector.group)} elements; {sector}.{reason}")
        if not (is_complex or setting.is_positive):
            notes.append(
                "The model is real, so it cannot learn the signs that this ground state may have."
            )
        return notes

    def rules(self) -> Rules:
        """Return flips and exchanges of spins one half, and the moves that serve any sites."""
        return {
            "flip": lambda: FlipRule(self.space, self.exchange_bonds, self.paired_bonds),
            "exchange": lambda: ExchangeRule(self.space, self.exchange_bonds),
            "terms": lambda: TermsRule(self.space, self.hamiltonian),
            "site": lambda: SiteRule(self.space),
        }

    def caveats(self, config: Config, findings: Findings) -> list[str]:
        """A state in a sector above the lowest looks converged, and so does the ferromagnet."""
        # Chains in several sectors that H does not join drain into the lowest only by chance.
        is_annealed = self.n_connected and self.n_levels == 1 and config.sampler.kind != "exact"
        if self.has_many_sectors and is_annealed and not config.algorithms:
            cure = "Compare other seeds, and keep the lowest energy."
            if self.open_charge:
                cure = f"Set system.{self.open_charge.key}, or scan it."
            return [
                "This may not be the ground state: the Hamiltonian conserves more than the run "
                f"has fixed, and it has not searched those sectors. {cure}"
            ]
        if config.model.symmetry == "none" or self.ferromagnets_energy is None:
            return []
        energy = min(each.energy.mean.real for each in findings.members)
        if abs(energy - self.ferromagnets_energy) > self.yardstick.tolerance(energy):
            return []
        return [
            "This may not be the ground state: it is the ferromagnet, and under frustration "
            "another state can be lower. Compare other seeds, and keep the lowest energy."
        ]
