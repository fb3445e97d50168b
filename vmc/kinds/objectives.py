"""What a run minimises, for each system."""

from vmc.config.schema import Optimizer
from vmc.errors import InputError
from vmc.objectives.base import Objective
from vmc.objectives.energy import Energy
from vmc.objectives.family import FamilyEnergy
from vmc.objectives.lowest_states import LowestStates
from vmc.objectives.squared import SteadyState
from vmc.systems.base import System
from vmc.systems.spins.quaternions import QuaternionSystem
from vmc.systems.steady_states.system import OpenSystem


def objective(system: System, optimizer: Optimizer, is_sampled: bool) -> Objective:
    """Return the energy, the energies of several states or systems, or a steady state's cost."""
    if isinstance(system, OpenSystem):
        optimizer.refuse_keys_of_an_energy("a steady state")
        return SteadyState(system.lindbladian, system.hamiltonian, is_sampled)
    if isinstance(system, QuaternionSystem) and system.n_systems > 1:
        if system.n_levels > 1 or optimizer.temperature:
            raise InputError("system.n_states and optimizer.temperature are not for a family.")
        held_out = system.held_out(optimizer.held_out_share)
        return FamilyEnergy(energy(system, optimizer), system.scales, held_out)
    if system.n_levels == 1:
        return energy(system, optimizer)
    if optimizer.temperature:
        raise InputError("optimizer.temperature is for a ground state. Remove it.")
    mean = system.error_model.mean_energy
    return LowestStates(energy(system, optimizer), system.energy_scale, mean)


def energy(system: System, optimizer: Optimizer) -> Energy:
    """Return the sum of the members' energies, clipped and weighted as the table asks."""
    weights = None if optimizer.member_weights is None else tuple(optimizer.member_weights)
    if weights is not None and len(weights) != system.n_members:
        raise InputError(
            f"optimizer.member_weights needs one for each of {system.n_members} members."
        )
    return Energy(system.hamiltonian, optimizer.clip or None, weights)
