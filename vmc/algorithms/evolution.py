"""Real time: the parameters follow d log psi / dt = -i E_loc as closely as the model allows.

A step is Heun's, with both its stages on one batch. Fresh samples then measure how far the new psi
is from the old one evolved exactly. Evolution keeps angles, so the sum of those defects bounds the
angle between psi and the exact state, whatever caused them.
"""

import math
import time
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from vmc.algorithms.base import Algorithm, Outcome, TrainState
from vmc.algorithms.stepping import Stepping
from vmc.algorithms.velocities import Rates, defect_of_a_step, moved, velocity_after
from vmc.measure.final import Subject
from vmc.objectives.energy import EnergiesOf
from vmc.operators.drives import Drive
from vmc.parallel.communicator import PyTree
from vmc.preconditioners.least_squares import LeastSquares
from vmc.samplers.base import SamplerState
from vmc.samplers.chains import Chains, Stream
from vmc.samplers.exact import OrbitSum
from vmc.spaces.groups import Group
from vmc.wavefunction.autodiff.coordinates import Coordinates
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.force import Controls
from vmc.wavefunction.psi import Wavefunction

ORTHOGONAL = math.pi / 2
# In standard errors. Much of a defect lies on rare configurations, so most batches find too little.
_MARGIN = 3.0


class Clock(NamedTuple):
    """Where an evolution stands."""

    time: float = 0.0
    next_step: float = 0.0
    """0 before the first."""
    error_bound: float = 0.0


class Evolution(Algorithm):
    """Steps in real time, with a `Clock` as their `memory`.

    Args:
        symmetry: A group that H(t) and psi keep. It shortens an exact sum.
    """

    minimises = False

    def __init__(
        self,
        chains: Chains,
        drive: Drive,
        solver: LeastSquares,
        stepping: Stepping,
        symmetry: Group | None = None,
    ) -> None:
        super().__init__(chains, {})
        self.drive, self.solver, self.stepping = drive, solver, stepping
        self._orbits = None
        if symmetry is not None and chains.sampler.is_exact:
            orbits = Chains(OrbitSum(chains.sampler.space, symmetry), chains.seed, chains.comm)
            self._orbits, self.n_rows = (orbits, orbits.scatter()), orbits.sampler.n_chains

    def _sample(
        self, psi: Wavefunction, walkers: SamplerState, stream: Stream, index: int
    ) -> tuple[SamplerState, Batch]:
        if self._orbits is None:
            return self.chains.sample(psi, walkers, stream, index)
        orbits, representatives = self._orbits
        return walkers, orbits.sample(psi, representatives, stream, index)[1]

    def memory(self, psi: Wavefunction) -> dict[str, PyTree]:
        return {"clock": Clock()}

    def progress(self, state: TrainState) -> float:
        return state.memory["clock"].time / self.stepping.end

    def subject(self, state: TrainState) -> Subject:
        """Lend the measurement the Hamiltonian of the state's own time."""
        now = self.drive.at(state.memory["clock"].time)
        return super().subject(state)._replace(compiled={"energy": EnergiesOf(now)})

    def step(self, state: TrainState, controls: Controls, index: int) -> Outcome:
        """Take one step, as long as the tolerance allows, and measure its defect."""
        psi, clock, comm = state.psi, state.memory["clock"], self.chains.comm
        started, start = time.perf_counter(), self.drive.at(clock.time)
        walkers, batch = self._sample(psi, state.chains, Stream.TRAINING, index)
        jax.block_until_ready(batch)
        sampled = time.perf_counter()
        coordinates = Coordinates(psi.params, psi.ansatz.mode)
        at_rest = np.zeros(coordinates.size, coordinates.dtype)
        first, _ = velocity_after(self.solver, start, psi, batch, at_rest, 0.0, comm)
        margin = 0.0 if self.chains.sampler.is_exact else _MARGIN
        wanted, n_rejected = clock.next_step or self.stepping.first_step, 0
        while True:
            step, end = self.stepping.landing(clock.time, wanted, self.drive.kinks)
            operators = start, self.drive.at(end)
            second, rates = velocity_after(self.solver, operators[1], psi, batch, first, step, comm)
            new = moved(psi, step / 2 * (np.asarray(first) + np.asarray(second)))
            after, fresh = self._sample(new, walkers, Stream.DEFECTS, index)
            defect, values = defect_of_a_step(operators, psi, new, fresh, step, margin, comm)
            # The ranks may round differently, and must not decide differently.
            defect, *figures = comm.world.largest(*map(_infinite_if_nan, (defect, *rates)))
            growth = self.stepping.growth(step, Rates._make(figures), defect / step)
            if not self.stepping.rejects(step, growth, n_rejected):
                break
            wanted, n_rejected = step * growth, n_rejected + 1
        # A step that was cut short to land says nothing against the longer one.
        following = max(step * growth, wanted if growth >= 1 else 0)
        clock = Clock(end, following, min(clock.error_bound + defect, ORTHOGONAL))
        values, weights = jax.device_get((values, fresh.weights))
        metrics = self.losses(self.chains.real_statistics(values, weights), fresh) | {
            "time": end,
            "time_step": step,
            "error_bound": clock.error_bound,
            "defect_rate": defect / step,
            "rejected_steps": n_rejected,
            "acceptance": self.chains.acceptance(after),
            "local_energies": values,
            "weights": weights,
            "sampling_seconds": sampled - started,
            "update_seconds": time.perf_counter() - sampled,
        }
        state = state.replace(psi=new, chains=after, memory={"clock": clock})
        return Outcome(state, metrics, math.isfinite(defect))


def _infinite_if_nan(value: Array) -> float:
    return math.inf if math.isnan(value) else float(value)
