"""From a user's config to a complete one, and to parts that are checked and ready to run."""

import dataclasses
import hashlib
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from vmc.config import defaults, memory, parts, schema
from vmc.config.inputs import Inputs
from vmc.config.reading import to_toml
from vmc.errors import InputError
from vmc.estimation import Chains, Stream, random_key
from vmc.inspection import (
    Outline,
    choose_kernels,
    default_chunk_size,
    initial_wavefunction,
    outline,
)
from vmc.loop import Loop
from vmc.objectives.energy import Energy
from vmc.parallel.communicator import Communicator
from vmc.preconditioners import cost
from vmc.samplers.base import Sampler
from vmc.spaces import probe_states
from vmc.systems.base import System
from vmc.training.driver import Budget
from vmc.wavefunction import Wavefunction


@dataclass(frozen=True)
class Plan:
    """A run that has passed every check and has written nothing."""

    config: Any
    """A `schema.Config` with every default filled in."""
    system: System
    psi: Wavefunction
    """With its initial parameters."""
    loop: Loop
    budget: Budget
    n_parameters: int
    memory_bytes: float
    notes: list[str]


def make_plan(given: schema.Config, inputs: Inputs, comm: Communicator) -> Plan:
    """Return the plan, or raise the same InputError on every rank."""
    with comm.world.agreeing():
        plan = _plan(given, inputs, comm)
    # Hosts can differ in memory and devices, and so in what they would choose.
    if len(set(comm.world.gather(to_toml(plan.config)))) > 1:
        raise InputError(
            "The ranks chose different defaults, because their devices differ. Give all ranks "
            "one kind of device, or set run.chunk_size and optimizer.qgt."
        )
    if len(set(comm.world.gather(_fingerprint(plan.system)))) > 1:
        raise InputError(
            "The ranks built different Hamiltonians. Seed any random numbers in "
            "system.factory, and give all hosts the same files."
        )
    psi = jax.jit(comm.broadcast)(plan.psi)
    return dataclasses.replace(plan, psi=psi)


def _plan(given: schema.Config, inputs: Inputs, comm: Communicator) -> Plan:
    system = parts.build_system(given.system, inputs)
    notes = list(system.notes)
    if inputs.edges is not None and inputs.edges.first_label:
        notes.append("The edge list has no site 0, so its sites are taken to count from 1.")

    def without_idle_keys(name: str, table: Any) -> Any:
        idle = table.idle_keys()
        notes.extend(
            f"{name}.{key} is ignored: the kind '{table.kind}' has no use for it." for key in idle
        )
        return table.model_copy(update=dict.fromkeys(idle))

    model_table = without_idle_keys("model", defaults.model_defaults(given.model, system))
    sampler_table = without_idle_keys("sampler", defaults.sampler_defaults(given.sampler, system))
    optimizer = without_idle_keys("optimizer", defaults.optimizer_defaults(given.optimizer, system))
    if sampler_table.n_samples and given.sampler.n_samples not in (None, sampler_table.n_samples):
        notes.append(
            f"sampler.n_samples is rounded up to {sampler_table.n_samples}, to fill the chains."
        )

    model = parts.build_model(model_table, system, inputs)
    sampler = parts.build_sampler(sampler_table, system)
    shapes = outline(model, system.space)
    run = given.run.filled(chunk_size=default_chunk_size(shapes.footprint))
    if run.max_minutes is None:
        run = run.filled(steps=defaults.default_steps(system, shapes))
    measure = given.measure.filled(
        n_samples=defaults.default_measurement(sampler.n_samples, run.steps)
    )
    n_measured = sampler.n_samples * sampler.batches_for(measure.n_samples)
    needs = memory.needs_before_solve(
        system, shapes, sampler, run.chunk_size, n_measured, comm.size
    )
    memory.require_fit(needs)

    psi = initial_wavefunction(
        model,
        system.space,
        random_key(given.seed, Stream.PARAMETERS),
        chunk_size=run.chunk_size,
        kernels=choose_kernels(_unless_auto(run.kernels)),
        mode=_unless_auto(optimizer.mode),
        sign_rule=system.sign_rule,
    )
    if psi.ansatz.mode == "real" and not system.is_positive:
        notes.append(
            "The model is real, so it cannot learn the signs that this ground state may have."
        )
    if optimizer.kind == "sr":
        room = 0.8 * memory.available_memory() - sum(needs.values())
        optimizer, n_bytes = _with_method(optimizer, psi, shapes, sampler, room, comm.size)
        needs["Lower sampler.n_samples, or set optimizer.qgt to 'auto' or 'on_the_fly'"] = n_bytes
        memory.require_fit(needs)

    loop = Loop(
        Chains(sampler, given.seed, comm),
        Energy(system.hamiltonian),
        parts.build_preconditioner(optimizer),
        parts.build_optimizer(optimizer),
        parts.build_schedules(optimizer),
    )
    tables = {"model": model_table, "sampler": sampler_table, "optimizer": optimizer}
    config = given.model_copy(update=tables | {"run": run, "measure": measure})
    budget = Budget(run.steps, run.max_minutes and 60 * run.max_minutes)
    return Plan(config, system, psi, loop, budget, shapes.n_parameters, sum(needs.values()), notes)


def _unless_auto(value: Any) -> Any:
    return None if value == "auto" else value


def _with_method(
    table: Any, psi: Wavefunction, model: Outline, sampler: Sampler, room: float, n_ranks: int
) -> tuple[Any, int]:
    """Return `[optimizer]` with the method of its solve, and the bytes that this needs."""
    x = probe_states(sampler.space, 1)
    sizes = cost.sizes_of(psi, x, sampler.n_samples, model.footprint.flops)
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


def _fingerprint(system: System) -> str:
    """Return a digest of a user's Hamiltonian. The others are built from rank 0's input."""
    connected = getattr(system.hamiltonian, "connected", None)
    if connected is None:
        return ""
    x = probe_states(system.space, 16)
    others, elements = map(np.asarray, jax.jit(connected)(x))
    # A sum over the connections, because their order may differ from one process to the next.
    phases = np.exp(1j * others @ np.sqrt(np.arange(2, 2 + x.shape[1])))
    return hashlib.sha256(
        (elements * phases).sum(axis=1).astype(np.complex64).tobytes()
    ).hexdigest()
