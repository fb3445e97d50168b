"""The `[projector]` table: projector Monte Carlo after training."""

from typing import Annotated

from pydantic import Field

from vmc.algorithms.projector.diffusion import DiffusionPropagator
from vmc.algorithms.projector.lattice import LatticePropagator
from vmc.algorithms.projector.phase import Projector
from vmc.algorithms.projector.results import Schedule
from vmc.algorithms.projector.walkers import Propagator
from vmc.config.fields import Count, OneOrMany, Positive
from vmc.config.schema import Config
from vmc.errors import InputError
from vmc.job.plan.assembly import Plan
from vmc.job.plan.follow_ups import FollowUpKind, Trained
from vmc.measure.passes import OfTheStateItself
from vmc.policy import memory, projector
from vmc.spaces.base import Continuum
from vmc.systems.base import System
from vmc.systems.molecules.system import Molecule


class ProjectorKind(FollowUpKind):
    """Green's-function Monte Carlo for a discrete system, diffusion Monte Carlo for a molecule."""

    n_walkers: Annotated[Count, Field(ge=2, le=2**22)] | None = None
    """Over all ranks, for each time step. By default as many as leave time for a long series."""
    time_step: Annotated[list[Positive], Field(min_length=1, max_length=8), OneOrMany] | None = None
    """The time between two resamplings. A molecule's list, by default of three, is extrapolated."""
    target_error: Positive | None = None
    """Stops once the energy has this error."""
    max_minutes: Positive | None = None
    """On top of the run's own. If left out, as many as the run has."""

    def check(self, given: Config, system: System, n_ranks: int) -> None:
        if obstacle := _obstacle(given, system):
            raise InputError(f"[projector] finds one ground state, and {obstacle}")
        if len(self.time_step or ()) > 1 and not isinstance(system, Molecule):
            raise InputError(
                "projector.time_step: on a lattice the time step has no error to extrapolate. Give "
                "one number, or none."
            )
        if max(self.time_step or [0]) > (longest := projector.longest_time_step(system)):
            raise InputError(f"projector.time_step must be at most {longest:.3g} for this system.")
        n_bytes = projector.n_bytes(system, self.n_walkers or 0, self.time_step, n_ranks)
        memory.require_fit({"Lower projector.n_walkers": n_bytes})

    def describe(self, plan: Plan) -> list[str]:
        method = "diffusion" if isinstance(plan.system, Molecule) else "Green's-function"
        minutes = self._minutes(plan)
        time = f"{minutes:g} more minutes" if minutes else "as long as the run has taken"
        count = self.n_walkers_of(plan)
        lines = [f"Projector: {method} Monte Carlo, {count:,} walkers, for {time}"]
        filling = projector.FEWEST_WALKERS_OF_A_RANK * plan.context.n_ranks
        if count < filling and not self.n_walkers:
            lines.append(f"Warning: to keep all ranks busy, set projector.n_walkers = {filling}.")
        return lines

    def build(self, name: str, trained: Trained) -> Projector:
        plan, subject, energy, seconds = trained
        minutes = self._minutes(plan)
        time_steps = projector.time_steps(self.time_step, plan.system, energy.variance)
        schedule = Schedule(
            self.n_walkers_of(plan),
            time_steps,
            projector.block_time(plan.system, time_steps),
            60 * minutes if minutes else seconds,
            self.target_error,
        )
        estimators = [
            each for each in plan.measurements.estimators if not isinstance(each, OfTheStateItself)
        ]
        return Projector(name, subject, propagator_for(plan), schedule, estimators, energy)

    def n_walkers_of(self, plan: Plan) -> int:
        """Return the user's number, or what the cost model affords on one rank."""
        run, step_seconds = plan.config.run, plan.sharing.seconds_alone
        minutes = self._minutes(plan)
        seconds = 60 * minutes if minutes else (run.steps or 1) * step_seconds
        n_samples = seconds / plan.sharing.sample_seconds * plan.algorithm.chains.sampler.n_samples
        return self.n_walkers or projector.n_walkers(plan.setting, plan.config.sampler, n_samples)

    def _minutes(self, plan: Plan) -> float | None:
        return self.max_minutes or plan.config.run.max_minutes


def propagator_for(plan: Plan) -> Propagator:
    """Return the propagator of a run's system."""
    if isinstance(system := plan.system, Molecule):
        return DiffusionPropagator(system.hamiltonian)
    return LatticePropagator(system.hamiltonian, system.n_connected, plan.setting.is_positive)


def _obstacle(given: Config, system: System) -> str | None:
    """Return why a run cannot be projected, with the cure."""
    if system.is_density_matrix:
        return "this run is for a steady state. Remove the table."
    if "evolve" in given.algorithms:
        return "this run follows a state in time. Remove the table."
    if system.n_levels > 1:
        return f"system.n_states is {system.n_levels}. Set it to 1, and name a sector in [model]."
    if system.n_systems > 1:
        return f"this run has {system.n_systems} systems. Run each alone, or as a [scan]."
    if isinstance(system, Molecule):
        return None
    if isinstance(system.space, Continuum):
        return 'cannot move SU(2) walkers. Set system.walkers = "basis".'
    if not system.n_connected:
        return "this Hamiltonian is diagonal, so no walker could move. Remove the table."
    return None
