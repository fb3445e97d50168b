"""From a config to a plan that all ranks agree on, with a search where its sector is open."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import jax

from vmc.algorithms.tournament import Effort, Label, Winner
from vmc.config.measure_table import Measure
from vmc.config.reading import to_toml
from vmc.config.schema import Config, Sampler
from vmc.errors import InputError
from vmc.job.plan.algorithms import algorithm_kind
from vmc.job.plan.assembly import Plan, assemble
from vmc.job.plan.context import Context
from vmc.models.verification.trust import with_trusted_kernels
from vmc.systems.base import OpenCharge, System
from vmc.systems.building import system_kind
from vmc.systems.choosing import is_worth_a_search, model_choice, with_implied_symmetry
from vmc.systems.contest import Contest, with_weights
from vmc.systems.kinds import Setting, Trials
from vmc.systems.sector_search import SectorSearch
from vmc.systems.sectors import Sector, is_empty, projector
from vmc.systems.space_group import n_translations
from vmc.systems.spins.charge_search import Charge, at_charge, charge_trial, downhill, lowest_charge
from vmc.systems.symmetry import sector_choices
from vmc.wavefunction.psi import Wavefunction

# A step of the search costs a small part of one of the run.
_SEARCH_STEPS_PER_STEP, _SEARCH_SHARE = 4, 0.25
# Of that, for the starts and for the sectors: trained states are told apart sooner.
_SHARE_OF_EACH_WITH_STARTS = 0.4
_STEPS_TO_RANK_A_CHARGE = 80


def make_plan(given: Config, context: Context) -> Plan:
    """Return the plan, or raise the same InputError on every rank.

    Where the sector is open, all checks pass before the search for it.
    """
    ranks, inputs = context.comm.world, context.inputs
    given, system = algorithm_kind(given).posed(given, context)
    if system.open_charge and _leaves_the_charge_to_a_search(given):
        with ranks.agreeing():
            named = _named_sectors(given, system, context)
        if len(named) <= 1:
            return _in_lowest_charge(given, system, next(iter(named), None), context)
    system = system.shared(ranks)
    opened = algorithm_kind(given).opened(system, given.seed, context)
    given = given.updated(**dict.fromkeys(given.algorithms, opened))
    may_be_excited = given.model.irrep is not None
    setting = Setting(system, given.run, sources=inputs.sources, may_be_excited=may_be_excited)
    with ranks.agreeing():
        model = model_choice(given.model, setting)
        derived = system.derived_sector(model)
        choices = None if derived else sector_choices(model, system, inputs.sources)
        derived = derived or (choices.derived() if choices else None)
        candidates: Sequence[Sector | None] = (
            choices.require_some() if choices and not derived else [derived]
        )
    is_optional = with_implied_symmetry(given.model).symmetry is None and not given.model.spin_flip
    given = given.updated(model=model, system=system_kind(given).completed(inputs.contents))
    plan = _in_sector(given, candidates[0], setting, context)
    if choices is None or len(candidates) == 1:
        return plan
    if not context.searches:
        note = f"Sector: the run will try {len(candidates)}; the figures here are for the first."
        notes = [line for line in plan.notes if not line.startswith("Symmetry")] + [note]
        return dataclasses.replace(plan, config=plan.config.updated(model=model), notes=notes)

    _announce_search(len(candidates), context)
    trials, effort, params, seconds = (
        plan.kinds.model.trials(plan.setting),
        search_effort(plan),
        None,
        0.0,
    )
    contest = Contest(trials, given.seed, plan.psi.ansatz.kernels, context.comm, context.journal)
    if trials.starts:
        # A state that has broken the symmetry as it likes has a good part in each low sector.
        start = contest.among_starts(effort := effort.times(_SHARE_OF_EACH_WITH_STARTS))
        given = given.updated(model=model.updated(start=start.label))
        params, seconds = start.state.psi.params, start.seconds
        if is_optional and contest.is_late():
            plain = given.updated(model=given.model.updated(symmetry="none", spin_flip=0))
            plan = _in_sector(plain, None, setting, context)
            plan.notes.append("Symmetry: none, as run.max_minutes left no time to find the sector.")
            return dataclasses.replace(plan, psi=plan.kinds.model.after_search(plan.psi, params))
    found = SectorSearch(choices, contest).run(effort, params)
    plan = _in_sector(given, found.label, setting, context)
    psi = plan.kinds.model.after_search(plan.psi, found.state.psi.params)
    plan = dataclasses.replace(plan, psi=psi, trial=found.trial)
    return _after_search(plan, found._replace(seconds=seconds + found.seconds), len(candidates))


def _leaves_the_charge_to_a_search(given: Config) -> bool:
    """A run that is too short for a search fixes no sector, and anneals instead.

    So does one that names a spin flip, which joins two values of total_sz.
    """
    is_flipped = given.run.init_from is None and bool(given.model.spin_flip)
    is_free = not given.sampler.has("rule") and given.sampler.kind != "exact"
    return is_free and not is_flipped and is_worth_a_search(given.run)


def _named_sectors(given: Config, system: System, context: Context) -> list[Sector]:
    """Return those that a momentum or an irrep leaves, which a search for the charge must keep."""
    model = with_implied_symmetry(given.model).updated(spin_flip=0)
    if given.run.init_from is not None or (model.momentum is None and model.irrep is None):
        return []
    choices = sector_choices(model.updated(kind=None), system, context.inputs.sources)
    assert choices is not None
    choices.require_some()
    return choices.at("translation" if model.irrep is None else "full")


def _in_lowest_charge(given: Config, whole: System, named: Sector | None, context: Context) -> Plan:
    assert whole.open_charge is not None
    key, values = whole.open_charge
    has_states = (v for v in values if not (named and is_empty(named, at_charge(whole, key, v))))
    charge = OpenCharge(key, tuple(has_states))

    def plan_at(value: float, config: Config, context: Context) -> Plan:
        return make_plan(
            config.updated(system=given.system.updated(**{charge.key: value})), context
        )

    # Data, and a state to compare with, lie in the one sector that is not yet known.
    names = [name for name in given.measure.observables or () if name != "fidelity"]
    measure = given.measure.updated(fidelity_with=None, observables=names)
    alone, count = given.only_minimising().updated(measure=measure, stop=None), len(charge.values)
    # The sector with the most states.
    middle = min(charge.values, key=abs) if charge.key == "total_sz" else charge.values[count // 2]
    plan = plan_at(middle, alone, context._replace(searches=False))
    if not context.searches:
        plan.notes.append(f"Sector: the run will try {count} values of {charge.key}.")
        open_keys = {"system": given.system, "model": plan.config.model}
        if plan.config.model.symmetry != "none":
            open_keys["model"] = given.model
        return dataclasses.replace(plan, config=plan.config.updated(**open_keys))
    _announce_search(count, context)
    system, effort, journal = plan.system, search_effort(plan), context.journal
    plan_in = functools.cache(lambda label: plan_at(label.value, given, context))
    if named is not None:
        found = _lowest_charge_in(named, charge, plan)
        plan_in(found.label).notes.append(f"Sector: {found.label}.")
        return _after_search(plan_in(found.label), found, count)
    model, optimizer = charge_trial(plan.system)
    brief = alone.updated(
        model=model,
        sampler=Sampler().updated(n_samples=256),
        optimizer=optimizer,
        measure=Measure(),
        run=given.run.filled(steps=plan.budget.steps),
    )
    trial = plan_at(middle, brief, context)
    is_projected = plan.config.model.symmetry != "none" and not system.is_positive
    has_momenta = is_projected and n_translations(system.graph, system.keeps) > 1
    if has_momenta:
        # Projected trials follow, and these need only show them where to begin.
        effort = effort._replace(steps=min(effort.steps, _STEPS_TO_RANK_A_CHARGE * count))
    found = lowest_charge(
        trial.algorithm, lambda _: trial.psi, system, charge, effort, journal, not has_momenta
    )
    if has_momenta:
        found = downhill(found, lambda label: plan_in(label).trial, system, charge, journal)
    plan_in(found.label).notes.append(f"Sector: {found.label}.")
    return _after_search(plan_in(found.label), found, count)


def _lowest_charge_in(sector: Sector, charge: OpenCharge, plan: Plan) -> Winner[Charge]:
    """Train a projected trial at each value. A sign rule's characters depend on that value."""
    system, context, trials = plan.system, plan.context, Trials(plan.system)
    kernels = plan.psi.ansatz.kernels
    contest = Contest(trials, plan.config.seed, kernels, context.comm, context.journal)
    descent, psi = contest.descent(trials.n_samples), contest.wavefunction(sector)

    def psi_at(value: float) -> Wavefunction:
        return with_weights(psi, projector(sector, at_charge(system, charge.key, value)))

    effort = search_effort(plan)
    return lowest_charge(descent, psi_at, system, charge, effort, context.journal, restarts=True)


def _announce_search(n_candidates: int, context: Context) -> None:
    context.journal.say(
        f"Sector search: the ground state is in one of {n_candidates} symmetry sectors."
    )


def search_effort(plan: Plan) -> Effort:
    """Return what all trials of one search may spend."""
    steps, seconds = plan.budget.steps or math.inf, plan.budget.seconds or math.inf
    return Effort(_SEARCH_STEPS_PER_STEP * steps, _SEARCH_SHARE * seconds)


def _after_search(plan: Plan, found: Winner[Label], n_candidates: int) -> Plan:
    plan.notes.append(
        f"That sector was the lowest of {n_candidates} in a search of {found.seconds:.0f} s."
    )
    return dataclasses.replace(plan, rival=found.rival or plan.rival)


def _in_sector(
    given: Config, sector: Sector | None, setting: Setting[System], context: Context
) -> Plan:
    """Return the plan with rank 0's parameters, if all ranks have the same one otherwise."""
    comm, ranks = context.comm, context.comm.world
    if sector is not None:
        group = given.model.group if sector.symmetry == "full" else None
        given = given.updated(model=given.model.updated(**sector.labels, group=group))
    with ranks.agreeing():
        plan = assemble(given, dataclasses.replace(setting, sector=sector), context)
    if len(set(ranks.gather(plan.system.digest))) > 1:
        raise InputError(
            "The ranks built different Hamiltonians. Seed any random numbers in "
            "system.factory, and give all hosts the same files."
        )
    if len(set(ranks.gather(to_toml(plan.config)))) > 1:
        raise InputError(
            "The ranks chose different defaults, because their software differs. Install alike "
            "on all hosts: `vmc doctor` compares them."
        )
    psi, notes = with_trusted_kernels(jax.jit(comm.broadcast)(plan.psi), ranks)
    if notes and (given.run.precision, plan.config.run.precision) == ("auto", "half"):
        # Half precision was chosen for the sake of the kernel.
        wider = given.updated(run=given.run.updated(precision="mixed"))
        return _in_sector(wider, sector, setting, context)
    return dataclasses.replace(plan, psi=psi, notes=plan.notes + notes)
