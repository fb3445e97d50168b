"""The rules that can move each system's walkers, by their names in a config."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from vmc.kinds.terms_rule import TermsRule
from vmc.samplers.composed import density_moves
from vmc.samplers.electrons import ElectronMoves
from vmc.samplers.excitations import ExcitationRule
from vmc.samplers.quaternions import QuaternionMoves
from vmc.samplers.rules import ExchangeRule, FlipRule, HopRule, Rule, SiteRule, TunedRule
from vmc.systems.base import System
from vmc.systems.fermions.system import FermionSystem, OrbitalSystem
from vmc.systems.molecules.system import Molecule
from vmc.systems.spins.quaternions import QuaternionSystem
from vmc.systems.spins.system import SpinSystem
from vmc.systems.steady_states.system import OpenSystem

Rules = dict[str, Callable[[], Rule | TunedRule]]


@functools.singledispatch
def rules(system: System) -> Rules:
    """Return how to build each. These two serve any sites with levels."""
    return {
        "terms": lambda: TermsRule(system.space, system.hamiltonian),
        "site": lambda: SiteRule(system.space),
    }


@rules.register
def _of_spins(system: SpinSystem) -> Rules:
    return {
        "flip": lambda: FlipRule(system.space, system.exchange_bonds, system.paired_bonds),
        "exchange": lambda: ExchangeRule(system.space, system.exchange_bonds),
        **rules.dispatch(System)(system),
    }


@rules.register
def _of_fermions(system: FermionSystem) -> Rules:
    hops: Rules = {"hop": lambda: HopRule(system.space, system.exchange_bonds)}
    return (hops if system.space.double_occupancy else {}) | rules.dispatch(System)(system)


@rules.register
def _of_orbitals(system: OrbitalSystem) -> Rules:
    return {"excitation": lambda: _excitations(system)}


@rules.register
def _of_molecules(system: Molecule) -> Rules:
    return {
        "gaussian": lambda: ElectronMoves(system.space),
        "langevin": lambda: ElectronMoves(system.space, langevin=True),
    }


@rules.register
def _of_quaternions(system: QuaternionSystem) -> Rules:
    return {"su2": lambda: QuaternionMoves(system.space)}


@rules.register
def _of_density_matrices(system: OpenSystem) -> Rules:
    return {"flip": lambda: density_moves(system.space, system.exchange_bonds)}


def _excitations(system: OrbitalSystem) -> ExcitationRule:
    """Jump to each determinant about as often as perturbation theory would occupy it."""
    rows = jax.jit(system.hamiltonian.connections)(system.reference[None])
    _, (others,), (elements,) = jax.device_get(rows)
    gaps = np.asarray(jax.jit(system.hamiltonian.diagonal)(others)) - elements[0]
    sizes = np.abs(elements / np.hypot(gaps, np.abs(elements) + 1e-12))[1:]
    chances = sizes + sizes.mean() / 4 + 1e-12
    return ExcitationRule(system.space, system.reference, others[1:], chances)
