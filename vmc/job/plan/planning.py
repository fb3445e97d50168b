"""From a config to a plan that all ranks agree on. No model is run or compiled."""

import dataclasses
from collections.abc import Sequence

from vmc.config.reading import to_toml
from vmc.config.schema import Config
from vmc.errors import InputError
from vmc.job.plan.algorithms import algorithm_kind
from vmc.job.plan.assembly import Plan, assemble
from vmc.job.plan.context import Context
from vmc.job.plan.follow_ups import follow_ups_of
from vmc.job.plan.questions import WhichCharge, WhichFilling, WhichSector
from vmc.kinds.sectors import mixture_of_images, sector_choices
from vmc.kinds.systems.building import system_kind
from vmc.policy.base import Setting, is_worth_a_search, with_implied_symmetry
from vmc.policy.choosing import model_choice
from vmc.spaces.mixed import MixedSpace, some_state
from vmc.systems.base import OpenCharge, System, at_charge
from vmc.systems.sectors import Sector, is_empty


def make_plan(given: Config, context: Context) -> Plan:
    """Return the plan, or raise the same InputError on every rank.

    Where a charge or a sector is open, the plan is that of one candidate, and has the `question`.
    """
    ranks, inputs = context.comm.world, context.inputs
    given, system = algorithm_kind(given).posed(given, context)
    if system.open_counts:
        return _with_an_open_filling(given, system, context)
    with ranks.agreeing():
        for table in follow_ups_of(given).values():
            table.check(given, system, context.n_ranks)
    if system.open_charge and _leaves_the_charge_to_a_search(given):
        with ranks.agreeing():
            named = _named_sectors(given, system, context)
        if len(named) <= 1:
            return _with_an_open_charge(given, system, next(iter(named), None), context)
    system = system.shared(ranks)
    opened = algorithm_kind(given).opened(system, given.seed, context)
    given = given.updated(**dict.fromkeys(given.algorithms, opened))
    may_be_excited = given.model.irrep is not None
    setting = Setting(system, None, inputs.sources, given.run, may_be_excited=may_be_excited)
    with ranks.agreeing():
        model = model_choice(given.model, setting)
        derived = mixture_of_images(model, system)
        choices = None if derived else sector_choices(model, system, inputs.sources)
        derived = derived or (choices.derived() if choices else None)
        candidates: Sequence[Sector | None] = (
            choices.require_some() if choices and not derived else [derived]
        )
    is_optional = with_implied_symmetry(given.model).symmetry is None and not given.model.spin_flip
    given = given.updated(model=model, system=system_kind(given).completed(inputs.contents))
    plan = in_sector(given, candidates[0], setting, context)
    if choices is None or len(candidates) == 1:
        return plan
    question = WhichSector(given, setting, choices, len(candidates), is_optional)
    note = f"Sector: the run will try {len(candidates)}; the figures here are for the first."
    on_parts = [line for line in plan.notes_on_parts if not line.startswith("Symmetry")]
    config = plan.config.updated(model=model)
    return dataclasses.replace(
        plan, config=config, notes_on_parts=on_parts, notes=[note], question=question
    )


def _leaves_the_charge_to_a_search(given: Config) -> bool:
    """A run that is too short for a search fixes no sector, and anneals instead.

    So does one that names a spin flip, which joins two values of total_sz.
    """
    is_flipped = given.run.init_from is None and bool(given.model.spin_flip)
    is_free = not given.sampler.has("rule") and given.sampler.kind != "exact"
    return is_free and not is_flipped and is_worth_a_search(given.run)


def _named_sectors(given: Config, system: System, context: Context) -> list[Sector]:
    """Return the sectors that a momentum or an irrep leaves, which hold at every charge."""
    model = with_implied_symmetry(given.model).updated(spin_flip=0)
    if given.run.init_from is not None or (model.momentum is None and model.irrep is None):
        return []
    choices = sector_choices(model.updated(kind=None), system, context.inputs.sources)
    assert choices is not None
    choices.require_some()
    return choices.at("translation" if model.irrep is None else "full")


def _with_an_open_charge(
    given: Config, whole: System, named: Sector | None, context: Context
) -> Plan:
    assert whole.open_charge is not None
    key, values = whole.open_charge
    values = tuple(v for v in values if not (named and is_empty(named, at_charge(whole, key, v))))
    # The sector with the most states.
    middle = min(values, key=abs) if key == "total_sz" else values[len(values) // 2]
    # Data, and a state to compare with, lie in the one sector that is not yet known.
    names = [name for name in given.measure.observables or () if name != "fidelity"]
    alone = given.only_minimising().updated(
        system=given.system.updated(**{key: middle}),
        measure=given.measure.updated(fidelity_with=None, observables=names),
        stop=None,
    )
    plan = make_plan(alone, context)
    model = plan.config.model if plan.config.model.symmetry == "none" else given.model
    return dataclasses.replace(
        plan,
        config=plan.config.updated(system=given.system, model=model),
        notes=[*plan.notes, f"Sector: the run will try {len(values)} values of {key}."],
        question=WhichCharge(given, alone, OpenCharge(key, values), named),
    )


def _with_an_open_filling(given: Config, whole: System, context: Context) -> Plan:
    keys, sites, space = whole.open_counts, whole.any_sites, whole.space
    if given.algorithms or given.run.init_from or whole.n_levels > 1:
        raise InputError(
            f"These terms conserve {' and '.join(keys)}, and only a new run for a single ground "
            f"state searches for that sector. Set system.{' and system.'.join(keys)}."
        )
    assert sites is not None
    if isinstance(space, MixedSpace):
        middle = sites.charges_of(some_state(space))
    else:
        middle = {key: int(sites.weights(key).sum()) // 2 for key in keys}
    table = given.system.updated(**{key: middle[key] for key in keys})
    plan = make_plan(given.updated(system=table), context)
    return dataclasses.replace(
        plan,
        config=plan.config.updated(system=given.system, model=given.model),
        notes=[*plan.notes, f"Sector: the run will search for {' and '.join(keys)}."],
        question=WhichFilling(given, whole, middle),
    )


def in_sector(
    given: Config, sector: Sector | None, setting: Setting[System], context: Context
) -> Plan:
    """Return the plan in one sector, if all ranks have the same."""
    ranks = context.comm.world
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
    return plan
