"""Finds the sector of the ground state by training a cheap model in each candidate.

Momenta and spin flip come first, since every state has those. The irreps of the winner's
point group follow. If none does as well as their mixture, the ground state belongs to an
irrep of higher dimension, and the point group is left out.
"""

import math
from dataclasses import dataclass

import numpy as np

from vmc.algorithms.tournament import Effort, Winner, is_level
from vmc.job.searches import magnetization
from vmc.job.searches.contest import Contest
from vmc.kinds.sectors import SectorChoices
from vmc.systems.base import System
from vmc.systems.sectors import Level, Sector
from vmc.systems.spins.system import ferromagnets_energy
from vmc.wavefunction.psi import Params

# An irrep is dropped if it lies above the mixture of all by so many times that one's likely gain.
_GAINS_TO_A_CEILING = 4


@dataclass(frozen=True)
class SectorSearch:
    """The search. All ranks run it together."""

    choices: SectorChoices
    contest: Contest

    @property
    def system(self) -> System:
        """What is searched."""
        return self.choices.system

    def run(self, effort: Effort, params: Params = None) -> Winner[Sector]:
        """Return the trial in the sector with the lowest energy found, and any rival."""
        found = self._lowest(effort, params)
        if not self.contest.trials.is_the_runs_model:
            found = self._or_at_rest(found, effort)
        return found._replace(rival=found.rival or self._unexplored(found.label))

    def _or_at_rest(self, found: Winner[Sector], effort: Effort) -> Winner[Sector]:
        """Unless the trials were precise, give each irrep of momentum 0 a start of its own.

        Its point group is the largest, so a small model without that group does it least justice.
        """
        choices, winner, best = self.choices, found.label, found.trial
        is_precise = best.gain < self.system.error_model.tolerance(best.energy)
        is_open = choices.level == "full" and choices.table.momentum is None
        if is_precise or self.contest.is_late() or not (is_open and any(winner.momentum or ())):
            return found
        at_rest = choices.at("full", winner._replace(momentum=[0] * len(winner.momentum or ())))
        if not at_rest or len(at_rest[0].group) <= len(winner.group):
            return found
        other = self.contest.among(at_rest, effort.times(0.5))
        seconds, lowest = found.seconds + other.seconds, other.trial.likely_energy
        if lowest >= best.likely_energy:
            return found._replace(seconds=seconds)
        # The larger group favours the newcomer, so a narrow lead proves nothing.
        is_narrow = best.likely_energy - best.gain < lowest
        return other._replace(seconds=seconds, rival=str(winner) if is_narrow else other.rival)

    def _unexplored(self, winner: Sector) -> str | None:
        """The trial in the ferromagnet's sector may have fallen into it, past lower states."""
        if ferromagnets_energy(self.system) is None or np.allclose(winner.characters, 1):
            return None
        allowed = self.choices.at(winner.symmetry)
        return next((str(each) for each in allowed if np.allclose(each.characters, 1)), None)

    def _lowest(self, effort: Effort, params: Params) -> Winner[Sector]:
        choices, level = self.choices, self.choices.level
        coarse_level: Level = (
            "translation" if level != "none" and len(choices.symmetry.torus) > 1 else "none"
        )
        coarse = choices.at(coarse_level)
        if level == "full" and choices.table.irrep is not None:
            allowed = {(str(s.momentum), s.spin_flip) for s in choices.at("full")}
            coarse = [s for s in coarse if (str(s.momentum), s.spin_flip) in allowed]
        share = 0.6 if level == "full" else 1.0
        first = self.contest.among(coarse, effort.times(share), params)
        if self.contest.trials.is_the_runs_model:
            first = self._or_a_level_singlet(first)
        finalists = magnetization.downhill_from(first, coarse, self.contest, effort.times(share))
        spent = finalists[0].seconds
        if level == "full":
            effort = Effort(effort.steps * 0.2, effort.seconds * 0.4)
            finalists = [
                self._in_its_best_irrep(each._replace(seconds=0.0), effort, place)
                for place, each in enumerate(finalists)
            ]
            spent += sum(each.seconds for each in finalists)
        best, *others = sorted(finalists, key=lambda each: each.trial.likely_energy)
        if any(is_level(best.trial, each.trial) for each in others):
            best = best._replace(rival=best.rival or magnetization.RIVAL)
        return best._replace(seconds=spent)

    def _or_a_level_singlet(self, found: Winner[Sector]) -> Winner[Sector]:
        """The sectors of a magnetically ordered state stay level until it is fully trained.

        They form a tower whose energy rises with the total spin, so the foot is likely a singlet.
        """
        space, other = self.system.space, found.runner_up
        parity = (-1) ** (getattr(space, "n_fermions", space.size) // 2)
        if other is None or not (other.label.spin_flip == parity != found.label.spin_flip):
            return found
        return other._replace(rival=str(found.label))

    def _in_its_best_irrep(
        self, first: Winner[Sector], effort: Effort, place: int
    ) -> Winner[Sector]:
        if not (fine := self.choices.at("full", first.label)):
            return first
        if len(fine[0].group) == len(first.label.group):
            return first._replace(label=fine[0])
        if self.contest.is_late():
            # The mixture holds every irrep, so it rules none out.
            return first if self.choices.table.irrep is None else first._replace(label=fine[0])
        ceiling = math.inf
        if self.contest.trials.is_the_runs_model:
            # The mixture was free to move into any irrep, so one that it hardly holds lies higher.
            ceiling = first.trial.energy + _GAINS_TO_A_CEILING * first.trial.gain
        second = self.contest.among(fine, effort, first.state.psi.params, ceiling, place)
        best, mixture, seconds = second.trial, first.trial, first.seconds + second.seconds
        is_as_good = best.likely_energy < mixture.energy + 3 * math.hypot(best.error, mixture.error)
        if not (is_as_good or self.choices.table.irrep is not None):
            return first._replace(seconds=seconds)
        return second._replace(rival=first.rival or second.rival, seconds=seconds)
