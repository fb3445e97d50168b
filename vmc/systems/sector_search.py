"""Finds the sector of the ground state by training a small model in each candidate.

Momenta and spin flip come first, since every state has those. The irreps of the winner's
point group follow. If none does as well as their mixture, the ground state belongs to an
irrep of higher dimension, and the point group is left out.
"""

import dataclasses
import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from vmc.algorithms.base import TrainState
from vmc.algorithms.descent import Descent
from vmc.algorithms.tournament import Effort, Tournament, Winner
from vmc.config import schema
from vmc.io.journal import Journal
from vmc.kernels.backends import Kernels
from vmc.models.verification.trust import with_trusted_kernels
from vmc.parallel.communicator import Communicator
from vmc.samplers.chains import Chains, Stream, random_key
from vmc.samplers.metropolis import flattened_power
from vmc.systems import choosing, sectors
from vmc.systems.base import System
from vmc.systems.kinds import Setting, wrapped
from vmc.systems.sectors import Level, Sector
from vmc.systems.symmetry import SectorChoices
from vmc.wavefunction.initialization import initial_wavefunction
from vmc.wavefunction.inspection import outline
from vmc.wavefunction.psi import Params, Wavefunction

_N_SAMPLES = 256


@dataclass(frozen=True)
class SectorSearch:
    """The search. All ranks run it together."""

    choices: SectorChoices
    seed: int
    kernels: Kernels
    comm: Communicator
    journal: Journal

    @property
    def system(self) -> System:
        """What is searched."""
        return self.choices.system

    def run(self, effort: Effort) -> Winner[Sector]:
        """Return the trial in the sector with the lowest energy found, and any rival."""
        found = self._or_at_rest(self._lowest(effort), effort)
        return found._replace(rival=found.rival or self._unexplored(found.label))

    def _or_at_rest(self, found: Winner[Sector], effort: Effort) -> Winner[Sector]:
        """Unless the trials were precise, give each irrep of momentum 0 a start of its own.

        Its point group is the largest, so a trial without that group does it the least justice.
        """
        choices, winner, best = self.choices, found.label, found.trial
        is_precise = best.gain < self.system.yardstick.tolerance(best.energy)
        is_open = choices.level == "full" and choices.table.momentum is None
        if is_precise or not (is_open and any(winner.momentum or ())):
            return found
        at_rest = choices.at("full", winner._replace(momentum=[0] * len(winner.momentum or ())))
        if not at_rest or len(at_rest[0].group) <= len(winner.group):
            return found
        other = self._tournament(at_rest, None, Effort(*(0.5 * limit for limit in effort)))
        seconds, lowest = found.seconds + other.seconds, other.trial.likely_energy
        if lowest >= best.likely_energy:
            return found._replace(seconds=seconds)
        # The larger group favours the newcomer, so a narrow lead proves nothing.
        is_narrow = best.likely_energy - best.gain < lowest
        return other._replace(seconds=seconds, rival=str(winner) if is_narrow else other.rival)

    def _unexplored(self, winner: Sector) -> str | None:
        """The trial in the ferromagnet's sector may have fallen into it, past lower states."""
        if self.system.ferromagnets_energy is None or np.allclose(winner.characters, 1):
            return None
        allowed = self.choices.at(winner.symmetry)
        return next((str(each) for each in allowed if np.allclose(each.characters, 1)), None)

    def _lowest(self, effort: Effort) -> Winner[Sector]:
        choices, level = self.choices, self.choices.level
        coarse_level: Level = (
            "translation" if level != "none" and len(choices.symmetry.torus) > 1 else "none"
        )
        coarse = choices.at(coarse_level)
        if level == "full" and choices.table.irrep is not None:
            allowed = {(str(s.momentum), s.spin_flip) for s in choices.at("full")}
            coarse = [s for s in coarse if (str(s.momentum), s.spin_flip) in allowed]
        share = 0.6 if level == "full" else 1.0
        first = self._tournament(coarse, None, Effort(*(share * limit for limit in effort)))
        fine = choices.at("full", first.label) if level == "full" else []
        if not fine:
            return first
        if len(fine[0].group) == len(first.label.group):
            return first._replace(label=fine[0])
        rest = Effort(effort.steps * 0.2, effort.seconds * 0.4)
        second = self._tournament(fine, first.state.psi.params, rest)
        best, mixture, seconds = second.trial, first.trial, first.seconds + second.seconds
        is_as_good = best.likely_energy < mixture.energy + 3 * math.hypot(best.error, mixture.error)
        if not (is_as_good or choices.table.irrep is not None):
            return first._replace(seconds=seconds)
        return second._replace(rival=first.rival or second.rival, seconds=seconds)

    def _tournament(
        self, candidates: list[Sector], params: Params, effort: Effort
    ) -> Winner[Sector]:
        """One compiled step serves all candidates, which differ in their weights alone."""
        system = dataclasses.replace(self.system, n_levels=1)
        assert system.defaults.trial_model is not None
        model, projector = (
            system.defaults.trial_model(system),
            sectors.projector(candidates[0], system),
        )
        module, sign_rule = wrapped(model, system, projector, system.unary_levels)
        psi = initial_wavefunction(
            module,
            system.space,
            random_key(self.seed, Stream.PARAMETERS),
            footprint=outline(module, system.space).footprint,
            kernels=self.kernels,
            sign_rule=sign_rule,
        )
        psi, notes = with_trusted_kernels(psi, self.comm.world)
        for note in notes:
            self.journal.say(note)
        descent = self._descent(system)

        def projected_on(sector: Sector) -> Wavefunction:
            weights = jnp.asarray(sectors.projector(sector, system).weights, complex)
            return psi.replace(
                params=params or psi.params, model_state={"sector": {"weights": weights}}
            )

        def start(sector: Sector) -> TrainState:
            return descent.init(projected_on(sector))

        like, yardstick = projected_on(candidates[0]), self.system.yardstick
        task = f"{candidates[0].symmetry} sectors of {system.space}{' anew' * (params is None)}"
        tournament = Tournament(descent, like, candidates, start, yardstick)
        return tournament.run(effort, self.journal, task)

    def _descent(self, system: System) -> Descent:
        """Return SR with its usual settings, on few samples of a flattened psi."""
        power = flattened_power(system.space.size)
        brief = schema.Sampler().updated(n_samples=_N_SAMPLES, n_burn_in=4, power=power)
        _, sampler = choosing.complete_sampler(brief, None, Setting(system))
        given = schema.Optimizer().updated(qgt="sample_space", solver="cholesky")
        table, sr = choosing.complete_optimizer(given, system, system.energy_scale)
        chains = Chains(sampler.build(system), self.seed, self.comm)
        return Descent(chains, system.energy(table), sr.update_rule(table, system))
