"""The `[spectrum]` table: a spectral function after training."""

import math
from typing import Annotated

from pydantic import Field

from vmc.algorithms.follow_up import FollowUp
from vmc.algorithms.spectrum.phases import Length, Question, SampledSpectrum, SummedSpectrum
from vmc.algorithms.spectrum.subspace import Subspace
from vmc.config.fields import Count, Integer, OneOrMany, Positive, Whole
from vmc.config.schema import Config
from vmc.errors import InputError
from vmc.job.plan.assembly import Plan
from vmc.job.plan.follow_ups import FollowUpKind, Trained
from vmc.parallel import devices
from vmc.parallel.costs import Work, seconds
from vmc.policy import spectra
from vmc.systems.base import System
from vmc.systems.excitations import Excitations
from vmc.wavefunction.inspection import outline


class SpectrumKind(FollowUpKind):
    """The poles and the weights of sum_n |<n|A_q|0>|^2 delta(omega - E_n + E_0)."""

    operator: Annotated[str, Field(max_length=100)]
    """The probe A, an operator of one site as in terms: "Sz", "Sp", "n", "c_up", "cdag_up"."""
    momenta: Annotated[list[Annotated[list[Integer], OneOrMany]], Field(min_length=1)] | None = None
    """Each as `model.momentum`. All of them, if left out."""
    max_minutes: Positive | None = None
    """On top of the run's own. If left out, half of the run's time."""
    n_samples: Count | None = None
    """If left out, it ends once the lowest poles are precise, or with its time."""
    basis_size: Annotated[Count, Field(le=spectra.MOST_OPERATORS)] | None = None
    """The operators for each momentum. By default as many as the time gives samples for."""
    exchanges: Whole | None = None
    """How many of those are A times a nearby term of H. They gain the most, and cost the most."""

    def check(self, given: Config, system: System, n_ranks: int) -> None:
        is_one_level = system.n_members == 1 and not system.is_density_matrix
        if not is_one_level or "evolve" in given.algorithms:
            raise InputError(
                "[spectrum] starts from one ground state, and this run has several states, a "
                "steady state or an evolution. Remove the table."
            )
        count = len(self._excitations(system).momenta)
        if count * (self.basis_size or 32) ** 2 > spectra.MOST_ENTRIES:
            raise InputError(
                f"spectrum: the momenta times the square of basis_size are limited to "
                f"{spectra.MOST_ENTRIES:,}. List fewer spectrum.momenta."
            )

    def describe(self, plan: Plan) -> list[str]:
        excitations = self._excitations(plan.system)
        count, how = len(excitations.momenta), "summed over all states"
        if not plan.algorithm.chains.sampler.is_exact:
            size, n_exchanges, *_ = self._basis(plan, excitations)
            how = f"up to {size} operators, of which {n_exchanges} have an exchange of their own"
        return [
            f"Spectrum: {self.operator} at {count} {'momenta' if count > 1 else 'momentum'}, {how}"
        ]

    def build(self, name: str, trained: Trained) -> FollowUp:
        plan, subject, energy, _ = trained
        system, excitations = plan.system, self._excitations(plan.system)
        distance = system.error_model.distance(energy.mean.real, energy.variance)
        facts = energy, system.energy_scale, distance
        if subject.chains.sampler.is_exact:
            question = Question(system.hamiltonian, excitations.subspace(1, 0), *facts)
            return SummedSpectrum(name, subject, question, self.basis_size)
        *_, is_tabulated, n_afforded = self._basis(plan, excitations)
        question = Question(system.hamiltonian, self.sampled_subspace(plan), *facts)
        # Without minutes no clock counts, so that any number of ranks gives the same result.
        minutes, is_open = self._minutes(plan), self.n_samples is None
        n_samples = self.n_samples or (math.inf if minutes else n_afforded)
        length = Length(n_samples, 60 * minutes if minutes and is_open else math.inf, is_open)
        return SampledSpectrum(name, subject, question, length, is_tabulated)

    def sampled_subspace(self, plan: Plan) -> Subspace:
        """Return the operators that the time affords."""
        excitations = self._excitations(plan.system)
        size, n_exchanges, *_ = self._basis(plan, excitations)
        return excitations.subspace(size, n_exchanges)

    def _excitations(self, system: System) -> Excitations:
        return Excitations(system, self.operator.strip(), self.momenta)

    def _minutes(self, plan: Plan) -> float | None:
        return self.max_minutes or (plan.config.run.max_minutes or 0) / 2 or None

    def _basis(self, plan: Plan, excitations: Excitations) -> spectra.Basis:
        ansatz, sharing, minutes = plan.psi.ansatz, plan.sharing, self._minutes(plan)
        of_the_run = (plan.config.run.steps or 0) * sharing.seconds_alone
        flops = outline(ansatz.model, plan.system.space, ansatz.precision).footprint.flops
        costs = spectra.Costs(
            sharing.sample_seconds / plan.algorithm.chains.sampler.n_samples,
            seconds(Work(ratios=1, model_flops=flops), devices.planned()),
        )
        time = 60 * minutes if minutes else spectra.usual_seconds(of_the_run)
        return spectra.basis(plan.system, excitations, costs, time, self.basis_size, self.exchanges)
