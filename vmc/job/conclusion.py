"""From a trained state to its result: a first look, the measurement, and the verdict."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from vmc import __version__
from vmc.algorithms.base import TrainState
from vmc.errors import DivergedError
from vmc.io.text import Json
from vmc.job.judgement import judge
from vmc.job.output.result import Member, Result
from vmc.job.plan.assembly import Plan
from vmc.job.plan.follow_ups import Trained, follow_ups_of
from vmc.job.plan.summary import kernels_in_use
from vmc.job.sections import sections, with_systematic_errors
from vmc.kinds.systems.building import system_kind
from vmc.measure.final import Findings, Measurements
from vmc.measure.lanczos import ResidualMoments
from vmc.measure.pace import Pace, Rehearsal
from vmc.phase import Journal, carry_out
from vmc.policy.measuring import is_usually_checked
from vmc.systems.geometry import geometry
from vmc.wavefunction.psi import Params

ONLY_THE_ENERGY = "Only the energy is measured so far. Run the same command again to go on."
ONLY_THE_TRAINED_STATE = "Only the trained state is measured so far. Run the same command to go on."
_FIRST_LOOK, _BATCHES_OF_A_FIRST_LOOK = "A first look", 16


@dataclass(frozen=True)
class Conclusion:
    """The end of a run. All ranks must make the same calls, and get the same answers."""

    plan: Plan
    state: TrainState
    journal: Journal
    pace: Pace
    stopped_by: str | None = None

    @property
    def has_a_first_look(self) -> bool:
        """Whether the energy comes first: for the stopping rule, or before all that is costly."""
        plan = self.plan
        has_a_rule = getattr(plan.config.stop, "rule", None) == "converged"
        is_plain = plan.measurements.is_only_of_energies and not has_a_rule
        return plan.algorithm.minimises and not is_plain

    def energies(self) -> Findings:
        """Return the energies from a few samples, with the check of their residuals."""
        n_samples = _BATCHES_OF_A_FIRST_LOOK * self.plan.algorithm.chains.sampler.n_samples
        return self._take(self.plan.measurements.of_energies(n_samples), _FIRST_LOOK)

    def with_drifts(self, look: Findings, earlier: Params | None) -> Findings:
        """Add how far the observables have moved since some earlier parameters."""
        if earlier is None:
            return look
        subject, psi = self.plan.algorithm.subject(self.state), self.state.psi
        first, *others = look.members
        angle = self.plan.system.error_model.angle(first.energy.mean.real, first.energy.variance)
        drifts = self.plan.measurements.drifts(
            subject, psi.replace(params=earlier), angle, self.journal, self.pace
        )
        return look._replace(members=[first._replace(drifts=drifts), *others])

    def measured(self, look: Findings | None) -> Findings:
        """Return all that was asked for. A first look's checks are not made again."""
        measurements = self.plan.measurements
        if look is None:
            return self._take(measurements, "Measuring")
        self.journal.say("Measuring in full.")
        findings = self._take(measurements.changed(suspect_variance=0.0), "Measuring")
        return findings.with_checks_of(look)

    def _take(self, measurements: Measurements, title: str) -> Findings:
        subject = self.plan.algorithm.subject(self.state)
        return measurements.take(subject, self.journal, title, self.pace)

    def so_far(self, look: Findings) -> Result:
        """Return the result that stands until the observables are measured."""
        return unfinished(self._result(look), ONLY_THE_ENERGY)

    def whole(self, findings: Findings, observed: Mapping[str, Json]) -> Result:
        """Return the result, with the sections of its algorithm and its physics."""
        plan = self.plan

        def measure(state: TrainState, title: str) -> Findings:
            return plan.measurements.take(plan.algorithm.subject(state), self.journal, title)

        result = self._result(findings)
        further = plan.kinds.algorithm.results(
            plan.algorithm, self.state, measure, self.journal, observed
        )
        further |= plan.context.comm.world.from_root(
            lambda: sections(plan.system, plan.config, findings)
        )
        warnings = result.warnings + further.pop("warnings", [])
        return dataclasses.replace(result, warnings=warnings).with_sections(**further)

    def followed_up(self, result: Result) -> Result:
        """Carry out the phases after training, and add their sections and their warnings."""
        plan = self.plan
        subject = plan.algorithm.subject(self.state)
        trained = Trained(plan, subject, result.energy, result.seconds or 0.0)
        for name, table in follow_ups_of(plan.config).items():
            phase = table.build(name, trained)
            section = phase.result(carry_out(phase, self.journal))
            result = result.with_warnings(phase.warnings(section))
            result = result.with_sections(**{name: section})
        return dataclasses.replace(result, seconds=self._seconds())

    def _seconds(self) -> float:
        seconds = self.plan.timetable.preparation + self.state.seconds
        return round(seconds + self.journal.seconds_spent(), 1)

    def _result(self, findings: Findings) -> Result:
        plan, state = self.plan, self.state
        comm, kind, n_systems = plan.context.comm, system_kind(plan.config), plan.system.n_systems
        if not all(math.isfinite(each.energy.variance) for each in findings.members):
            raise DivergedError("The final energy is not finite. Lower optimizer.learning_rate.")
        # The verdict on the samples goes by their own errors.
        reported = with_systematic_errors(plan.system, findings, plan.measurements)
        members = [m for each in range(n_systems) for m in _states_of(each, n_systems, reported)]
        first, is_one = reported.members[members[0].member], len(members) == 1
        sector = plan.setting.sector
        return Result(
            status="finished" if self.stopped_by or plan.budget.is_spent(state) else "unfinished",
            steps=state.step,
            n_ranks=comm.size,
            collectives=comm.name,
            kernels=kernels_in_use(plan),
            n_parameters=plan.n_parameters,
            energy=first.energy,
            acceptance=first.acceptance,
            members=[dataclasses.replace(members[0], observables={})] if is_one else members,
            observables=members[0].observables,
            output=plan.config.folder,
            system=plan.system.description,
            size=plan.system.n_sites,
            sector=plan.system.charges | (sector.fixed_labels if sector else {}) or None,
            geometry=geometry(plan.system.graph, plan.system.placed),
            seed=plan.config.seed,
            version=__version__,
            seconds=self._seconds(),
            n_samples=first.n_samples,
            is_exact_sum=plan.algorithm.chains.sampler.is_exact,
            variance_error=first.variance_error,
            units={"energy": kind.energy_unit, "observables": kind.observables_unit},
            cost=findings.cost,
            systems=plan.system.labels or None,
            stopped_by=self.stopped_by,
            **judge(plan, state, findings)._asdict(),
        )


def unfinished(result: Result, reason: str) -> Result:
    """Return a result that stands only until more is known."""
    bare = dataclasses.replace(result, status="unfinished", warnings=[])
    return bare.with_warnings([reason, *result.warnings])


def rehearsed(plan: Plan, state: TrainState, has_time: Callable[[], bool]) -> Rehearsal:
    """Go through the end of a run with the least samples. All ranks must call it.

    Args:
        has_time: Whether enough is left to train a state so well that its residual is checked.
    """
    end = Conclusion(plan, state, Journal(), rehearsal := Rehearsal())
    end.measured(end.energies() if end.has_a_first_look else None)
    is_checked = is_usually_checked(plan.system, plan.kinds.model.can_lose_amplitudes)
    if is_checked and plan.measurements.suspect_variance and has_time():
        closer = plan.measurements.of_energies(1).changed(suspect_variance=math.inf)
        title = _FIRST_LOOK if end.has_a_first_look else "Measuring"
        closer.take(plan.algorithm.subject(state), Journal(), title, again := Rehearsal())
        rehearsal.costs += [each for each in again.costs if ResidualMoments.__name__ in each[0]]
    return rehearsal


def _states_of(system: int, n_systems: int, findings: Findings) -> list[Member]:
    """Return a system's members by rising energy. The lowest also has the gaps and overlaps."""
    measured = findings.members
    order = sorted(
        range(system, len(measured), n_systems), key=lambda i: measured[i].energy.mean.real
    )
    extras = [_between_states(findings, order), *[{}] * (len(order) - 1)]
    return [
        Member(system, state, measured[i].energy, i, measured[i].observables | extras[state])
        for state, i in enumerate(order)
    ]


def _between_states(findings: Findings, order: list[int]) -> dict[str, Json]:
    if len(order) == 1:
        return {}
    first, *others = (findings.members[i].energy for i in order)

    def overlap(i: int, j: int) -> dict[str, float]:
        return findings.overlaps[min(i, j), max(i, j)] if i != j else {"mean": 1.0, "error": 0.0}

    return {
        "gaps": {
            "mean": [other.mean - first.mean for other in others],
            "error": [math.hypot(other.error, first.error) for other in others],
        },
        "overlaps": {
            key: [[overlap(i, j)[key] for j in order] for i in order] for key in ("mean", "error")
        },
    }
