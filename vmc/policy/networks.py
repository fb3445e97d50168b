"""The sizes of the deep networks for spins."""

import math

from vmc.config.schema import Model, Optimizer, Sampler
from vmc.kinds.models.networks import CNNKind, ResNetKind, ViTKind, cnn_work, lattice_of
from vmc.parallel import devices
from vmc.parallel.costs import seconds
from vmc.policy.base import ModelDefaults, Setting
from vmc.policy.spins import with_dtype
from vmc.samplers.metropolis import default_sweep_size
from vmc.systems.spins.system import SpinSystem

# Multiples of a SIMD vector. A CNN needs about so many steps to converge.
_WIDTHS, _STEPS_TO_CONVERGE = (8, 16, 24, 32), 1500


def _n_samples(setting: Setting[SpinSystem], width: int) -> int:
    """A wider network has more directions to tell apart."""
    return setting.device.n_samples(256 if width <= _WIDTHS[0] else 512)


def _cnn(given: Model, setting: Setting[SpinSystem]) -> Model:
    """Fill in the widest layers that still leave one rank enough steps."""
    system, lattice = setting.system, lattice_of(setting)
    # Correlations fall slowly along a chain, where depth is cheap.
    usual = min(max(lattice.size[0] // 8, 2), 8) if len(lattice.size) == 1 else 2
    depth = given.get("depth", usual)

    def step_seconds(width: int) -> float:
        n_ratios = _n_samples(setting, width) * (system.space.size / 2 + system.n_connected)
        work = cnn_work(lattice, width, depth, setting.run.precision).times(n_ratios)
        return seconds(work._replace(steps=1), devices.planned())

    widths = [setting.device.width * width for width in _WIDTHS]
    allowed = 60 * (setting.run.max_minutes or 0) / _STEPS_TO_CONVERGE
    width = max((each for each in widths if step_seconds(each) <= allowed), default=widths[0])
    return with_dtype(given, setting).filled(width=width, depth=depth)


def _sampler_of_a_cnn(given: Sampler, setting: Setting[SpinSystem]) -> Sampler:
    """A CNN's moves cost as much as its local energy, so a sweep takes half as many."""
    n_proposals = setting.system.space.size // (1 if setting.system.unary_levels else 2)
    n_samples = _n_samples(setting, setting.model.get("width", 0))
    return given.filled(n_samples=n_samples, sweep_size=default_sweep_size(n_proposals))


def _resnet(given: Model, setting: Setting[SpinSystem]) -> Model:
    """Fill in enough blocks to see across the lattice: each reaches two cells further."""
    depth = min(max(math.ceil(max(lattice_of(setting).size) / 4), 2), 8) * setting.device.width
    return with_dtype(given, setting).filled(width=16 * setting.device.width, depth=depth)


def _optimizer_of_a_resnet(given: Optimizer, setting: Setting[SpinSystem]) -> Optimizer:
    """A resnet's weights differ widely in how noisy their steps are."""
    if setting.sector is not None and not (setting.is_warm or setting.may_be_excited):
        given = given.filled(staged_share=0.6)
    return given.filled(kind="march", averaged_share=0.05)


def _vit(given: Model, setting: Setting[SpinSystem]) -> Model:
    """Fill in patches of two cells along each axis that allows it."""
    width = given.get("width", 32 * setting.device.width)
    patch = [1 if (axis % 2).any() else 2 for axis in lattice_of(setting).torus.matrix.T]
    return with_dtype(given, setting).filled(width=width, heads=math.gcd(width, 4), patch=patch)


MODELS: dict[type, ModelDefaults] = {
    CNNKind: ModelDefaults(_cnn, _sampler_of_a_cnn),
    ResNetKind: ModelDefaults(_resnet, optimizer=_optimizer_of_a_resnet),
    ViTKind: ModelDefaults(_vit),
}
