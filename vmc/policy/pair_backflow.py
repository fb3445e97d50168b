"""The defaults of pair backflow: the network and the symmetry that a budget affords."""

from typing import NamedTuple

from vmc.config.schema import Model, Optimizer, Sampler
from vmc.kinds.models.pairs.backflow import PairBackflowKind, amplitude_work
from vmc.kinds.models.pairs.pairings import pairing_of, plain_pairing
from vmc.policy import pairs
from vmc.policy.base import ModelDefaults, Setting, ramp, with_implied_symmetry
from vmc.samplers.metropolis import default_sweep_size
from vmc.systems.base import System
from vmc.systems.lattices import Lattice
from vmc.systems.space_group import n_symmetries, n_translations


class Network(NamedTuple):
    """A size to choose from."""

    width: int
    depth: int
    n_steps: int
    """A budget must hold so many without a projection."""


# With less than this, a projected pair product is expected to be the better model.
_LEAST_NETWORK = Network(32, 4, 1000)
_NETWORKS = [
    Network(8, 1, 0),
    Network(16, 1, 1000),
    Network(16, 2, 1000),
    _LEAST_NETWORK,
    Network(32, 8, 3000),
    Network(64, 8, 4000),
    Network(64, 16, 5000),
]
# Up to here, a projected pair product is within about 1e-3 of the exact energy.
_MOST_SITES_FOR_A_PRODUCT = 24
# A budget must hold so many steps with all images.
_PROJECTED_STEPS = 200
_USUAL_SAMPLES, _SHARE_OF_THE_STAGES, _UNITS = 512, 0.6, 16


def _sweep_size(system: System) -> int:
    """Its chains take one sweep in a step, so each fermion gets two proposals."""
    return default_sweep_size(2 * sum(plain_pairing(Model(), system).fermions.counts))


def _with_sizes(given: Model, network: Network) -> Model:
    given = given.filled(width=network.width, depth=network.depth)
    return given.filled(features=max(given.get("width", 0) // 2, 8))


def _steps(sized: Model, setting: Setting[System]) -> float:
    """Return the steps without a projection that one core's budget holds, or one card's."""
    system, lattice = setting.system, setting.system.graph
    assert isinstance(lattice, Lattice)
    width, depth, features = (sized.get(key, 0) for key in ("width", "depth", "features"))
    pairing, precision = plain_pairing(sized, system), setting.run.precision
    work = amplitude_work(pairing, lattice, width, depth, features, precision)
    n_samples = setting.device.n_samples(_USUAL_SAMPLES)
    n_amplitudes = n_samples * (system.n_connected + _sweep_size(system))
    return pairs.affordable(work.times(n_amplitudes), setting)


def _affords(given: Model, network: Network, setting: Setting[System]) -> bool:
    return _steps(_with_sizes(given, network), setting) >= network.n_steps


def _with_network(given: Model, setting: Setting[System]) -> Model:
    """Fill in the largest that has the time to converge."""
    return _with_sizes(given, max(each for each in _NETWORKS if _affords(given, each, setting)))


def is_affordable(setting: Setting[System]) -> bool:
    """Return whether it should end below a pair product, within this budget."""
    is_large = setting.system.n_sites > _MOST_SITES_FOR_A_PRODUCT
    return is_large and _affords(Model(), _LEAST_NETWORK, setting)


def _symmetry(given: Model, setting: Setting[System]) -> Model:
    """Fill in the largest group whose images leave the last stage enough steps."""
    system, given = setting.system, with_implied_symmetry(given)
    given = given.filled(sublattice=[], antiperiodic=False)
    if system.n_levels > 1 or not (given.symmetry or setting.can_find_its_sector):
        return given
    most = _steps(_with_network(given, setting), setting) / _PROJECTED_STEPS
    most *= len(pairing_of(given, system).sublattice.permutations)
    if system.has_spin_flip and given.spin_flip != 0:
        most /= 2
    n_shifts, n_all = (
        count(system.graph, system.keeps) for count in (n_translations, n_symmetries)
    )
    if n_shifts < n_all <= most:
        return given.filled(symmetry="full")
    return given.filled(symmetry="translation" if 1 < n_shifts <= most else "none")


def _model(given: Model, setting: Setting[System]) -> Model:
    """The network does what many hidden units would."""
    return _with_network(pairs.model(given, setting, units_alone=_UNITS), setting)


def _sampler(given: Sampler, setting: Setting[System]) -> Sampler:
    given = pairs.on_one_image(given, setting, n_sweeps=1)
    return given.filled(sweep_size=_sweep_size(setting.system), n_burn_in=16)


def _optimizer(given: Optimizer, setting: Setting[System]) -> Optimizer:
    """The network's weights have no scale of their own at first, so the shift is a plain one."""
    is_new = not (setting.is_warm or setting.may_be_excited) and setting.system.n_levels == 1
    if is_new and setting.sector is not None:
        given = given.filled(staged_share=_SHARE_OF_THE_STAGES)
    if given.kind not in (None, "sr", "march") or given.learning_rate is not None:
        return given
    rate = 0.1 / setting.system.energy_scale
    return given.filled(
        kind="march",
        learning_rate=ramp("cosine", rate, rate / 3),
        momentum=0.9,
        max_step=0.3,
        diag_shift=1e-3,
        averaged_share=0.1,
    )


MODELS: dict[type, ModelDefaults] = {
    PairBackflowKind: ModelDefaults(_model, _sampler, _optimizer, _symmetry)
}
