"""The defaults for steady states: a purified RBM, mixed over its images, and Gauss-Newton."""

import contextlib

from vmc.config.schema import Model, Optimizer, Sampler
from vmc.errors import InputError
from vmc.kinds.models.base import ModelKind
from vmc.kinds.models.steady_states import DensityRBMKind
from vmc.policy.base import ModelDefaults, Physics, Setting
from vmc.samplers.metropolis import flattened_power
from vmc.systems.steady_states.system import OpenSystem

# Each image costs as much as the whole model, at every connected configuration.
_MOST_IMAGES = 24


def symmetry(
    given: Model, kind: type[ModelKind[OpenSystem]], setting: Setting[OpenSystem]
) -> Model:
    """Fill in the largest group that stays cheap."""
    if any((given.momentum, given.irrep, given.spin_flip, given.group)):
        raise InputError("model: a steady state has no sectors. Remove the keys of one.")
    is_small = kind.is_built_in and setting.system.space.size <= 4 * _MOST_IMAGES
    for level in ("full", "translation") if is_small else ():
        with contextlib.suppress(InputError):
            if 1 < len(setting.system.group(level)) <= _MOST_IMAGES:
                return given.filled(symmetry=level)
    return given


def sampler(given: Sampler, setting: Setting[OpenSystem]) -> Sampler:
    """Fill in few samples, since each costs a derivative at all its connected configurations."""
    return given.filled(rule="flip", n_samples=setting.device.n_samples(256))


def optimizer(given: Optimizer, setting: Setting[OpenSystem]) -> Optimizer:
    """A learning rate that is given without a kind is one for SR, as in NetKet."""
    return given.filled(kind="gauss_newton" if given.learning_rate is None else "sr")


def _sampler_of_an_rbm(given: Sampler, setting: Setting[OpenSystem]) -> Sampler:
    """The cost lies in a density matrix's small elements too."""
    return given.filled(power=flattened_power(setting.system.space.size, 0.3))


MODELS: dict[type, ModelDefaults] = {DensityRBMKind: ModelDefaults(sampler=_sampler_of_an_rbm)}
PHYSICS = Physics(
    lambda setting: ["density_rbm"],
    sampler,
    optimizer,
    symmetry,
    observables=lambda system: ["magnetization"],
    # Unlike an energy's, these variances do not vanish as the run converges.
    measured_samples=lambda system, usual: 16 * usual,
    patience=5,
    stops_by_itself=False,
)
