"""From a config in one sector to a complete one, and to parts that are checked and ready to run."""

from dataclasses import dataclass
from typing import Any

from vmc.algorithms.descent import Loop
from vmc.algorithms.driver import Budget
from vmc.algorithms.fitting import FitLoop
from vmc.config.inputs import with_stated_electrons
from vmc.errors import InputError
from vmc.job.plan import budgets, measuring, memory, stopping
from vmc.job.plan.fitting import Data
from vmc.kernels.backends import choose_kernels
from vmc.measure.final import Measurements
from vmc.objectives.fit import Amplitudes, Fit
from vmc.parallel import devices
from vmc.parallel.communicator import Communicator
from vmc.preconditioners import cost, gauss_newton, kfac
from vmc.samplers.chains import Chains, Stream, random_key
from vmc.spaces.base import probe_states
from vmc.systems import optimizers
from vmc.systems.base import System
from vmc.systems.recipe import Recipe
from vmc.systems.sectors import Sector
from vmc.wavefunction.autodiff.coordinates import Coordinates
from vmc.wavefunction.initialization import initial_wavefunction, with_more_states
from vmc.wavefunction.inspection import Outline, outline
from vmc.wavefunction.psi import Wavefunction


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
    memory: memory.Needs
    """On each rank's device."""
    notes: list[str]
    rival: str | None = None
    """A sector that the search could not rule out."""

    @property
    def system(self) -> System:
        """What is solved."""
        return self.recipe.system


def assemble(
    given: Any, recipe: Recipe, sector: Sector | None, data: Data | None, comm: Communicator
) -> Plan:
    """Return the plan, which fits the `data` if there are any. It takes no collective."""
    system, notes, n_ranks = recipe.system, list(recipe.system.notes), recipe.inputs.n_ranks
    config = _with_parts(given, recipe, sector, notes)
    kernels = choose_kernels(config.run.kernels)
    model, sign_rule = recipe.model(config.model, sector)
    if config.model.sign_rule is False:
        if sector is not None:
            raise InputError('model.sign_rule = false needs model.symmetry = "none".')
        sign_rule = None
    sampler, is_mixed = recipe.sampler(config.sampler), config.run.precision == "mixed"
    shapes = outline(model, system.space, is_mixed)
    notes += recipe.model_notes(shapes, sector)
    config = budgets.with_budget(given, config, recipe, model, shapes, sampler.n_samples, data)
    run, measurements = config.run, measuring.build(config.measure, recipe, config.sampler)

    n_samples = sampler.n_samples * min(config.sampler.n_systems or 1, system.n_systems)
    n_samples = data.splits.batch_size if data else n_samples
    n_differentiated = n_samples * recipe.derivatives_per_sample
    work = memory.Workload(n_samples, n_differentiated, run.chunk_size, measurements.n_bytes)
    needs = memory.needs_before_solve(system, shapes, sampler, work, n_ranks)
    memory.require_fit(needs)
    key, kind = random_key(config.seed, Stream.PARAMETERS), config.optimizer.kind
    psi = initial_wavefunction(
        model,
        system.space,
        key,
        footprint=shapes.footprint,
        chunk_size=run.chunk_size,
        kernels=kernels,
        mode=_unless_auto(config.optimizer.mode),
        sign_rule=sign_rule,
        is_single_precision=is_mixed,
        wants_layers=kind == "kfac"
        or (kind == "sr" and config.model.kind not in ("rbm", "jastrow", "cnn")),
    )
    x = probe_states(system.space, 1)
    notes += kfac.describe_blocks(psi, x[0]) if kind == "kfac" else []
    optimizer = _with_solve(config.optimizer, psi, x, n_samples, shapes, needs, n_ranks)
    config = config.model_copy(update={"optimizer": optimizer})

    loop = _loop(config, recipe, Chains(sampler, config.seed, comm), data)
    if config.stop is not None:
        has_callbacks = bool(recipe.inputs.callbacks or run.callbacks)
        stop = stopping.with_defaults(config, system, loop.objective.name, has_callbacks)
        config = config.model_copy(update={"stop": stop})
    psi = with_more_states(recipe.prepared(psi, config), system.space, key, system.n_levels)
    budget = Budget(run.steps, run.max_minutes and 60 * run.max_minutes)
    n_parameters = shapes.n_parameters * system.n_levels
    return Plan(config, recipe, psi, loop, measurements, budget, n_parameters, needs, notes)


def _with_parts(given: Any, recipe: Recipe, sector: Sector | None, notes: list[str]) -> Any:
    """Fill in `[model]`, `[sampler]` and `[optimizer]`, and note what differs from the given."""

    def without_idle_keys(name: str, table: Any) -> Any:
        idle = table.idle_keys()
        notes.extend(
            f"{name}.{key} is ignored: the kind '{table.kind}' has no use for it." for key in idle
        )
        return table.model_copy(update=dict.fromkeys(idle))

    model = given.model if given.model.kind == "python" else recipe.model_table(given.model, sector)
    model = without_idle_keys("model", model)
    sampler = without_idle_keys("sampler", recipe.sampler_table(given.sampler, model, sector))
    if sampler.n_samples and given.sampler.n_samples not in (None, sampler.n_samples):
        notes.append(f"sampler.n_samples is rounded up to {sampler.n_samples}, to fill the chains.")
    optimizer = given.optimizer.filled(step_ess=0.5 if sampler.reuse_ess else None)
    if given.fit is None:
        optimizer = recipe.optimizer_table(optimizer, model)
    else:
        optimizer = optimizers.for_a_fit(optimizer, given.fit)
    optimizer = without_idle_keys("optimizer", optimizer)
    tables = {"model": model, "sampler": sampler, "optimizer": optimizer}
    tables["system"] = with_stated_electrons(given.system, recipe.inputs)
    return given.model_copy(update=tables)


def _with_solve(
    table: Any,
    psi: Wavefunction,
    x: Any,
    n_samples: int,
    shapes: Outline,
    needs: dict[str, float],
    n_ranks: int,
) -> Any:
    """Return `[optimizer]` with the method of its solve, and add that to the `needs` of memory."""
    if table.kind == "kfac":
        needs["Choose narrower layers, or optimizer.kind = 'sr'"] = kfac.memory(psi)
    if table.kind == "gauss_newton":
        n_columns, own = Coordinates(psi.params, "complex").size, -(-n_samples // n_ranks)
        needs["Lower sampler.n_samples or model.alpha"] = gauss_newton.memory(n_columns, own)
    if table.kind == "sr":
        sizes = cost.sizes_of(psi, x, n_samples, shapes.footprint.flops)
        room = 0.8 * devices.planned().memory - sum(needs.values())
        table, n_bytes = _with_method(table, psi, sizes, room, n_ranks)
        needs["Lower sampler.n_samples, or set optimizer.qgt to 'auto' or 'on_the_fly'"] = n_bytes
    memory.require_fit(needs)
    return table


def _loop(config: Any, recipe: Recipe, chains: Chains, data: Data | None) -> Loop:
    table = config.optimizer
    update = (
        recipe.preconditioner(table),
        optimizers.build_optimizer(table),
        optimizers.build_schedules(table),
        table.step_ess or None,
    )
    if data is None:
        return Loop(chains, recipe.objective(table, config.sampler), *update)
    fit = Fit(Amplitudes(), chains.comm, config.fit.penalty, config.fit.dropout)
    return FitLoop(data.splits, chains, fit, *update)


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
