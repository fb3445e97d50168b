"""From a config to a plan that all ranks agree on, with a search where its sector is open."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax

from vmc.algorithms.driver import Budget
from vmc.algorithms.tournament import Effort, Outcome
from vmc.config import schema
from vmc.config.inputs import Inputs
from vmc.config.reading import to_toml
from vmc.errors import InputError
from vmc.job.plan import fitting
from vmc.job.plan.assembly import Plan, assemble
from vmc.models.verification.trust import with_trusted_kernels
from vmc.parallel.communicator import Communicator
from vmc.systems.building import recipe_for
from vmc.systems.sectors import Sector
from vmc.systems.spins.magnetization_search import lowest_magnetization
from vmc.systems.spins.sector_search import SectorSearch

# A step of the search costs a small part of one of the run.
_SEARCH_STEPS_PER_STEP, _SEARCH_SHARE = 4, 0.25


def make_plan(
    given: schema.Config, inputs: Inputs, comm: Communicator, search: bool = True
) -> Plan:
    """Return the plan, or raise the same InputError on every rank.

    Where the sector is open, all checks pass before the search for it. Without `search`, the
    plan stands for any of the candidates, and its config leaves the sector open.
    """
    with comm.world.agreeing():
        recipe = recipe_for(given.system, inputs)
    if sectors := recipe.magnetizations(given):
        return _in_lowest_magnetization(given, inputs, sectors, comm, search)
    data = None
    if given.fit is not None:
        fit, data = fitting.open_data(given.fit, recipe, given.seed, comm.world)
        given = given.model_copy(update={"fit": fit})
    with comm.world.agreeing():
        table = recipe.model_choice(given.model, given.run)
        choices = recipe.sector_choices(table)
        derived = choices.derived() if choices else None
        candidates: Sequence[Sector | None] = (
            [derived] if choices is None or derived else choices.require_some()
        )
        plan = assemble(
            _with_sector(given, table, candidates[0]), recipe, candidates[0], data, comm
        )
    plan = _agreed(plan, comm)
    if choices is None or len(candidates) == 1:
        return plan
    if not search:
        note = f"Sector: the run will try {len(candidates)}; the figures here are for the first."
        notes = [line for line in plan.notes if not line.startswith("Symmetry")] + [note]
        return dataclasses.replace(
            plan, config=plan.config.model_copy(update={"model": table}), notes=notes
        )

    _announce_search(len(candidates), inputs)
    kernels = plan.psi.ansatz.kernels
    found = SectorSearch(recipe, choices, given.seed, kernels, comm).run(_effort(plan))
    sector = found.label
    with comm.world.agreeing():
        plan = assemble(_with_sector(given, table, sector), recipe, sector, data, comm)
    return _after_search(_agreed(plan, comm), found, len(candidates))


def _in_lowest_magnetization(
    given: schema.Config, inputs: Inputs, candidates: list[float], comm: Communicator, search: bool
) -> Plan:
    def plan_at(total_sz: float, **tables: Any) -> Plan:
        system = given.system.model_copy(update={"total_sz": total_sz})
        return make_plan(given.model_copy(update=tables | {"system": system}), inputs, comm, search)

    # Data, and a state to compare with, lie in the one sector that is not yet known.
    names = [name for name in given.measure.observables or () if name != "fidelity"]
    measure = given.measure.model_copy(update={"fidelity_with": None, "observables": names})
    plan = plan_at(min(candidates, key=abs), measure=measure, fit=None, stop=None)
    if not search:
        plan.notes.append(f"Sector: the run will try {len(candidates)} values of total_sz.")
        return dataclasses.replace(
            plan, config=plan.config.model_copy(update={"system": given.system})
        )
    _announce_search(len(candidates), inputs)
    brief = {
        "model": schema.Model(),
        "sampler": schema.Sampler(n_samples=256),
        "optimizer": schema.Optimizer(),
        "run": given.run.filled(steps=plan.budget.steps),
    }
    trial = plan_at(
        plan.config.system.total_sz, measure=schema.Measure(), fit=None, stop=None, **brief
    )
    effort, yardstick = _effort(plan), plan.recipe.yardstick
    found = lowest_magnetization(
        trial.loop, trial.psi, candidates, effort, yardstick, inputs.journal
    )
    plan = plan_at(float(found.label))
    plan.notes.append(f"Sector: {found.label}.")
    return _after_search(plan, found, len(candidates))


def _announce_search(n_candidates: int, inputs: Inputs) -> None:
    inputs.journal.say(
        f"Sector search: the ground state is in one of {n_candidates} symmetry sectors."
    )


def _effort(plan: Plan) -> Effort:
    steps, seconds = plan.budget.steps or math.inf, plan.budget.seconds or math.inf
    return Effort(_SEARCH_STEPS_PER_STEP * steps, _SEARCH_SHARE * seconds)


def _after_search(plan: Plan, found: Outcome, n_candidates: int) -> Plan:
    """Return the plan with the search's time taken from its budget."""
    seconds = found.seconds
    granted = plan.budget.seconds
    plan.notes.append(
        f"That sector was the lowest of {n_candidates} in a search of {seconds:.0f} s."
    )
    budget = Budget(plan.budget.steps, granted and max(granted - seconds, granted / 2))
    return dataclasses.replace(plan, budget=budget, rival=found.rival)


def _with_sector(given: schema.Config, table: schema.Model, sector: Sector | None) -> schema.Config:
    if sector is not None:
        dropped = {} if sector.symmetry == "full" else {"group": None}
        table = table.model_copy(update=sector.labels | dropped)
    return given.model_copy(update={"model": table})


def _agreed(plan: Plan, comm: Communicator) -> Plan:
    """Return the plan with rank 0's parameters, if all ranks have the same one otherwise."""
    if len(set(comm.world.gather(plan.system.digest))) > 1:
        raise InputError(
            "The ranks built different Hamiltonians. Seed any random numbers in "
            "system.factory, and give all hosts the same files."
        )
    if len(set(comm.world.gather(to_toml(plan.config)))) > 1:
        raise InputError(
            "The ranks chose different defaults, because their software differs. Install alike "
            "on all hosts: `vmc doctor` compares them."
        )
    psi, notes = with_trusted_kernels(jax.jit(comm.broadcast)(plan.psi), comm.world)
    return dataclasses.replace(plan, psi=psi, notes=plan.notes + notes)
