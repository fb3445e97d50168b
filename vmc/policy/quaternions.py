"""The defaults for spins on SU(2) walkers: a tree, or for a family a foundation model."""

import numpy as np

from vmc.config.schema import Model, Optimizer, Sampler
from vmc.kinds.models.trees import TreeKind
from vmc.policy.base import ModelDefaults, Physics, Setting
from vmc.systems.base import System
from vmc.systems.spins.quaternions import QuaternionSystem

# A smaller family is a set of systems to solve, and not data to learn from.
_FEWEST_TO_SPARE_SOME = 20
# Up to here each merge is a layer, which KFAC can use.
_FEW_SITES = 32


def _sampler(given: Sampler, setting: Setting[QuaternionSystem]) -> Sampler:
    """A Langevin step moves all spins, so a sweep needs few."""
    system = setting.system
    sweep_size = 2 * int(np.clip(system.space.n_sites**0.5 / 1.3, 2, 8))
    n_samples = setting.device.n_samples(512 if system.n_systems == 1 else 64)
    return given.filled(rule="su2", sweep_size=sweep_size, n_samples=n_samples, n_burn_in=40)


def _optimizer(given: Optimizer, setting: Setting[QuaternionSystem]) -> Optimizer:
    """Local energies have heavy tails here. A family has many cheap steps to take."""
    if (count := setting.system.n_systems) > 1:
        share = 0.1 if count >= _FEWEST_TO_SPARE_SOME else 0.0
        given = given.filled(kind="adam", held_out_share=share)
    return given.filled(clip=5.0)


def _measured_samples(system: QuaternionSystem, usual: int) -> int:
    return usual if system.n_systems == 1 else max(2**18 // system.n_systems, 256)


def _tree(given: Model, setting: Setting[System]) -> Model:
    """A merge costs its rank cubed, so larger trees get lower ones."""
    if setting.system.n_systems > 1:
        return given.filled(width=32 * setting.device.width, depth=2, emitted_rank=8)
    n_sites = setting.system.physical_space.size
    usual = 16 if n_sites <= _FEW_SITES else 8 if n_sites <= 128 else 4
    return given.filled(leaf_rank=2, merge_rank=max(usual, given.get("emitted_rank", 0)))


def _optimizer_of_a_tree(given: Optimizer, setting: Setting[System]) -> Optimizer:
    """A small tree has a layer for each merge."""
    is_small = setting.system.n_systems == 1 and setting.system.physical_space.size <= _FEW_SITES
    asks_for_sr = given.kinds_keys & {"qgt", "solver"}
    return given.filled(clip=5.0, kind="kfac" if is_small and not asks_for_sr else None)


MODELS: dict[type, ModelDefaults] = {TreeKind: ModelDefaults(_tree, optimizer=_optimizer_of_a_tree)}
PHYSICS = Physics(
    lambda setting: ["tree"],
    _sampler,
    _optimizer,
    observables=lambda system: ["energy_parts"] if system.n_systems == 1 else [],
    measured_samples=_measured_samples,
    stops_by_itself=False,
)
