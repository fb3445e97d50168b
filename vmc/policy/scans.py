"""Which points of a scan start from the point before.

That saves steps, but a trained state keeps its symmetry. Across a level crossing it would follow
an excited state, and nothing in its energy or its variance would show that.
"""

from vmc.config.control_tables import Scan
from vmc.config.schema import Config, Model
from vmc.errors import InputError
from vmc.policy.base import Setting
from vmc.policy.choosing import model_choice
from vmc.spaces.fermions import FermionSpace
from vmc.systems.base import System
from vmc.systems.molecules.system import Molecule
from vmc.systems.spins.system import SpinSystem
from vmc.systems.steady_states.system import OpenSystem

# With fewer states, a run converges about as soon as it compiles, from any start.
_STATES_WORTH_FOLLOWING = 2**24


def may_follow(scan: Scan, systems: list[System]) -> list[bool]:
    """Return for each point whether the one before differs in the last key alone, and fits it."""
    length = scan.row_length
    sizes = [(s.space.size, s.n_levels, scan.warm_start and s.unary_levels) for s in systems]
    fits = [bool(k % length) and sizes[k] == sizes[k - 1] for k in range(len(systems))]
    if scan.warm_start and sum(fits) < len(fits) - len(fits) // length:
        raise InputError(
            "scan.warm_start: a point starts from the last, so all need as many sites and states, "
            "with the same levels. Remove the key."
        )
    if scan.warm_start or scan.has_one_key:
        return fits
    # Points that stand alone can run side by side.
    return [
        f and s.space.n_states > _STATES_WORTH_FOLLOWING for f, s in zip(fits, systems, strict=True)
    ]


def for_all_points(given: Model, systems: list[System]) -> Model:
    """Fill in what a model needs that is handed on from point to point."""
    is_positive = [system.is_positive for system in systems]
    if any(is_positive) and not all(is_positive) and not given.has("factory"):
        given = given.filled(dtype="complex")
    if systems[0].has_spin_flip and not all(system.has_spin_flip for system in systems):
        given = given.filled(spin_flip=0)
    return given


def safe_warm_starts(configs: list[Config], systems: list[System], may: list[bool]) -> list[bool]:
    """Return for each point of a scan of the system whether it is to start from the one before."""
    follows, is_projected = list[bool](), False
    for k, (config, system) in enumerate(zip(configs, systems, strict=True)):
        follows.append(may[k] and _is_safe(systems[k - 1], system, is_projected))
        if not follows[-1] and any(may[k + 1 : k + 2]):
            model = model_choice(config.model, Setting(system, run=config.run))
            is_projected = model.symmetry != "none"
    return follows


def _is_safe(before: System, system: System, is_projected: bool) -> bool:
    if isinstance(system, OpenSystem):
        return True  # There is only one steady state.
    if isinstance(system, Molecule):
        # A new model starts from a guess at the orbitals, which is no safer than the last state.
        return isinstance(before, Molecule) and before.space.counts == system.space.counts
    if _shapes(before) != _shapes(system) or system.open_counts:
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
