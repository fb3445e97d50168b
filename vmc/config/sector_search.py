"""Finds the sector of the ground state by training a small RBM in each candidate.

Momenta and spin flip come first, since every state has those. The irreps of the winner's
point group follow. If none does as well as their mixture, the ground state belongs to an
irrep of higher dimension, and the point group is left out.
"""

import dataclasses
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from vmc.config import optimizers, schema
from vmc.config.models import projected
from vmc.config.recipes.base import Recipe
from vmc.config.recipes.spins import PROJECTED_INIT_SCALE, Spins
from vmc.config.symmetry import SectorChoices
from vmc.errors import StoppedError
from vmc.estimation import Chains, Stream, random_key
from vmc.inspection import default_chunk_size, initial_wavefunction, outline
from vmc.loop import Loop, TrainState
from vmc.models.projection import Projected
from vmc.models.rbm import RBM
from vmc.objectives.energy import Energy
from vmc.parallel.communicator import Communicator
from vmc.parallel.interrupts import received_signal
from vmc.preconditioners.qgt import Method
from vmc.preconditioners.sr import SR
from vmc.samplers.metropolis import flattened_power
from vmc.schedules import Progress
from vmc.systems import sectors
from vmc.systems.sectors import Sector
from vmc.wavefunction import Kernels, Params

_N_SAMPLES = 256
_FEWEST_STEPS, _MOST_STEPS = 10, 250


class Effort(NamedTuple):
    """What one round of trials may spend: steps, seconds, or the first of both."""

    steps: float
    seconds: float


class Trial(NamedTuple):
    """One sector's progress."""

    sector: Sector
    state: TrainState
    energy: float = math.inf
    error: float = 0.0


@dataclass(frozen=True)
class SectorSearch:
    """The search. All ranks run it together."""

    recipe: Recipe
    choices: SectorChoices
    seed: int
    kernels: Kernels
    comm: Communicator
    say: Callable[[str], None]

    def run(self, effort: Effort) -> Sector:
        """Return the sector with the lowest energy found."""
        choices, level = self.choices, self.choices.table.symmetry
        coarse_level: Any = (
            "translation" if level != "none" and len(choices.symmetry.shifts) > 1 else "none"
        )
        coarse = choices.at(coarse_level)
        if level == "full" and choices.table.irrep is not None:
            allowed = {(str(s.momentum), s.spin_flip) for s in choices.at("full")}
            coarse = [s for s in coarse if (str(s.momentum), s.spin_flip) in allowed]
        share = 0.6 if level == "full" else 1.0
        winner = self._tournament(coarse, None, Effort(*(share * limit for limit in effort)))
        fine = choices.at("full", winner.sector) if level == "full" else []
        if not fine:
            return winner.sector
        rest = Effort(effort.steps * 0.1, effort.seconds * 0.4)
        best = self._tournament(fine, winner.state.psi.params, rest)
        is_as_good = best.energy < winner.energy + 3 * math.hypot(best.error, winner.error)
        return best.sector if is_as_good or choices.table.irrep is not None else winner.sector

    def _tournament(self, candidates: list[Sector], params: Params, effort: Effort) -> Trial:
        """Train all candidates a little, keep the better half, and so on."""
        loop, trials = self._start(candidates, params)
        n_rounds = max(1, math.ceil(math.log2(len(trials))))
        for _ in range(n_rounds):
            each = Effort(*(limit / n_rounds / len(trials) for limit in effort))
            trials = sorted(
                (self._train(loop, trial, each) for trial in trials), key=lambda t: t.energy
            )
            for trial in trials[:3]:
                self.say(
                    f"Sector search, of {len(trials)}: E = {trial.energy:.5g} after "
                    f"{trial.state.step} steps for {trial.sector}"
                )
            trials = trials[: -(-len(trials) // 2)]
        return trials[0]

    def _start(self, candidates: list[Sector], params: Params) -> tuple[Loop, list[Trial]]:
        """Return one compiled loop for all candidates, which differ in their weights alone."""
        system = dataclasses.replace(self.choices.system, n_levels=1)
        recipe, n_sites = Spins(system, self.recipe.inputs), system.space.size
        # The fewest whole SIMD vectors that give each site a hidden unit.
        alpha = 8 * math.ceil(n_sites / 8) / n_sites + 1e-9
        model = RBM(alpha, jnp.complex128, init_scale=PROJECTED_INIT_SCALE)
        projector = sectors.projector(candidates[0], system)
        module, sign_rule = (
            Projected(model, projector),
            projected(model, system, candidates[0]).sign_rule,
        )
        psi = initial_wavefunction(
            module,
            system.space,
            random_key(self.seed, Stream.PARAMETERS),
            chunk_size=default_chunk_size(outline(module, system.space).footprint),
            kernels=self.kernels,
            sign_rule=sign_rule,
        )
        given = schema.Sampler(n_samples=_N_SAMPLES, n_burn_in=4, power=flattened_power(n_sites))
        table = recipe.sampler_table(given, schema.Model(), None)
        optimizer = recipe.optimizer_table(schema.Optimizer())
        loop = Loop(
            Chains(recipe.sampler(table), self.seed, self.comm),
            Energy(system.hamiltonian),
            SR(Method("sample_space", "cholesky"), optimizer.momentum, optimizer.max_step),
            optimizers.build_optimizer(optimizer),
            optimizers.build_schedules(optimizer),
        )

        def trial(sector: Sector) -> Trial:
            weights = jnp.asarray(sectors.projector(sector, system).weights, complex)
            own = psi.replace(
                params=params or psi.params, model_state={"sector": {"weights": weights}}
            )
            return Trial(sector, loop.init(own))

        trials = list(map(trial, candidates))
        loop.advance(trials[0].state, loop.controls(Progress(0, 0)))  # Compile off the clock.
        return loop, trials

    def _train(self, loop: Loop, trial: Trial, effort: Effort) -> Trial:
        state, started, seconds = trial.state, time.monotonic(), 0.0
        energies: list[float] = []
        n_steps = int(np.clip(effort.steps, _FEWEST_STEPS, _MOST_STEPS))
        while (spent := max(len(energies) / n_steps, seconds / effort.seconds)) < 1 or len(
            energies
        ) < 4:
            # The schedules' first half: the next round goes on from here.
            outcome = loop.advance(state, loop.controls(Progress(state.step, min(spent, 1) * 0.6)))
            if not outcome.is_finite:
                return Trial(trial.sector, state)
            state = outcome.state
            energies.append(outcome.metrics["energy"])
            seconds, signal = self.comm.world.largest(time.monotonic() - started, received_signal())
            if signal:
                raise StoppedError(
                    "Stopped by a signal in the sector search. Run again to repeat it."
                )
        last = np.array(energies[-max(len(energies) // 4, 2) :])
        return Trial(trial.sector, state, last.mean(), last.std(ddof=1) / math.sqrt(len(last)))
