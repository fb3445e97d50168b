"""From a `[system]` table to the system, in the recipe of its family."""

import dataclasses
from typing import Any

import numpy as np

from vmc.config.inputs import Inputs, with_stated_electrons
from vmc.errors import InputError
from vmc.io.factories import call_factory
from vmc.systems.base import System
from vmc.systems.fermions import system as fermions
from vmc.systems.fermions.defaults import Fermions, SecondQuantised
from vmc.systems.lattices import Bonds, EdgeGraph, Graph, Lattice
from vmc.systems.molecules import system as molecules
from vmc.systems.molecules.defaults import Molecules
from vmc.systems.recipe import Recipe, on_request
from vmc.systems.spins import couplings
from vmc.systems.spins import lattice_models as spins
from vmc.systems.spins.coupling_defaults import BasisCouplings, Quaternions
from vmc.systems.spins.custom import from_netket
from vmc.systems.spins.defaults import Spins
from vmc.systems.steady_states import system as dissipation
from vmc.systems.steady_states.defaults import SteadyStates

_RECIPES: dict[type, Any] = {
    couplings.CouplingsSystem: BasisCouplings,
    couplings.QuaternionSystem: Quaternions,
    fermions.FermionSystem: Fermions,
    fermions.OrbitalSystem: SecondQuantised,
    molecules.Molecule: Molecules,
}


def recipe_for(table: Any, inputs: Inputs) -> Recipe:
    """Build the system of a table."""
    system = _closed_system(with_stated_electrons(table, inputs), inputs)
    if getattr(inputs.contents, "first_label", 0):
        system.notes.append("The edge list has no site 0, so its sites are taken to count from 1.")
    if table.dissipation is not None:
        return SteadyStates(_with_dissipation(system, table.dissipation, inputs), inputs)
    if table.n_states > system.space.n_states:
        raise InputError(f"system.n_states: the space has only {system.space.n_states} states.")
    system = dataclasses.replace(system, n_levels=table.n_states)
    return _RECIPES.get(type(system), Spins)(system, inputs)


def _with_dissipation(closed: System, table: Any, inputs: Inputs) -> System:
    own = []
    if table.factory is not None:
        own = call_factory(
            table.factory, inputs.sources[table.factory], table.args or {}, on_request(closed)
        )
    return dissipation.open_system(closed, table.decay, table.pump, table.dephasing, own)


def _graph(lattice: Any, edges: Any) -> Graph:
    if edges is None:
        return Lattice(lattice.kind, lattice.size, lattice.periodic)
    return EdgeGraph(edges.n_sites, Bonds(np.array(edges.pairs), np.array(edges.weights)))


def _from_records(table: Any, records: list[Any], one_sector: bool) -> System:
    if (table.walkers or ("su2" if records[1:] else "basis")) == "su2":
        if table.total_sz is not None or table.dissipation is not None:
            raise InputError('system.total_sz and dissipation need walkers = "basis".')
        return couplings.on_quaternions(records)
    if records[1:]:
        raise InputError(
            f'system.walkers: a family of {len(records)} needs "su2". Or pick one system.record.'
        )
    return couplings.on_basis_states(records[0], table.total_sz, one_sector)


def _closed_system(table: Any, inputs: Inputs) -> System:
    one_sector = table.n_states == 1 and table.dissipation is None
    match table.kind:
        case "couplings":
            return _from_records(table, inputs.contents.records, one_sector)
        case "python":
            source = inputs.sources[table.factory]
            return from_netket(call_factory(table.factory, source, table.args or {}, {}))
        case "fcidump":
            return fermions.from_integrals(inputs.contents)
        case "molecule":
            return molecules.molecule(inputs.contents, table.charge, table.spin, table.laplacian)
    graph = _graph(table.lattice, inputs.contents)
    match table.kind:
        case "hubbard":
            return fermions.hubbard(graph, table.t, table.u, table.n_up, table.n_down)
        case "tv":
            return fermions.spinless(graph, table.t, table.v, table.n_fermions)
        case "ising":
            return spins.ising(graph, table.j, table.h)
    return spins.heisenberg(graph, table.j, table.total_sz, table.sign_rule, one_sector)
