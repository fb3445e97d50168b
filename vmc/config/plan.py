"""From a user's config to a complete one, and to parts that are checked and ready to run."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from vmc.autodiff.coordinates import Coordinates
from vmc.config import fitting, measuring, memory, optimizers, schema, stopping
from vmc.config.inputs import Inputs
from vmc.config.magnetization_search import lowest_magnetization
from vmc.config.reading import to_toml
from vmc.config.recipes.base import Recipe
from vmc.config.sector_search import SectorSearch
from vmc.config.systems import recipe_for
from vmc.errors import InputError
from vmc.estimation import Chains, Stream, random_key
from vmc.inspection import (
    choose_kernels,
    default_chunk_size,
    initial_wavefunction,
    outline,
    with_more_states,
)
from vmc.loop import Loop
from vmc.measure.final import Measurements
from vmc.objectives.fit import Amplitudes, Fit
from vmc.parallel.communicator import Communicator
from vmc.preconditioners import cost, gauss_newton, kfac
from vmc.spaces.base import probe_states
from vmc.systems.base import System
from vmc.systems.sectors import Sector
from vmc.training.driver import Budget
from vmc.training.fitting import FitLoop
from vmc.training.tournament import Effort
from vmc.wavefunction import Wavefunction

# A step of the search costs a small part of one of the run.
_SEARCH_STEPS_PER_STEP, _SEARCH_SHARE = 4, 0.25


@dataclass(frozen=True)
class Plan:
    """A run that has passed every check and has written nothing."""

    config: Any
    """A `schema.Config` with every default filled in."""
    recipe: Recipe
    psi: Wavefunction
    """With its initial parameters."""
    loop: Loop
    measurements: Measurements
    budget: Budget
    n_parameters: int
    memory_bytes: float
    notes: list[str]

    @property
    def system(self) -> System:
        """What is solved."""
        return self.recipe.system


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
        fit, *data = fitting.open_data(given.fit, recipe, given.seed, comm.world)
        given = given.model_copy(update={"fit": fit})
    with comm.world.agreeing():
        table = recipe.model_choice(given.model, given.run)
        choices = recipe.sector_choices(table)
        derived = choices.derived() if choices else None
        candidates: Sequence[Sector | None] = (
            [derived] if choices is None or derived else choices.require_some()
        )
        plan = _plan(_with_sector(given, table, candidates[0]), recipe, candidates[0], data, comm)
    plan = _agreed(plan, comm)
    if choices is None or len(candidates) == 1:
        return plan
    if not search:
        note = f"Sector: the run will try {len(candidates)}; the figures here are for the first."
        notes = [line for line in plan.notes if not line.startswith("Symmetry")] + [note]
        return dataclasses.replace(
            plan, config=plan.config.model_copy(update={"model": table}), notes=notes
        )

    started, say = time.monotonic(), _announced_search(len(candidates), comm)
    kernels = plan.psi.ansatz.kernels
    sector = SectorSearch(recipe, choices, given.seed, kernels, comm, say).run(_effort(plan))
    with comm.world.agreeing():
        plan = _plan(_with_sector(given, table, sector), recipe, sector, data, comm)
    return _after_search(_agreed(plan, comm), len(candidates), started, comm)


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
    started, say = time.monotonic(), _announced_search(len(candidates), comm)
    brief = {
        "model": schema.Model(),
        "sampler": schema.Sampler(n_samples=256),
        "optimizer": schema.Optimizer(),
    }
    trial = plan_at(
        plan.config.system.total_sz, measure=schema.Measure(), fit=None, stop=None, **brief
    )
    lowest = lowest_magnetization(trial.loop, trial.psi, candidates, _effort(plan), say)
    plan = plan_at(lowest)
    plan.notes.append(f"Sector: total_sz = {lowest:g}.")
    return _after_search(plan, len(candidates), started, comm)


def _announced_search(n_candidates: int, comm: Communicator) -> Callable[[str], None]:
    def say(line: str) -> None:
        if comm.world.is_root:
            print(line, flush=True)

    say(f"Sector search: the ground state is in one of {n_candidates} symmetry sectors.")
    return say


def _effort(plan: Plan) -> Effort:
    steps, seconds = plan.budget.steps or math.inf, plan.budget.seconds or math.inf
    return Effort(_SEARCH_STEPS_PER_STEP * steps, _SEARCH_SHARE * seconds)


def _after_search(plan: Plan, n_candidates: int, started: float, comm: Communicator) -> Plan:
    """Return the plan with the search's time taken from its budget."""
    (seconds,), granted = comm.world.largest(time.monotonic() - started), plan.budget.seconds
    plan.notes.append(
        f"That sector was the lowest of {n_candidates} in a search of {seconds:.0f} s."
    )
    return dataclasses.replace(
        plan, budget=Budget(plan.budget.steps, granted and max(granted - seconds, granted / 2))
    )


def _with_sector(given: schema.Config, table: schema.Model, sector: Sector | None) -> schema.Config:
    if sector is not None:
        dropped = {} if sector.symmetry == "full" else {"group": None}
        table = table.model_copy(update=sector.labels | dropped)
    return given.model_copy(update={"model": table})


def _agreed(plan: Plan, comm: Communicator) -> Plan:
    """Return the plan with rank 0's parameters, if all ranks have the same one otherwise."""
    # Hosts can differ in memory and devices, and so in what they would choose.
    if len(set(comm.world.gather(to_toml(plan.config)))) > 1:
        raise InputError(
            "The ranks chose different defaults, because their devices differ. Give all ranks "
            "one kind of device, or set run.chunk_size and optimizer.qgt."
        )
    if len(set(comm.world.gather(plan.system.digest))) > 1:
        raise InputError(
            "The ranks built different Hamiltonians. Seed any random numbers in "
            "system.factory, and give all hosts the same files."
        )
    psi = jax.jit(comm.broadcast)(plan.psi)
    return dataclasses.replace(plan, psi=psi)


def _plan(given: Any, recipe: Recipe, sector: Sector | None, data: Any, comm: Communicator) -> Plan:
    system = recipe.system
    notes = list(system.notes)

    def without_idle_keys(name: str, table: Any) -> Any:
        idle = table.idle_keys()
        notes.extend(
            f"{name}.{key} is ignored: the kind '{table.kind}' has no use for it." for key in idle
        )
        return table.model_copy(update=dict.fromkeys(idle))

    is_built_in = given.model.kind != "python"
    model_table = recipe.model_table(given.model, sector) if is_built_in else given.model
    model_table = without_idle_keys("model", model_table)
    sampler_table = recipe.sampler_table(given.sampler, model_table, sector)
    sampler_table = without_idle_keys("sampler", sampler_table)
    optimizer = (
        optimizers.for_a_fit(given.optimizer)
        if data
        else recipe.optimizer_table(given.optimizer, model_table)
    )
    optimizer = without_idle_keys("optimizer", optimizer)
    optimizer = optimizer.filled(step_ess=0.5 if sampler_table.reuse_ess else None)
    if sampler_table.n_samples and given.sampler.n_samples not in (None, sampler_table.n_samples):
        notes.append(
            f"sampler.n_samples is rounded up to {sampler_table.n_samples}, to fill the chains."
        )

    kernels = choose_kernels(_unless_auto(given.run.kernels))
    model, sign_rule = recipe.model(model_table, sector, kernels)
    sampler = recipe.sampler(sampler_table)
    n_samples = sampler.n_samples * min(sampler_table.n_systems or 1, system.n_systems)
    n_samples = given.fit.batch_size if data else n_samples
    shapes = outline(model, system.space)
    notes += recipe.model_notes(shapes, sector)
    run = given.run.filled(chunk_size=default_chunk_size(shapes.footprint))
    tables = {"model": model_table, "sampler": sampler_table, "optimizer": optimizer}
    seconds = recipe.step_seconds(given.model_copy(update=tables), model, shapes)
    if run.max_minutes is None:
        run = run.filled(
            steps=fitting.default_steps(given.fit, data[0], data[1], optimizer)
            if data
            else recipe.default_steps(optimizer, seconds)
        )
    n_steps = run.steps or 60 * run.max_minutes / seconds
    measure = measuring.with_defaults(given.measure, recipe, sampler.n_samples, n_steps)
    measurements = measuring.build(measure, recipe, sampler_table)
    needs = memory.needs_before_solve(
        system, shapes, sampler, n_samples, run.chunk_size, measurements.n_bytes, comm.size
    )
    memory.require_fit(needs)

    psi = initial_wavefunction(
        model,
        system.space,
        random_key(given.seed, Stream.PARAMETERS),
        chunk_size=run.chunk_size,
        kernels=kernels,
        mode=_unless_auto(optimizer.mode),
        sign_rule=sign_rule,
        is_mixed=run.precision == "mixed",
        wants_layers=optimizer.kind == "kfac"
        or (optimizer.kind == "sr" and model_table.kind not in ("rbm", "jastrow")),
    )
    if optimizer.kind == "kfac":
        notes += kfac.describe_blocks(psi, probe_states(system.space, 1)[0])
        needs["Choose narrower layers, or optimizer.kind = 'sr'"] = kfac.memory(psi)
        memory.require_fit(needs)
    if optimizer.kind == "gauss_newton":
        n_columns, own = Coordinates(psi.params, "complex").size, -(-sampler.n_samples // comm.size)
        needs["Lower sampler.n_samples or model.alpha"] = gauss_newton.memory(n_columns, own)
        memory.require_fit(needs)
    if optimizer.kind == "sr":
        sizes = cost.sizes_of(psi, probe_states(system.space, 1), n_samples, shapes.footprint.flops)
        room = 0.8 * memory.available_memory() - sum(needs.values())
        optimizer, n_bytes = _with_method(optimizer, psi, sizes, room, comm.size)
        needs["Lower sampler.n_samples, or set optimizer.qgt to 'auto' or 'on_the_fly'"] = n_bytes
        memory.require_fit(needs)

    objective = recipe.objective(optimizer, sampler_table)
    if data:
        objective = Fit(Amplitudes(), comm, given.fit.penalty, given.fit.dropout)
    if given.stop is not None:
        tables["stop"] = stopping.with_defaults(
            given, system, objective.name, bool(recipe.inputs.callbacks or run.callbacks)
        )
    loop = (functools.partial(FitLoop, data[0]) if data else Loop)(
        Chains(sampler, given.seed, comm),
        objective,
        recipe.preconditioner(optimizer),
        optimizers.build_optimizer(optimizer),
        optimizers.build_schedules(optimizer),
        optimizer.step_ess or None,
    )
    tables |= {"optimizer": optimizer, "run": run, "measure": measure}
    config = given.model_copy(update=tables)
    budget = Budget(run.steps, run.max_minutes and 60 * run.max_minutes)
    psi = with_more_states(
        recipe.prepared(psi, config),
        system.space,
        random_key(given.seed, Stream.PARAMETERS),
        system.n_levels,
    )
    n_parameters = shapes.n_parameters * system.n_levels
    return Plan(
        config, recipe, psi, loop, measurements, budget, n_parameters, sum(needs.values()), notes
    )


def _unless_auto(value: Any) -> Any:
    return None if value == "auto" else value


def _with_method(
    table: Any, psi: Wavefunction, sizes: cost.Sizes, room: float, n_ranks: int
) -> tuple[Any, int]:
    """Return `[optimizer]` with the method of its solve, and the bytes that this needs."""
    try:
        method = cost.choose_method(
            sizes, n_ranks, room, _unless_auto(table.qgt), _unless_auto(table.solver)
        )
    except InputError as error:
        raise InputError(f"optimizer.solver: {error}") from None
    table = table.model_copy(
        update={"qgt": method.form, "solver": method.solver, "mode": psi.ansatz.mode}
    )
    if method.solver == "cg":
        table = table.filled(tolerance=method.tolerance, max_iterations=method.max_iterations)
    return table, cost.memory(method, sizes, n_ranks)
