"""Builds each part of a run from its complete table."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import optax

from vmc import schedules
from vmc.config import schema
from vmc.config.inputs import Inputs
from vmc.errors import InputError
from vmc.io.factories import call_factory
from vmc.objectives.base import Objective
from vmc.objectives.energy import Energy
from vmc.objectives.lowest_states import LowestStates
from vmc.objectives.squared import SteadyState
from vmc.preconditioners.base import Identity, Preconditioner, StateByState
from vmc.preconditioners.gauss_newton import GaussNewton
from vmc.preconditioners.kfac import KFAC
from vmc.preconditioners.qgt import Method
from vmc.preconditioners.sr import SR
from vmc.samplers.base import Sampler
from vmc.samplers.composed import EachState, WithDiagonal, density_moves
from vmc.samplers.exact import ExactSum
from vmc.samplers.metropolis import Metropolis
from vmc.samplers.rules import ExchangeRule, FlipRule, Rule, SiteRule
from vmc.spaces import NetKetSpace
from vmc.systems import dissipation, spins
from vmc.systems.base import System, netket_hilbert
from vmc.systems.custom import from_netket
from vmc.systems.lattices import Bonds, EdgeGraph, Graph, Lattice


def build_system(table: Any, inputs: Inputs) -> System:
    """Return the system of a `[system]` table."""
    system = _closed_system(table, inputs)
    if table.dissipation is not None:
        return _with_dissipation(system, table.dissipation, inputs)
    if table.n_states > system.space.n_states:
        raise InputError(f"system.n_states: the space has only {system.space.n_states} states.")
    return dataclasses.replace(system, n_levels=table.n_states)


def _with_dissipation(closed: System, table: Any, inputs: Inputs) -> System:
    own = []
    if table.factory is not None:
        own = call_factory(
            table.factory, inputs.sources[table.factory], table.args or {}, on_request(closed)
        )
    return dissipation.open_system(closed, table.decay, table.pump, table.dephasing, own)


def on_request(system: System) -> dict[str, Callable[[], Any]]:
    """Return what a user's factory gets if it has a parameter of that name."""
    space = system.physical_space
    return {"n_sites": lambda: space.size, "hilbert": lambda: netket_hilbert(space)}


def _closed_system(table: Any, inputs: Inputs) -> System:
    if isinstance(table, schema.PythonSystem):
        source = inputs.sources[table.factory]
        return from_netket(call_factory(table.factory, source, table.args or {}, {}))
    graph: Graph
    if inputs.edges is None:
        graph = Lattice(table.lattice.kind, table.lattice.size, table.lattice.periodic)
    else:
        bonds = Bonds(np.array(inputs.edges.pairs), np.array(inputs.edges.weights))
        graph = EdgeGraph(inputs.edges.n_sites, bonds)
    if isinstance(table, schema.Ising):
        return spins.ising(graph, table.j, table.h)
    one_sector = table.n_states == 1 and table.dissipation is None
    return spins.heisenberg(graph, table.j, table.total_sz, table.sign_rule, one_sector)


def build_sampler(table: Any, system: System) -> Sampler:
    """Return the sampler of a `[sampler]` table."""
    sampler = _sampler_of_one_state(table, system)
    if system.lindbladian is not None:
        return WithDiagonal(sampler)
    return EachState(sampler, system.n_levels) if system.n_levels > 1 else sampler


def _sampler_of_one_state(table: Any, system: System) -> Metropolis | ExactSum:
    try:
        if table.kind == "exact":
            return ExactSum(system.space)
        counts = ("n_samples", "n_chains", "sweep_size", "n_discard", "n_burn_in", "power")
        return Metropolis(_rule(table.rule, system), **table.model_dump(include=set(counts)))
    except InputError as error:
        raise InputError(
            f"sampler.{'kind' if table.kind == 'exact' else 'rule'}: {error}"
        ) from None


def _rule(name: str, system: System) -> Rule:
    if name == "site":
        return SiteRule(NetKetSpace(netket_hilbert(system.space)))
    if name == "flip" and system.lindbladian is not None:
        return density_moves(system.space, system.exchange_bonds)
    return (FlipRule if name == "flip" else ExchangeRule)(system.space, system.exchange_bonds)


def build_objective(table: Any, system: System, sampler: Any) -> Objective:
    """Return what is minimised, for an `[optimizer]` and a `[sampler]` table."""
    if system.lindbladian is not None:
        if table.clip:
            raise InputError("optimizer.clip is for energies, not for a steady state. Remove it.")
        return SteadyState(system.lindbladian, system.hamiltonian, sampler.kind != "exact")
    energy = Energy(system.hamiltonian, table.clip or None)
    return LowestStates(energy, system.energy_scale) if system.n_levels > 1 else energy


def build_preconditioner(table: Any, system: System) -> Preconditioner:
    """Return the preconditioner of an `[optimizer]` table."""
    if table.kind == "gauss_newton":
        if system.lindbladian is None:
            raise InputError("optimizer.kind: gauss_newton is for steady states. Use sr.")
        return GaussNewton(system.lindbladian, table.decay, table.max_step or None)
    preconditioner = _preconditioner_of_one_state(table)
    return StateByState(preconditioner) if system.n_levels > 1 else preconditioner


def _preconditioner_of_one_state(table: Any) -> Preconditioner:
    if table.kind == "kfac":
        return KFAC(
            table.decay,
            table.momentum,
            table.max_step or None,
            table.inversion_interval,
            table.refinements,
        )
    if table.kind != "sr":
        return Identity()
    limits = table.model_dump(include={"tolerance", "max_iterations"}, exclude_none=True)
    return SR(Method(table.qgt, table.solver, **limits), table.momentum, table.max_step or None)


def build_optimizer(table: Any) -> optax.GradientTransformation:
    """Return what optax does to a direction, before the learning rate."""
    if table.kind == "adam":
        return optax.scale_by_adam()
    return (
        optax.trace(table.momentum) if table.kind == "sgd" and table.momentum else optax.identity()
    )


def build_schedules(table: schema.Optimizer) -> Mapping[str, schedules.Schedule]:
    """Return the schedules of an `[optimizer]` table, by key."""

    def schedule(value: Any) -> schedules.Schedule:
        if isinstance(value, schema.Ramp):
            return schedules.ramp(value.kind, value.start, value.end, value.steps)
        if isinstance(value, schema.InverseTime):
            return schedules.inverse_time(value.start, value.delay)
        return schedules.constant(value)

    values = {key: getattr(table, key) for key in ("learning_rate", "diag_shift", "diag_scale")}
    return {key: schedule(value) for key, value in values.items() if value is not None}
