"""The rules that can move each system's walkers, by their names in a config."""

from collections.abc import Callable

import jax
import numpy as np

from vmc.kinds.terms_rule import TermsRule
from vmc.samplers.composed import density_moves
from vmc.samplers.electrons import ElectronMoves
from vmc.samplers.excitations import ExcitationRule
from vmc.samplers.quaternions import QuaternionMoves
from vmc.samplers.rules import ExchangeRule, FlipRule, HopRule, Rule, SiteRule, TunedRule
from vmc.samplers.swaps import SwapRule
from vmc.systems.base import System
from vmc.systems.fermions.system import FermionSystem, OrbitalSystem
from vmc.systems.molecules.system import Molecule
from vmc.systems.spins.quaternions import QuaternionSystem
from vmc.systems.spins.system import SpinSystem
from vmc.systems.steady_states.system import OpenSystem

Rules = dict[str, Callable[[], Rule | TunedRule]]


def rules(system: System) -> Rules:
    """Return how to build each rule that suits the system."""
    if isinstance(system, OrbitalSystem):
        return {"excitation": lambda: _excitations(system)}
    if isinstance(system, Molecule):
        return {
            "gaussian": lambda: ElectronMoves(system.space),
            "langevin": lambda: ElectronMoves(system.space, langevin=True),
        }
    if isinstance(system, QuaternionSystem):
        return {"su2": lambda: QuaternionMoves(system.space)}
    if isinstance(system, OpenSystem):
        return {"flip": lambda: density_moves(system.space, system.exchange_bonds)}
    own: Rules = {}
    if isinstance(system, SpinSystem):
        own["flip"] = lambda: FlipRule(system.space, system.exchange_bonds, system.paired_bonds)
        own["exchange"] = lambda: ExchangeRule(system.space, system.exchange_bonds)
    if isinstance(system, FermionSystem):
        own["swap"] = lambda: SwapRule(system.space, system.exchange_bonds)
        if system.space.double_occupancy:
            own["hop"] = lambda: HopRule(system.space, system.exchange_bonds)
    # These two serve any sites with levels.
    return own | {
        "terms": lambda: TermsRule(system.space, system.hamiltonian),
        "site": lambda: SiteRule(system.space),
    }


def _excitations(system: OrbitalSystem) -> ExcitationRule:
    """Jump to each determinant about as often as perturbation theory would occupy it."""
    rows = jax.jit(system.hamiltonian.connections)(system.reference[None])
    _, (others,), (elements,) = jax.device_get(rows)
    gaps = np.asarray(jax.jit(system.hamiltonian.diagonal)(others)) - elements[0]
    sizes = np.abs(elements / np.hypot(gaps, np.abs(elements) + 1e-12))[1:]
    chances = sizes + sizes.mean() / 4 + 1e-12
    return ExcitationRule(system.space, system.reference, others[1:], chances)
