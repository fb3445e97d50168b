"""Tournaments among a model's starts, or its sectors. One compiled step serves each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import jax.numpy as jnp

from vmc.algorithms.base import TrainState
from vmc.algorithms.descent import Descent
from vmc.algorithms.tournament import Effort, Tournament, Winner
from vmc.kernels.backends import Kernels
from vmc.kinds.objectives import energy
from vmc.models.projection import Projector
from vmc.models.verification.trust import with_trusted_kernels
from vmc.parallel.communicator import Communicator
from vmc.parallel.compile_time import compiling_seconds
from vmc.parallel.compiling import compile_side_by_side
from vmc.phase import Journal
from vmc.policy.searches import TRIAL_SAMPLES, Trials
from vmc.samplers.chains import Chains, Stream, random_key
from vmc.systems.sectors import Sector
from vmc.wavefunction.initialization import checked, drawn, outlined
from vmc.wavefunction.inspection import outline
from vmc.wavefunction.psi import Params, Wavefunction


def with_weights(psi: Wavefunction, projector: Projector) -> Wavefunction:
    """Return a projected psi in another sector of its group."""
    return psi.replace(model_state={"sector": {"weights": jnp.asarray(projector.weights, complex)}})


@dataclass(frozen=True)
class Contest:
    """All ranks run it together."""

    trials: Trials
    seed: int
    kernels: Kernels
    comm: Communicator
    journal: Journal
    _compiled_before: float = field(default_factory=compiling_seconds)

    def is_late(self) -> bool:
        """Return whether there is no time to compile a further tournament."""
        # The first has also compiled the kernels, which serve them all.
        (seconds,) = self.comm.world.largest((compiling_seconds() - self._compiled_before) / 2)
        return self.journal.seconds_left() <= seconds

    def among_starts(self, effort: Effort) -> Winner[str]:
        """Train the model from each start without a projection, which costs a single image."""
        key, space = random_key(self.seed, Stream.PARAMETERS), self.trials.system.space
        psi = self.wavefunction(Sector.of_all_states(space.size))
        descent = self.descent(TRIAL_SAMPLES)
        compile_side_by_side(descent.calls(psi), self.comm.world)

        def start(label: str) -> TrainState:
            params = self.trials.params(psi.params, label, key)
            # Each rank has its own rounding in a degenerate mean field.
            return descent.init(psi.replace(params=self.comm.broadcast(params)))

        tournament = Tournament(
            descent, psi, self.trials.starts, start, self.trials.system.error_model
        )
        return tournament.run(effort, self.journal, f"starts of {space}")

    def among(
        self,
        sectors: Sequence[Sector],
        effort: Effort,
        params: Params = None,
        ceiling: float = math.inf,
        place: int = 0,
    ) -> Winner[Sector]:
        """Train the model in each sector, from these parameters or else from new ones.

        `place` tells apart, in the journal, several tournaments among the same sectors.
        """
        trials = self.trials
        psi = with_weights(self.wavefunction(sectors[0]), trials.projector(sectors[0]))
        descent, error_model = self.descent(trials.n_samples), trials.system.error_model
        compile_side_by_side(descent.calls(psi), self.comm.world)

        def restart(sector: Sector, params: Params) -> TrainState:
            return descent.init(with_weights(psi, trials.projector(sector)).replace(params=params))

        def start(sector: Sector) -> TrainState:
            return restart(sector, params or psi.params)

        name = f"{sectors[0].symmetry} sectors of {trials.system.space}{'' if params else ' anew'}"
        tournament = Tournament(descent, psi, sectors, start, error_model, ceiling, restart)
        return tournament.run(effort, self.journal, f"{name} {place}" if place else name)

    def wavefunction(self, sector: Sector) -> Wavefunction:
        """Return the trials' model with new parameters."""
        key = random_key(self.seed, Stream.PARAMETERS)
        (module, sign_rule), space = self.trials.built(sector), self.trials.system.space
        shapes = outline(module, space)
        mode = self.trials.mode(sector, shapes)
        psi = outlined(module, space, shapes, self.kernels, mode=mode, sign_rule=sign_rule)
        psi = drawn(psi, space, key) if mode else checked(drawn(psi, space, key), space)
        psi, notes = with_trusted_kernels(psi, self.comm.world)
        for note in notes:
            self.journal.say(note)
        return psi

    def descent(self, n_samples: int) -> Descent:
        """Return SR on few samples."""
        system, (sampler, table, sr) = self.trials.system, self.trials.parts(n_samples)
        chains = Chains(sampler.build(system), self.seed, self.comm)
        return Descent(chains, energy(system, table), sr.update_rule(table, system))
