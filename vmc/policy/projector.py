"""The defaults of projector Monte Carlo: its times, and its walkers."""

import math
from collections.abc import Sequence

import numpy as np

from vmc.algorithms.projector.forward import N_WAITING
from vmc.config.schema import Sampler
from vmc.policy.base import Setting
from vmc.systems.base import System
from vmc.systems.molecules.system import Molecule

# A block lasts a few times as long as a local excitation, or in 1 / hartree for valence electrons.
_BLOCK_ON_A_LATTICE, _BLOCK_OF_A_MOLECULE = 4.0, 0.32
_GENERATIONS_ON_A_LATTICE, _MOST_GENERATIONS = 8, 1024
_MOST_BLOCKS_IN_A_TIME_STEP = 16
# The logarithms of the weights should scatter by less than this between two resamplings.
_SPREAD_OF_WEIGHTS = 0.5
# A chain of ten hydrogen atoms then accepts 98% of its moves.
_VALENCE_TIME_STEP = 0.02
_FACTORS_OF_TIME_STEPS = 1, 2, 4
# So many blocks outlast the transient, and give a reliable error bar.
_BLOCKS = 256
# Roughly so many fit into the cost model's time for a sample of training.
_LOCAL_ENERGIES_IN_A_SAMPLE = 4
_WALKERS_ON_A_CORE = 64, 2048
FEWEST_WALKERS_OF_A_RANK = 16
"""With fewer, a rank mostly waits for the others."""


def _usual_block(system: System) -> float:
    if isinstance(system, Molecule):
        return _BLOCK_OF_A_MOLECULE
    return _BLOCK_ON_A_LATTICE / system.energy_scale


def longest_time_step(system: System) -> float:
    """Return the most that a config may ask for."""
    return _MOST_BLOCKS_IN_A_TIME_STEP * _usual_block(system)


def time_steps(
    given: Sequence[float] | None, system: System, variance: float = 0.0
) -> tuple[float, ...]:
    """Return one for each population, for a guide with this variance of the energy."""
    if given:
        return tuple(sorted({*given}))
    if not isinstance(system, Molecule):
        usual = _usual_block(system) / _GENERATIONS_ON_A_LATTICE
        return (_halved(usual, usual * math.sqrt(variance) / _SPREAD_OF_WEIGHTS),)
    # A step must be short beside the innermost shell. A move of more electrons fails sooner.
    excess = max(system.energy_scale / 2, 1) ** 2 * (system.space.n_fermions / 16) ** (1 / 3)
    return tuple(k * _halved(_VALENCE_TIME_STEP, excess) for k in _FACTORS_OF_TIME_STEPS)


def _halved(value: float, excess: float) -> float:
    """Return the value divided by the first power of 2 that is no less than `excess`."""
    return value / 2 ** math.ceil(math.log2(max(excess, 1)))


def block_time(system: System, steps: Sequence[float]) -> float:
    """Return the imaginary time of a block, which the longest time step divides."""
    wanted = min(_usual_block(system), _MOST_GENERATIONS * min(steps))
    return max(steps) * max(round(wanted / max(steps)), 1)


def n_walkers(setting: Setting[System], sampler: Sampler, n_samples: float) -> int:
    """Return a power of 2, or one for each chain, where those are more than one rank takes.

    Args:
        n_samples: Those that one rank could draw and train on in the projector's time.
    """
    system = setting.system
    # About half of a walker's neighbours are visited in a block.
    in_a_block = system.n_connected / 2
    if isinstance(system, Molecule):
        in_a_block = sum(_usual_block(system) / each for each in time_steps(None, system))
    afforded = _LOCAL_ENERGIES_IN_A_SAMPLE * n_samples / (_BLOCKS * in_a_block)
    count = np.clip(afforded, *setting.device.samples * np.array(_WALKERS_ON_A_CORE))
    n_chains, device = sampler.get("n_chains", 0), setting.device
    is_for_many_ranks = n_chains > min(device.most_chains, device.block_samples)
    return max(2 ** int(math.log2(count)), n_chains * is_for_many_ranks)


def n_bytes(system: System, count: int, given: Sequence[float] | None, n_ranks: int) -> float:
    """Return the memory of a rank: a few copies of all walkers, and the ancestors of its own."""
    of_a_walker = system.space.size * (8 if isinstance(system, Molecule) else 1) + 40
    of_ancestors = N_WAITING * len(time_steps(given, system)) * (2 * of_a_walker / n_ranks + 8)
    return count * (9 * of_a_walker + of_ancestors)
