"""Which points of a scan start from the point before.

That saves steps, but a trained state keeps its symmetry. Across a level crossing it would follow
an excited state, and nothing in its energy or its variance would show that.
"""

from vmc.config.schema import Config
from vmc.spaces.fermions import FermionSpace
from vmc.systems.base import System
from vmc.systems.choosing import model_choice
from vmc.systems.kinds import Setting
from vmc.systems.molecules.system import Molecule
from vmc.systems.spins.system import SpinSystem
from vmc.systems.steady_states.system import OpenSystem


def safe_warm_starts(configs: list[Config], systems: list[System]) -> list[bool]:
    """Return for each point of a scan of the system whether it may start from the one before."""
    follows, before, is_projected = [], None, False
    for config, system in zip(configs, systems, strict=True):
        follows.append(before is not None and _is_safe(before, system, is_projected))
        if not follows[-1]:
            model = model_choice(config.model, Setting(system, config.run))
            is_projected = model.symmetry != "none"
        before = system
    return follows


def _is_safe(before: System, system: System, is_projected: bool) -> bool:
    if isinstance(system, OpenSystem):
        return True  # There is only one steady state.
    if isinstance(system, Molecule):
        # A new model starts from a guess at the orbitals, which is no safer than the last state.
        return isinstance(before, Molecule) and before.space.counts == system.space.counts
    if _shapes(before) != _shapes(system):
        return False
    if is_projected:
        return True  # The point finds its own sector, and starts anew if that is another.
    if system.n_levels > 1 or (isinstance(system, SpinSystem) and system.has_many_sectors):
        return False
    # Two positive states always overlap.
    return before.is_positive and system.is_positive and before.space == system.space


def _shapes(system: System) -> object:
    """Return what the shapes and types of a built-in model's parameters follow from."""
    if isinstance(system.space, FermionSpace):
        return system.space.counts, system.is_real
    return system.unary_levels
