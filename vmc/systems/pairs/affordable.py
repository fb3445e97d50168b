"""How much symmetry a pair product can have within a budget, and where it is the best model."""

import math

from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.models.pairs.pairing import Form, Pairing, Sublattice
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.spins import SpinSpace
from vmc.systems.base import System
from vmc.systems.choosing import is_worth_a_search
from vmc.systems.kinds import Setting
from vmc.systems.lattices import Lattice
from vmc.systems.pairs.sublattices import cells_that_hold_the_order
from vmc.systems.space_group import group_of, n_translations

USUAL_SAMPLES = 512
# A run of a thousand steps sees about so many. A network can learn fewer one by one, and exactly.
STATES_WORTH_SHARING = 2**18
# Measured on one core: the sweep, the local energy and the derivatives of one term of one sample.
_SECONDS_OF_A_TERM, _SECONDS_OF_A_PRODUCT = 4e-6, 6.5e-10
# One core's budget must hold so many steps of the first stage, or so many of the last.
_FIRST_STEPS, _LAST_STEPS = 500, 60
_USUAL_MINUTES = 10


def has_pairs(system: System) -> bool:
    """Return whether it has spins one half, or lattice fermions, in fixed numbers."""
    space = system.space
    if isinstance(space, SpinSpace):
        return space.total_sz is not None and system.physical_space is space
    return isinstance(space, FermionSpace)


def usual_form(system: System) -> Form:
    """Pairs of opposite spins can hold any total spin, at an eighth of a Pfaffian's cost."""
    return "general" if len(getattr(system.space, "counts", "ud")) == 1 else "antiparallel"


def plain_pairing(given: Model, system: System) -> Pairing:
    """Return the pairing that a table asks for, but without a sublattice."""
    space = system.space
    assert isinstance(space, SpinSpace | FermionSpace)
    none = Sublattice.none(getattr(space, "n_orbitals", space.size))
    return Pairing(
        space, given.get("pairing", usual_form(system)), none, given.get("total_spin", None)
    )


def sample_seconds(pairing: Pairing) -> float:
    """Estimate one core's time for one image of one sample."""
    n_products = math.prod(pairing.shape) * pairing.size
    return len(pairing.rotations[0]) * (_SECONDS_OF_A_TERM + _SECONDS_OF_A_PRODUCT * n_products)


def most_images(pairing: Pairing, setting: Setting[System], n_steps: int) -> float:
    """Return those at which one core's budget, or one card's, holds so many steps."""
    device, seconds = setting.device, 60 * (setting.run.max_minutes or _USUAL_MINUTES)
    of_an_image = device.n_samples(USUAL_SAMPLES) * sample_seconds(pairing) / device.pair_speed
    return seconds / n_steps / of_an_image


def with_affordable_symmetry(given: Model, setting: Setting[System]) -> Model | None:
    """Fill in the largest group and the largest sublattice, or return None if none is cheap."""
    system, lattice = setting.system, setting.system.graph
    pairing, count = plain_pairing(given, system), n_translations(lattice, system.keeps)
    n_flips = 2 if system.has_spin_flip and given.spin_flip != 0 else 1
    most = most_images(pairing, setting, _FIRST_STEPS) / n_flips
    n_shifts = count
    if given.get("sublattice", []):
        n_shifts = min(math.prod(given.get("sublattice", [])), count)
    elif count > most and _may_choose_a_sublattice(given, pairing, count):
        assert isinstance(lattice, Lattice)
        cells = [c for c in cells_that_hold_the_order(system, lattice) if math.prod(c) <= most]
        if cells:
            given, n_shifts = given.updated(sublattice=cells[-1]), math.prod(cells[-1])
    if n_shifts > most:
        # Without a projection, spins have no advantage over a network, and fermions still do.
        return given.filled(symmetry="none") if most >= 1 and not pairing.is_of_spins else None
    n_images = n_flips * n_shifts * _n_point_operations(system, count)
    is_cheap = n_shifts * n_flips < n_images <= most_images(pairing, setting, _LAST_STEPS)
    return given.filled(symmetry="full" if is_cheap else "translation" if count > 1 else "none")


def _may_choose_a_sublattice(given: Model, pairing: Pairing, n_translations: int) -> bool:
    """Fermions may order in stripes that no rule foresees, and a sublattice has few momenta."""
    is_open = not (given.has("sublattice") or any(given.momentum or ()))
    return is_open and n_translations > 1 and pairing.is_of_spins and not pairing.n_unpaired


def _n_point_operations(system: System, n_translations: int) -> int:
    try:
        return (
            len(group_of(system.graph, system.keeps).group) // n_translations if system.graph else 1
        )
    except InputError:
        return 1  # There are too many to list.


def is_the_best_model(setting: Setting[System]) -> bool:
    """It is, for the signs of one state on a lattice, if those come from hops or exchanges."""
    system = setting.system
    is_hard = system.space.n_states > STATES_WORTH_SHARING and not system.is_positive
    is_plain = system.n_levels == 1 and not (system.has_long_changes or system.ferromagnets_energy)
    if not (is_hard and is_plain and has_pairs(system) and isinstance(system.graph, Lattice)):
        return False
    # Another run's parameters bring their own kind, unless they are NetKet's.
    is_new = not setting.is_warm and is_worth_a_search(setting.run)
    return is_new and with_affordable_symmetry(Model(), setting) is not None
