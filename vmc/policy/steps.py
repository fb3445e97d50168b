"""The work of a step, and how many a run takes where its config does not say."""

import statistics

from vmc.config.control_tables import Stop
from vmc.config.schema import Config, Optimizer, Ramp
from vmc.kinds.models.base import AnyModel
from vmc.kinds.optimizers import OptimizerKind
from vmc.kinds.samplers import SamplerKind
from vmc.models.projection import n_images, subprojections
from vmc.parallel.costs import Work
from vmc.policy.base import Setting
from vmc.policy.choosing import physics_of
from vmc.policy.optimizers import defaults_of
from vmc.systems.base import System
from vmc.wavefunction.psi import Ansatz

# What a user will wait for on one rank, beside compiling and measuring.
_USUAL_SECONDS = 50
# A run that stops by itself may take this many times the usual steps, if it needs them. So may
# excited states, which go at the pace of small gaps.
_PATIENCE = 3
# Such a run may end early, so these schedules cannot wait for the end of its budget.
_STEPS_OF_SCHEDULES = {"diag_shift": 300, "temperature": 100}
# A sample's derivatives take as long as so many ratios.
_RATIOS_IN_A_GRADIENT = 12


def sampling_work(
    config: Config,
    setting: Setting[System],
    model: AnyModel,
    sampler: SamplerKind,
    optimizer: OptimizerKind,
    ansatz: Ansatz,
    flops: float,
    n_samples: int,
) -> Work:
    """Return all of a mean step but its solve: the sweeps, the local values and the derivatives.

    Args:
        flops: Those of the whole model, for one configuration.
    """
    system, images = setting.system, [len(each.images) for each in subprojections(ansatz.model)]
    images.append(n_images(ansatz.model))
    of_an_image = model.work(setting, flops / images[-1], setting.run.precision)
    mean_images, n_sweeps = _mean_images(images, config), config.sampler.get("image_sweeps", 0)
    # A sweep on one image costs that share of one on all.
    proposals = sampler.proposals_per_sample * (n_sweeps or 1)
    sweeping = proposals * model.ratios_in_a_proposal / (mean_images if n_sweeps else 1)
    n_ratios = n_samples * (proposals + system.n_connected + _RATIOS_IN_A_GRADIENT)
    n_calls = n_samples * (sweeping + system.n_connected + _RATIOS_IN_A_GRADIENT)
    if ansatz.listed:
        # A table is computed once for the sweeps, and once for the local values.
        n_calls = 2 * ansatz.listed.n_states + _RATIOS_IN_A_GRADIENT * n_samples
    work = of_an_image.times(n_calls * mean_images)._replace(ratios=n_ratios)
    # For the overlaps, each state is evaluated in full on the samples of the others.
    work = work.plus(Work(model_flops=(system.n_levels - 1) * n_samples * flops))
    if system.is_density_matrix:
        n_derivatives = optimizer.passes_through_neighbours * system.n_connected * n_samples
        work = work._replace(derivative_flops=n_derivatives * flops)
    return work.times(system.n_levels)._replace(steps=1)


def _mean_images(by_stage: list[int], config: Config) -> int:
    """Return the images of a mean step. The stages take their shares of the steps, or the time."""
    if not (share := config.optimizer.staged_share):
        return by_stage[-1]
    n_early = len(by_stage) - 1
    shares = [*[share / n_early] * n_early, 1 - share]
    is_timed = config.run.max_minutes and not config.run.steps
    return round((statistics.harmonic_mean if is_timed else statistics.fmean)(by_stage, shares))


def with_steps(
    config: Config, given: Optimizer, setting: Setting[System], seconds: float
) -> Config:
    """Give a run without a budget some minutes of one rank, and end it once it has converged."""
    if config.run.steps or config.run.max_minutes:
        return config
    system, (fewest, most) = setting.system, defaults_of(config.optimizer).usual_steps

    def steps(patience: int) -> int:
        patience *= setting.device.patience
        rounded = 50 * round(patience * _USUAL_SECONDS / seconds / 50)
        return min(max(rounded, fewest), patience * most)

    patience = physics_of(system).patience * (_PATIENCE if system.n_levels > 1 else 1)
    if config.stop is None and physics_of(system).stops_by_itself and system.n_connected:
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
