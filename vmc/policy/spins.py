"""The defaults for spins and bosons: a pair product, an RBM on a cheap group, or a CNN."""

import math

from vmc.config.schema import Model, Optimizer, Sampler
from vmc.kinds.models.base import ModelKind
from vmc.kinds.models.fermions import SpinOrbitalBackflowKind
from vmc.kinds.models.shallow import JastrowKind, RBMKind, SpinModelKind, SymmetricRBMKind
from vmc.policy.base import ModelDefaults, Physics, Setting, ramp, with_implied_symmetry
from vmc.policy.pairs import is_the_best_model
from vmc.samplers.metropolis import default_sweep_size, flattened_power
from vmc.spaces.groups import MAX_ORDER
from vmc.spaces.levels import LevelSpace
from vmc.spaces.spins import SpinSpace
from vmc.systems.lattices import Lattice
from vmc.systems.space_group import n_symmetries, n_translations
from vmc.systems.spins.system import SpinSystem

# Up to these sizes a projected RBM is more accurate in equal time. Beyond them, its sites times
# images of parameters take too many steps to learn what a convolution shares. They count
# sites: with a conserved sum; with that and signs; with that on a chain; and without one.
_RBM_ALWAYS, _RBM_WITH_SIGNS, _RBM_ON_A_CHAIN, _RBM_WITH_FLIPS = 32, 48, 64, 144
# With fewer, a CNN has the signs sooner than an RBM has.
_MINUTES_TO_LEARN_SIGNS = 3
# Hidden units over all images of a projected RBM, on one core: the cost of one ratio of amplitudes.
_MOST_UNITS = 12_000
# Without a graph, chains sample a flatter psi up to so many spins. Beyond, the weights scatter.
_MOST_SITES_TO_FLATTEN = 64
# A new model is nearly flat, so from so many spins on the chains start close to equilibrium.
_FEWEST_SITES_FOR_A_SHORT_BURN_IN = 200
# Hidden units over all images, at which a step of one core takes some hundredths of a second.
_USUAL_UNITS = 2048
# Up to these numbers of sites, an RBM has at most 8, 4 and 2 units for each site, and then 1.
# One that sums several images has at most 4.
_SIZES_OF_WIDE_MODELS = 36, 144, 400
# A larger RBM with signs has no time to be heated.
_MOST_SITES_TO_ANNEAL = 32
# On so small a group biases cost little, and with them a run can go on from a search's winner.
_SMALL_GROUP = 16


def models(setting: Setting[SpinSystem]) -> list[str]:
    """Return a pair product first under frustration, and then the networks."""
    networks = _networks(setting)
    if SpinOrbitalBackflowKind.suits(setting.system):
        return ["dense_backflow", *networks]
    return ["pair_product", *networks] if is_the_best_model(setting) else networks


def _networks(setting: Setting[SpinSystem]) -> list[str]:
    """Return a CNN first where it should beat an RBM, within this run's budget."""
    system, lattice, space = setting.system, setting.system.graph, setting.system.space
    if not (isinstance(lattice, Lattice) and space.size == lattice.n_sites):
        return ["rbm"]
    if not isinstance(space, SpinSpace | LevelSpace) or system.n_levels > 1:
        return ["rbm"]
    has_time = (setting.run.max_minutes or math.inf) >= _MINUTES_TO_LEARN_SIGNS
    if not space.sums:
        largest_rbm = _RBM_WITH_FLIPS
    elif len(lattice.size) == 1:
        largest_rbm = _RBM_ON_A_CHAIN
    else:
        largest_rbm = _RBM_WITH_SIGNS if has_time and not system.is_positive else _RBM_ALWAYS
    if space.size <= largest_rbm:
        return ["rbm"]
    is_rich = (setting.run.max_minutes or 0) >= setting.device.minutes_of_a_resnet
    return ["resnet", "cnn", "rbm"] if is_rich and not system.is_positive else ["cnn", "rbm"]


def symmetry(
    given: Model, kind: type[ModelKind[SpinSystem]], setting: Setting[SpinSystem]
) -> Model:
    """A model whose kind the user chose stays plain, unless a symmetry costs it nothing."""
    system, graph = setting.system, setting.system.graph
    given = with_implied_symmetry(given)
    if system.n_levels > 1 or given.symmetry is not None:
        pass  # The lowest states lie in several sectors.
    elif system.has_many_sectors or system.has_loose_fermions:
        pass  # Annealing must find a charge first, on which the sector depends.
    elif kind.shares_translations:
        if system.is_positive and 1 < n_translations(graph, system.keeps) <= MAX_ORDER:
            # A spin flip would double its cost.
            given = given.filled(symmetry="translation", spin_flip=0)
    elif given.kind is None and kind.is_built_in and setting.can_find_its_sector:
        given = given.filled(symmetry=_affordable_symmetry(setting))
    is_even = kind.is_even(given) and isinstance(system.space, SpinSpace)
    if given.symmetry not in (None, "none") and system.has_spin_flip and is_even:
        given = given.filled(spin_flip=system.parity_of_even_models)
    return given


def _affordable_symmetry(setting: Setting[SpinSystem]) -> str:
    """Return the largest group under which an RBM with one unit for each site stays cheap."""
    system, graph = setting.system, setting.system.graph
    most = setting.device.units * _MOST_UNITS // system.space.size
    if graph is None or system.space.size > _RBM_WITH_FLIPS:
        return "none"
    if (count := n_translations(graph, system.keeps)) > most:
        return "none"
    if 0 < n_symmetries(graph, system.keeps) <= most:
        return "full"
    return "translation" if count > 1 else "none"


def sampler(given: Sampler, setting: Setting[SpinSystem]) -> Sampler:
    """Fill in the rule, and a flatter psi where irregular couplings make the signs hard."""
    system, space = setting.system, setting.system.space
    if space.n_states == 1:
        given = given.filled(n_samples=16)  # A saturated magnet, where all samples are the same.
    if system.ordering_temperature:
        if not setting.is_positive and space.size <= _MOST_SITES_TO_FLATTEN:
            given = given.filled(power=flattened_power(space.size))
        if space.size > _FEWEST_SITES_FOR_A_SHORT_BURN_IN:
            given = given.filled(n_burn_in=10)
    if isinstance(space, LevelSpace) or system.has_long_changes:
        # About half of these moves would leave the levels, which costs a kernel nothing.
        return given.filled(rule="terms", sweep_size=default_sweep_size(2 * space.size))
    if not isinstance(space, SpinSpace):
        return given.filled(rule="site")
    return given.filled(rule="flip" if space.total_sz is None else "exchange")


def annealed(
    given: Optimizer, setting: Setting[SpinSystem], heat: float, share: float
) -> Optimizer:
    """Cool a new ground state from a part of its ordering temperature, in a share of the run."""
    system = setting.system
    if setting.is_warm or system.n_levels > 1 or not system.ordering_temperature:
        return given
    cooling = ramp("linear", heat * system.ordering_temperature, 0)
    return given.filled(temperature=cooling.updated(share=share))


def optimizer(given: Optimizer, setting: Setting[SpinSystem]) -> Optimizer:
    """Anneal a new state that could settle in a sector other than the lowest."""
    system = setting.system
    if not system.has_many_sectors or setting.is_warm or system.n_levels > 1:
        return given
    if given.kind in (None, "sr") and given.learning_rate is None:
        # The energy scatters widely while it is hot, so steps must be allowed to be long.
        rate = ramp("cosine", 0.15 / system.energy_scale, 0.05 / system.energy_scale)
        given = given.filled(max_step=0.6, momentum=0.5, learning_rate=rate)
    return annealed(given, setting, heat=0.85, share=0.9)


def projected_init_scale(system: SpinSystem) -> float:
    """Small parameters give nearly equal amplitudes, and would never leave a ferromagnet."""
    return 0.05 if system.ferromagnets_energy is None else 0.2


def with_dtype(given: Model, setting: Setting[SpinSystem]) -> Model:
    """Only a state with signs needs complex numbers."""
    return given.filled(dtype="real" if setting.is_positive else "complex")


def _jastrow(given: Model, setting: Setting[SpinSystem]) -> Model:
    """A projection needs images that differ from the start."""
    scale = 0.01 if setting.sector is None else projected_init_scale(setting.system)
    return with_dtype(given, setting).filled(init_scale=scale)


def _rbm(given: Model, setting: Setting[SpinSystem]) -> Model:
    """Fill in about the same units over all images, whatever the group."""
    system, sector, n_sites = setting.system, setting.sector, setting.system.space.size
    is_even = sector is not None and sector.spin_flip == system.parity_of_even_models
    is_cheap = sector is not None and len(sector.group) <= _SMALL_GROUP
    is_even = is_even and not system.unary_levels and (setting.is_positive or not is_cheap)
    bias = given.get("bias", not is_even)
    n_images = 1 if sector is None else len(sector.group) // (2 if is_even and not bias else 1)
    sizes = _SIZES_OF_WIDE_MODELS if n_images == 1 else _SIZES_OF_WIDE_MODELS[1:]
    widest = 2 ** sum(n_sites <= size for size in sizes)
    n_units = setting.device.units * _USUAL_UNITS * (1 if setting.is_positive else 2)
    usual = min(max(round(n_units / (n_images * n_sites)), 1), widest)
    if system.records and not system.n_connected:
        # Where H moves nothing, a ground state is one configuration, which takes one unit.
        given = given.filled(alpha=1 / n_sites + 1e-9)
    given = with_dtype(given, setting).filled(bias=bias, alpha=float(usual))
    if sector is None and given.get("dtype", "") == "complex" and not setting.is_positive:
        scale = _scale_with_phases(given.get("alpha", 1.0), n_sites)
        given = given.filled(init_scale=max(scale, 0.01))
    return _jastrow(given, setting)


def _scale_with_phases(alpha: float, n_sites: int) -> float:
    """Return weights at which a new RBM's log psi has the variance alpha N^3 scale^4 / 2 = 0.2.

    In a state that is nearly real, an amplitude with the wrong sign can only go through 0, where
    no sample finds it again. With phases from the start, it goes around 0.
    """
    return round(min((0.4 / (alpha * n_sites**3)) ** 0.25, 0.1), 3)


def _sampler_of_an_rbm(given: Sampler, setting: Setting[SpinSystem]) -> Sampler:
    """A precise state with signs must also see its nodes, and a peaked one its tails."""
    system = setting.system
    is_precise = setting.sector is not None or system.n_levels > 1
    if (is_precise and not setting.is_positive) or system.is_nearly_classical:
        return given.filled(power=flattened_power(system.space.size))
    return given


def _optimizer_of_an_rbm(given: Optimizer, setting: Setting[SpinSystem]) -> Optimizer:
    """Amplitudes whose phase is still wrong would be driven to 0, and never sampled again."""
    system = setting.system
    if system.is_positive or system.has_many_sectors or system.space.size > _MOST_SITES_TO_ANNEAL:
        return given
    return annealed(given, setting, heat=0.4, share=0.4)


def _symmetric_rbm(given: Model, setting: Setting[SpinSystem]) -> Model:
    """Fill in angles of about the same spread on any number of sites."""
    scale = round(0.1 / setting.system.space.size**0.5, 4)
    return with_dtype(given, setting).filled(alpha=4.0, init_scale=scale)


PHYSICS = Physics(models, sampler, optimizer, symmetry)
MODELS: dict[type, ModelDefaults] = {
    SpinModelKind: ModelDefaults(with_dtype),
    JastrowKind: ModelDefaults(_jastrow),
    RBMKind: ModelDefaults(_rbm, _sampler_of_an_rbm, _optimizer_of_an_rbm),
    SymmetricRBMKind: ModelDefaults(_symmetric_rbm),
}
