"""The defaults of a pair product: how much symmetry a budget affords, and where it is the best."""

import math

import numpy as np

from vmc.config.schema import Model, Optimizer, Sampler
from vmc.kernels.flips import PAIR, most_flipped
from vmc.kinds.models.pairs.kind import PairProductKind
from vmc.kinds.models.pairs.pairings import has_pairs, pairing_of, plain_pairing, sample_work
from vmc.kinds.models.pairs.sublattices import cells_that_hold_the_order
from vmc.models.pairs.pairing import Pairing
from vmc.operators.terms import Terms
from vmc.parallel import devices
from vmc.parallel.costs import Work, seconds
from vmc.policy.base import ModelDefaults, Setting, is_worth_a_search, ramp, with_implied_symmetry
from vmc.spaces.fermions import FermionSpace
from vmc.spaces.spins import SpinSpace
from vmc.systems.base import System
from vmc.systems.lattices import Lattice
from vmc.systems.space_group import n_symmetries, n_translations
from vmc.systems.spins.system import ferromagnets_energy

_USUAL_SAMPLES, _UNITS = 512, 16
# Beside the images of a sample, these cost next to nothing, and leave the samples independent.
_IMAGE_SWEEPS = 4
# A run of a thousand steps sees about so many. A network can learn fewer one by one, and exactly.
STATES_WORTH_SHARING = 2**18
# No mean field knows the ban on double occupancy, and from about so many states on, a network that
# starts from one can stall above the ground state. A search of the sectors finds that.
_STATES_WORTH_A_SEARCH_WITH_A_BAN = 2**14
# One core's budget, or one card's, must hold so many steps of the first stage, or of the last.
_FIRST_STEPS, _LAST_STEPS = 1200, 60
_USUAL_MINUTES = 10
# Beyond a core's samples, more steps gain at least as much as larger ones, up to about so many.
_STEPS_OF_A_CARD = 1500
# The early stages do the work of about so many steps with all images.
_STEPS_THAT_STAGES_SPARE = 60


def affordable(work: Work, setting: Setting[System]) -> float:
    """Return how often one core's budget holds some work, or one card's."""
    return 60 * (setting.run.max_minutes or _USUAL_MINUTES) / seconds(work, devices.planned())


def _affordable_terms(pairing: Pairing, setting: Setting[System]) -> float:
    """Return the steps times samples times images that one core's budget holds, or one card's."""
    return affordable(sample_work(pairing), setting)


def most_images(pairing: Pairing, setting: Setting[System], n_steps: int) -> float:
    """Return the images at which the budget holds so many steps of a core's samples."""
    return _affordable_terms(pairing, setting) / n_steps / _USUAL_SAMPLES


def _affordable_samples(setting: Setting[System]) -> float:
    """Return the samples of all steps together that the budget holds, with all images."""
    pairing, sector = pairing_of(setting.model, setting.system), setting.sector
    n_images = 1 if sector is None else len(sector.group) / len(pairing.sublattice.permutations)
    return _affordable_terms(pairing, setting) / max(n_images, 1)


def _n_samples(setting: Setting[System]) -> int:
    """A card takes more than a core only as far as that leaves it enough steps."""
    most = 2 ** math.floor(math.log2(_affordable_samples(setting) / _STEPS_OF_A_CARD))
    return max(min(setting.device.n_samples(_USUAL_SAMPLES), most), _USUAL_SAMPLES)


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
    n_images = n_flips * n_shifts * (n_symmetries(lattice, system.keeps) // count)
    is_cheap = n_shifts * n_flips < n_images <= most_images(pairing, setting, _LAST_STEPS)
    return given.filled(symmetry="full" if is_cheap else "translation" if count > 1 else "none")


def _may_choose_a_sublattice(given: Model, pairing: Pairing, n_translations: int) -> bool:
    """Fermions may order in stripes that no rule foresees, and a sublattice has few momenta."""
    is_open = not (given.has("sublattice") or any(given.momentum or ()))
    return is_open and n_translations > 1 and pairing.is_of_spins and not pairing.n_unpaired


def _kernels_take_its_terms(system: System) -> bool:
    terms, most = system.hamiltonian, PAIR * plain_pairing(Model(), system).most_hops
    return isinstance(terms, Terms) and most_flipped(terms.rows.changes.sites) <= most


def is_the_best_model(setting: Setting[System]) -> bool:
    """Return whether a pair product is the default: for one state with signs on a large lattice."""
    system = setting.system
    has_a_ban = isinstance(system.space, FermionSpace) and not system.space.double_occupancy
    most_states = _STATES_WORTH_A_SEARCH_WITH_A_BAN if has_a_ban else STATES_WORTH_SHARING
    is_hard = system.space.n_states > most_states and not system.is_positive
    is_plain = system.n_levels == 1 and not ferromagnets_energy(system)
    if not (is_hard and is_plain and has_pairs(system) and isinstance(system.graph, Lattice)):
        return False
    if system.has_long_changes and not _kernels_take_its_terms(system):
        return False
    # Another run's parameters bring their own kind, unless they are NetKet's.
    is_new = not setting.is_warm and is_worth_a_search(setting.run)
    return is_new and with_affordable_symmetry(Model(), setting) is not None


def _with_general_pairs(given: Model, setting: Setting[System]) -> Model:
    """Let electrons' equal spins pair too, where that costs none of the symmetry.

    Their order may then lie across the axis of S^z, whose projection restores more of SU(2).
    """
    if (
        given.has("pairing")
        or given.has("total_spin")
        or isinstance(setting.system.space, SpinSpace)
    ):
        return given
    general = given.updated(pairing="general")
    usual, found = (with_affordable_symmetry(each, setting) for each in (given, general))
    is_free = usual and found and usual.symmetry == found.symmetry != "none"
    return general if is_free else given


def _symmetry(given: Model, setting: Setting[System]) -> Model:
    """A pair product owes most of its accuracy to the projection, so even a named one has it."""
    system, given = setting.system, with_implied_symmetry(given)
    pairing = plain_pairing(given, system)
    if pairing.form == "singlet" or pairing.total_spin is not None:
        given = given.filled(spin_flip=0)  # It has that symmetry already.
    if given.symmetry or (system.n_levels == 1 and setting.can_find_its_sector):
        given = _with_general_pairs(given, setting)
        given = with_affordable_symmetry(given, setting) or given
    return given.filled(sublattice=[], antiperiodic=pairing.is_of_spins)


def model(given: Model, setting: Setting[System], units_alone: int = 8 * _UNITS) -> Model:
    """The pairs give the signs, so only complex terms or characters need complex numbers."""
    system, sector = setting.system, setting.sector
    pairing = pairing_of(given, system)
    is_real = system.is_real and (sector is None or np.isrealobj(sector.characters))
    # Spins have no charges, and a factor of the spins would spoil their total.
    has_factors = not (pairing.is_of_spins and pairing.total_spin is not None)
    # The images of a projection each have units of their own.
    is_alone = not pairing.is_of_spins and (sector is None or len(sector.group) <= 2)
    n_units = setting.device.units * (units_alone if is_alone else _UNITS)
    return given.filled(
        pairing=pairing.form,
        dtype="real" if is_real else "complex",
        jastrow=has_factors,
        units=math.ceil(n_units / len(pairing.sublattice.permutations)) if has_factors else 0,
        init_scale=round(0.4 / system.space.size**0.5, 3),
    )


def on_one_image(given: Sampler, setting: Setting[System], n_sweeps: int) -> Sampler:
    """Let the chains of a projected state sweep on one image, where they can."""
    is_projected = setting.sector is not None and len(setting.sector.group) > 1
    is_plain = setting.system.n_levels == 1 and given.get("n_replicas", 1) == 1
    return given.filled(image_sweeps=n_sweeps) if is_projected and is_plain else given


def sampler(given: Sampler, setting: Setting[System]) -> Sampler:
    """Each batch builds each chain's tableaus anew, so the chains are few and long."""
    given = on_one_image(given, setting, _IMAGE_SWEEPS)
    n_samples = given.get("n_samples", _n_samples(setting))
    n_chains = min(n_samples, setting.device.most_chains // 8)
    return given.filled(n_samples=n_samples, n_chains=n_chains, n_burn_in=16, power=2.0)


def optimizer(given: Optimizer, setting: Setting[System]) -> Optimizer:
    """Pairs differ widely in size, so the shift goes by each parameter's own scale."""
    unit = 1 / setting.system.energy_scale
    if not (setting.is_warm or setting.may_be_excited) and setting.system.n_levels == 1:
        given = given.filled(staged_share=_staged_share(setting))
    if given.kind not in (None, "sr", "march") or given.learning_rate is not None:
        return given
    # The energy scale of fermions is a smaller part of the highest levels that steps excite.
    rate = (0.1 if isinstance(setting.system.space, FermionSpace) else 0.25) * unit
    return given.filled(
        learning_rate=ramp("cosine", rate, rate / 3),
        momentum=0.5,
        max_step=0.3,
        diag_shift=1e-5,
        diag_scale=ramp("exponential", 0.02, 0.002),
        # The mean must leave out the steps in which the last stage settles.
        averaged_share=0.2 if (given.staged_share or 1) <= 0.2 else 0.1,
    )


def _staged_share(setting: Setting[System]) -> float | None:
    """The fewer steps a budget has with all images, the more it gains from cheap ones."""
    if setting.sector is None:
        return None
    if setting.run.steps or not setting.run.max_minutes:
        return 0.75
    n_steps = _affordable_samples(setting) / _n_samples(setting)
    return round(min(max(_STEPS_THAT_STAGES_SPARE / n_steps, 0.1), 0.6), 2)


MODELS: dict[type, ModelDefaults] = {
    PairProductKind: ModelDefaults(model, sampler, optimizer, _symmetry)
}
