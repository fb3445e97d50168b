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
    """The keys that size it."""

    width: int
    depth: int
    features: int


_NETWORKS = [
    Network(8, 1, 8),
    Network(16, 1, 8),
    Network(16, 2, 16),
    Network(32, 4, 16),
    Network(32, 8, 32),
    Network(64, 8, 32),
    Network(64, 16, 32),
]
# With less than this network and so many of its steps, a projected pair product is the better.
_LEAST_NETWORK, _LEAST_STEPS = _NETWORKS[3], 1000
# Up to here, a projected pair product is within about 1e-3 of the exact energy.
_MOST_SITES_FOR_A_PRODUCT = 24
# A budget must hold so many steps without a projection, and so many with all images.
_STEPS_TO_CONVERGE, _PROJECTED_STEPS = 4000, 200
_USUAL_SAMPLES, _SHARE_OF_THE_STAGES = 512, 0.6


def _sweep_size(system: System) -> int:
    """Its chains take one sweep in a step, so each fermion gets two proposals."""
    return default_sweep_size(2 * sum(plain_pairing(Model(), system).fermions.counts))


def _steps(given: Model, network: Network, setting: Setting[System]) -> float:
    """Return the steps without a projection that one core's budget holds, or one card's."""
    system, lattice = setting.system, setting.system.graph
    assert isinstance(lattice, Lattice)
    work = amplitude_work(plain_pairing(given, system), lattice, *network, setting.run.precision)
    n_amplitudes = system.n_connected + _sweep_size(system)
    return pairs.affordable(
        work.times(setting.device.n_samples(_USUAL_SAMPLES) * n_amplitudes), setting
    )


def _network(given: Model, setting: Setting[System]) -> Network:
    """Return the largest that has the time to converge, with any sizes that the user has set."""
    own = {key: given.get(key, 0) for key in Network._fields if given.has(key)}
    choices = [each._replace(**own) for each in _NETWORKS]
    fitting = [each for each in choices if _steps(given, each, setting) >= _STEPS_TO_CONVERGE]
    if fitting and fitting[-1] > _LEAST_NETWORK._replace(**own):
        return fitting[-1]
    least = _LEAST_NETWORK._replace(**own)
    return least if _steps(given, least, setting) >= _LEAST_STEPS else [choices[0], *fitting][-1]


def is_affordable(setting: Setting[System]) -> bool:
    """Return whether it should end below a pair product, within this budget."""
    is_large = setting.system.n_sites > _MOST_SITES_FOR_A_PRODUCT
    return is_large and _steps(Model(), _LEAST_NETWORK, setting) >= _LEAST_STEPS


def _symmetry(given: Model, setting: Setting[System]) -> Model:
    """Fill in the largest group whose images leave the last stage enough steps."""
    system, given = setting.system, with_implied_symmetry(given)
    given = given.filled(sublattice=[], antiperiodic=False)
    if system.n_levels > 1 or not (given.symmetry or setting.can_find_its_sector):
        return given
    most = _steps(given, _network(given, setting), setting) / _PROJECTED_STEPS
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
    return pairs.model(given, setting, units_alone=16).filled(**_network(given, setting)._asdict())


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
        diag_shift=ramp("exponential", 1e-2, 1e-3),
        averaged_share=0.05,
    )


MODELS: dict[type, ModelDefaults] = {
    PairBackflowKind: ModelDefaults(_model, _sampler, _optimizer, _symmetry)
}
