"""Answers a plan's question by training, and plans the run anew with what was found."""

import dataclasses
import functools

from vmc.algorithms.tournament import Label, Trial, Winner
from vmc.job.model_check import with_model_checked
from vmc.job.plan.assembly import Plan
from vmc.job.plan.planning import in_sector, make_plan
from vmc.job.plan.questions import WhichCharge, WhichFilling, WhichSector
from vmc.job.searches.charges import Charge, downhill, lowest_charge
from vmc.job.searches.contest import Contest, with_weights
from vmc.job.searches.fillings import lowest_filling
from vmc.job.searches.sectors import SectorSearch
from vmc.kinds.models.projecting import projector
from vmc.policy import searches
from vmc.systems.base import OpenCharge, at_charge
from vmc.systems.sectors import Sector
from vmc.systems.space_group import n_translations
from vmc.wavefunction.psi import Wavefunction


def searched(plan: Plan) -> Plan:
    """Return a plan without a question. All ranks must call it."""
    if (question := plan.question) is None:
        return plan
    if not plan.kinds.model.is_built_in:
        with_model_checked(plan)  # A user's model must fail before any long work.
    if isinstance(question, WhichSector):
        return _in_lowest_sector(plan, question)
    if isinstance(question, WhichFilling):
        return _at_lowest_filling(plan, question)
    return _at_lowest_charge(plan, question)


def _at_lowest_filling(plan: Plan, question: WhichFilling) -> Plan:
    effort = searches.effort_for_sectors(plan.budget)
    best, rival = lowest_filling(question, effort, plan.context)
    plan = searched(make_plan(best.within(question.given), plan.context))
    plan.notes.append(f"Sector: {best}, the lowest filling.")
    return dataclasses.replace(plan, rival=str(rival) if rival else plan.rival)


def _in_lowest_sector(plan: Plan, question: WhichSector) -> Plan:
    given, setting, choices, n_candidates, is_optional = question
    _announce(n_candidates, plan)
    contest = _contest(searches.trials_for(plan.kinds.model, plan.setting), plan)
    effort, params, seconds = searches.effort_for_sectors(plan.budget), None, 0.0
    other_start = None
    if (trials := contest.trials).starts:
        # A state that has broken the symmetry as it likes has a good part in each low sector.
        effort = effort.times(searches.SHARE_OF_EACH_WITH_STARTS)
        start = contest.among_starts(effort.times(trials.factor_for_starts))
        other_start = trials.rival_start(start)
        given = given.updated(model=given.model.updated(start=start.label))
        params, seconds = start.state.psi.params, start.seconds
        if is_optional and contest.is_late():
            plain = given.updated(model=given.model.updated(symmetry="none", spin_flip=0))
            plan = in_sector(plain, None, setting, plan.context)
            plan.notes.append("Symmetry: none, as run.max_minutes left no time to find the sector.")
            return dataclasses.replace(plan, winner=start, rival=other_start)
    found = SectorSearch(choices, contest).run(effort, params)
    plan = dataclasses.replace(in_sector(given, found.label, setting, plan.context), winner=found)
    found = found._replace(seconds=seconds + found.seconds, rival=other_start or found.rival)
    return _after(plan, found, n_candidates)


def _at_lowest_charge(plan: Plan, question: WhichCharge) -> Plan:
    given, alone, charge, named = question
    system, context, count = plan.system, plan.context, len(charge.values)
    _announce(count, plan)
    effort, journal = searches.effort_for_sectors(plan.budget), context.journal

    @functools.cache
    def plan_at(label: Charge) -> Plan:
        table = given.system.updated(**{charge.key: label.value})
        return searched(make_plan(given.updated(system=table), context))

    def best_sector_at(label: Charge) -> Trial | None:
        return None if (winner := plan_at(label).winner) is None else winner.trial

    if named is not None:
        found = _lowest_charge_in(named, charge, plan)
    else:
        brief = searches.for_charges(alone, system, plan.budget.steps)
        trial = with_model_checked(make_plan(brief, context))
        is_projected = plan.setting.model.symmetry != "none" and not system.is_positive
        if has_momenta := is_projected and n_translations(system.graph, system.keeps) > 1:
            most = searches.STEPS_TO_RANK_A_CHARGE * count
            effort = effort._replace(steps=min(effort.steps, most))
        parts = trial.algorithm, lambda value: trial.psi, system, charge, effort, journal
        found = lowest_charge(*parts, restarts=not has_momenta)
        found = downhill(found, best_sector_at, system, charge, journal) if has_momenta else found
    plan_at(found.label).notes.append(f"Sector: {found.label}.")
    return _after(plan_at(found.label), found, count)


def _lowest_charge_in(sector: Sector, charge: OpenCharge, plan: Plan) -> Winner[Charge]:
    """Train a projected trial at each value. A sign rule's characters depend on that value."""
    system, contest = plan.system, _contest(searches.Trials(plan.system), plan)
    descent, psi = contest.descent(searches.TRIAL_SAMPLES), contest.wavefunction(sector)

    def psi_at(value: float) -> Wavefunction:
        return with_weights(psi, projector(sector, at_charge(system, charge.key, value)))

    effort = searches.effort_for_sectors(plan.budget)
    return lowest_charge(descent, psi_at, system, charge, effort, contest.journal, restarts=True)


def _contest(trials: searches.Trials, plan: Plan) -> Contest:
    context = plan.context
    return Contest(trials, plan.config.seed, plan.psi.ansatz.kernels, context.comm, context.journal)


def _announce(n_candidates: int, plan: Plan) -> None:
    plan.context.journal.say(
        f"Sector search: the ground state is in one of {n_candidates} symmetry sectors."
    )


def _after(plan: Plan, found: Winner[Label], n_candidates: int) -> Plan:
    plan.notes.append(
        f"That sector was the lowest of {n_candidates} in a search of {found.seconds:.0f} s."
    )
    return dataclasses.replace(plan, rival=found.rival or plan.rival)
