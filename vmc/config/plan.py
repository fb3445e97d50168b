"""From a user's config to a complete one, and to parts that are checked and ready to run."""

import dataclasses
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax

from vmc.autodiff.coordinates import Coordinates
from vmc.config import measuring, memory, optimizers, schema
from vmc.config.inputs import Inputs
from vmc.config.reading import to_toml
from vmc.config.recipes.base import Recipe
from vmc.config.sector_search import Effort, SectorSearch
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
from vmc.parallel.communicator import Communicator
from vmc.preconditioners import cost, gauss_newton, kfac
from vmc.spaces.base import probe_states
from vmc.systems.base import System
from vmc.systems.sectors import Sector
from vmc.training.driver import Budget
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
        table = recipe.model_choice(given.model, given.run)
        choices = recipe.sector_choices(table)
        derived = choices.derived() if choices else None
        candidates: Sequence[Sector | None] = (
            [derived] if choices is None or derived else choices.require_some()
        )
        plan = _plan(_with_sector(given, table, candidates[0]), recipe, candidates[0], comm)
    plan = _agreed(plan, comm)
    if choices is None or len(candidates) == 1:
        return plan
    if not search:
        note = f"Sector: the run will try {len(candidates)}; the figures here are for the first."
        notes = [line for line in plan.notes if not line.startswith("Symmetry")] + [note]
        return dataclasses.replace(
            plan, config=plan.config.model_copy(update={"model": table}), notes=notes
        )

    started = time.monotonic()

    def say(line: str) -> None:
        if comm.world.is_root:
            print(line, flush=True)

    say(f"Sector search: the ground state is in one of {len(candidates)} symmetry sectors.")
    budget = plan.budget
    effort = Effort(
        _SEARCH_STEPS_PER_STEP * (budget.steps or math.inf),
        _SEARCH_SHARE * (budget.seconds or math.inf),
    )
    sector = SectorSearch(recipe, choices, given.seed, plan.psi.ansatz.kernels, comm, say).run(
        effort
    )
    with comm.world.agreeing():
        plan = _plan(_with_sector(given, table, sector), recipe, sector, comm)
    (seconds,) = comm.world.largest(time.monotonic() - started)
    if budget.seconds is not None:
        plan = dataclasses.replace(
            plan,
            budget=Budget(plan.budget.steps, max(budget.seconds - seconds, budget.seconds / 2)),
        )
    plan.notes.append(
        f"That sector was the lowest of {len(candidates)} in a search of {seconds:.0f} s."
    )
    return _agreed(plan, comm)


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


def _plan(given: schema.Config, recipe: Recipe, sector: Sector | None, comm: Communicator) -> Plan:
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
    optimizer = without_idle_keys("optimizer", recipe.optimizer_table(given.optimizer))
    if sampler_table.n_samples and given.sampler.n_samples not in (None, sampler_table.n_samples):
        notes.append(
            f"sampler.n_samples is rounded up to {sampler_table.n_samples}, to fill the chains."
        )

    kernels = choose_kernels(_unless_auto(given.run.kernels))
    model, sign_rule = recipe.model(model_table, sector, kernels)
    sampler = recipe.sampler(sampler_table)
    n_samples = sampler.n_samples * min(sampler_table.n_systems or 1, system.n_systems)
    shapes = outline(model, system.space)
    notes += recipe.model_notes(shapes, sector)
    run = given.run.filled(chunk_size=default_chunk_size(shapes.footprint))
    tables = {"model": model_table, "sampler": sampler_table, "optimizer": optimizer}
    seconds = recipe.step_seconds(given.model_copy(update=tables), model, shapes)
    if run.max_minutes is None:
        run = run.filled(steps=recipe.default_steps(optimizer, seconds))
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

    loop = Loop(
        Chains(sampler, given.seed, comm),
        recipe.objective(optimizer, sampler_table),
        recipe.preconditioner(optimizer),
        optimizers.build_optimizer(optimizer),
        optimizers.build_schedules(optimizer),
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
