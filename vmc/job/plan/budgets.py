"""How long a run trains, where its config does not say."""

import statistics
from typing import NamedTuple

from vmc.config.control_tables import Stop
from vmc.config.schema import Config, Optimizer, Ramp
from vmc.systems.base import System
from vmc.systems.capacity import capacity
from vmc.systems.kinds import Cost, Setting
from vmc.systems.optimizers import OptimizerKind
from vmc.systems.samplers import SamplerKind
from vmc.wavefunction.inspection import Outline

_USUAL_SECONDS = 50
# A run that stops by itself may take this many times the usual steps, if it needs them. So may
# excited states, which go at the pace of small gaps.
_PATIENCE = 3
# Such a run may end early, so these schedules cannot wait for the end of its budget.
_STEPS_OF_SCHEDULES = {"diag_shift": 300, "temperature": 100}
# Measured on one core: a ratio beyond its model, and a product in a derivative and in a matrix.
_RATIO_SECONDS, _DERIVATIVE_SECONDS, _MATRIX_SECONDS = 1.5e-7, 4e-10, 5e-11
_RATIOS_IN_A_GRADIENT = 12


class Seconds(NamedTuple):
    """The parts of a step."""

    samples: float
    """Sampling, local values and derivatives."""
    matrix: float


def step_seconds(
    system: System,
    cost: Cost,
    shapes: Outline,
    sampler: SamplerKind,
    optimizer: OptimizerKind,
    n_samples: int,
) -> Seconds:
    """Estimate one core's time for a step with so many samples of each state."""
    n_ratios = sampler.proposals_per_sample + system.n_connected + _RATIOS_IN_A_GRADIENT
    samples, matrix = n_samples * n_ratios * (cost.ratio_seconds + _RATIO_SECONDS), 0.0
    if system.differentiates_neighbours:
        n_derivatives = optimizer.passes_through_neighbours * system.n_connected * n_samples
        samples += _DERIVATIVE_SECONDS * n_derivatives * shapes.footprint.flops
    if optimizer.builds_a_gram_matrix:
        rows = n_samples * (2 if shapes.has_complex_output and not system.has_only_signs else 1)
        device = capacity()
        is_whole = n_samples <= device.most_samples_in_a_whole_solve
        size = min(
            rows if is_whole else rows * device.block_samples // n_samples, shapes.n_parameters
        )
        matrix = _MATRIX_SECONDS * rows * max(cost.gram_width, size) * size
    return Seconds(samples * system.n_levels, matrix * system.n_levels)


def usual_images(by_stage: list[int], config: Config) -> int:
    """Return the images of a mean step. The stages take their shares of the steps, or the time."""
    if not (share := config.optimizer.staged_share):
        return by_stage[-1]
    n_early = len(by_stage) - 1
    shares = [*[share / n_early] * n_early, 1 - share]
    is_timed = config.run.max_minutes and not config.run.steps
    return round((statistics.harmonic_mean if is_timed else statistics.fmean)(by_stage, shares))


def with_steps(
    config: Config, given: Optimizer, kind: OptimizerKind, setting: Setting[System], seconds: float
) -> Config:
    """Give a run without a budget some minutes of one rank, and end it once it has converged."""
    if config.run.steps or config.run.max_minutes:
        return config
    system, (fewest, most) = setting.system, kind.usual_steps

    def steps(patience: int) -> int:
        patience *= setting.device.patience
        rounded = 50 * round(patience * _USUAL_SECONDS / seconds / 50)
        return min(max(rounded, fewest), patience * most)

    patience = system.defaults.patience * (_PATIENCE if system.n_levels > 1 else 1)
    if config.stop is None and system.defaults.stops_by_itself and system.n_connected:
        stop = Stop(rule="converged", patience=steps(1))
        config = config.updated(stop=stop, optimizer=_hurried(config.optimizer, given, steps(1)))
        patience = max(patience, _PATIENCE)
    return config.updated(run=config.run.updated(steps=steps(patience)))


def _hurried(table: Optimizer, given: Optimizer, usual_steps: int) -> Optimizer:
    for key, steps in _STEPS_OF_SCHEDULES.items():
        if not given.has(key) and isinstance(ramp := getattr(table, key, None), Ramp):
            # Annealing that has to find a sector takes most of the usual steps.
            if ramp.share and ramp.share > 0.5:
                steps = max(steps, round(usual_steps * ramp.share))
            table = table.updated(**{key: ramp.updated(steps=steps, share=None)})
    return table
