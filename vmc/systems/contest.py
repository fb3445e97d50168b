"""Tournaments among a model's starts, or its sectors. One compiled step serves each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import jax.numpy as jnp

from vmc.algorithms.base import TrainState
from vmc.algorithms.descent import Descent
from vmc.algorithms.tournament import Effort, Tournament, Winner
from vmc.io.journal import Journal
from vmc.kernels.backends import Kernels
from vmc.models.projection import Projector
from vmc.models.verification.trust import with_trusted_kernels
from vmc.parallel.communicator import Communicator
from vmc.parallel.compile_time import compiling_seconds
from vmc.samplers.chains import Chains, Stream, random_key
from vmc.systems import choosing
from vmc.systems.kinds import Setting, Trials
from vmc.systems.sectors import Sector
from vmc.wavefunction.initialization import initial_wavefunction
from vmc.wavefunction.inspection import outline
from vmc.wavefunction.psi import Params, Wavefunction

_N_SAMPLES = 256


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
        descent = self.descent(_N_SAMPLES)

        def start(label: str) -> TrainState:
            params = self.trials.params(psi.params, label, key)
            # Each rank has its own rounding in a degenerate mean field.
            return descent.init(psi.replace(params=self.comm.broadcast(params)))

        tournament = Tournament(
            descent, psi, self.trials.starts, start, self.trials.system.yardstick
        )
        return tournament.run(effort, self.journal, f"starts of {space}")

    def among(
        self,
        sectors: Sequence[Sector],
        effort: Effort,
        params: Params = None,
        ceiling: float = math.inf,
    ) -> Winner[Sector]:
        """Train the model in each sector, from these parameters or else from new ones."""
        trials, psi = self.trials, self.wavefunction(sectors[0])
        descent = self.descent(trials.n_samples)

        def restart(sector: Sector, params: Params) -> TrainState:
            return descent.init(with_weights(psi, trials.projector(sector)).replace(params=params))

        def start(sector: Sector) -> TrainState:
            return restart(sector, params or psi.params)

        task = f"{sectors[0].symmetry} sectors of {trials.system.space}{'' if params else ' anew'}"
        yardstick = trials.system.yardstick
        tournament = Tournament(descent, psi, sectors, start, yardstick, ceiling, restart)
        return tournament.run(effort, self.journal, task)

    def wavefunction(self, sector: Sector) -> Wavefunction:
        """Return the trials' model with new parameters."""
        key = random_key(self.seed, Stream.PARAMETERS)
        (module, sign_rule), space = self.trials.built(sector), self.trials.system.space
        footprint = outline(module, space).footprint
        psi = initial_wavefunction(
            module, space, key, footprint=footprint, kernels=self.kernels, sign_rule=sign_rule
        )
        psi, notes = with_trusted_kernels(psi, self.comm.world)
        for note in notes:
            self.journal.say(note)
        return psi

    def descent(self, n_samples: int) -> Descent:
        """Return SR on few samples."""
        system, (of_sampler, of_optimizer) = self.trials.system, self.trials.tables()
        brief = of_sampler.updated(n_samples=n_samples, n_burn_in=4)
        _, sampler = choosing.complete_sampler(brief, None, Setting(system))
        given = of_optimizer.updated(qgt="sample_space", solver="cholesky")
        table, sr = choosing.complete_optimizer(given, system, system.energy_scale)
        chains = Chains(sampler.build(system), self.seed, self.comm)
        return Descent(chains, system.energy(table), sr.update_rule(table, system))
