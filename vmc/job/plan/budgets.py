"""How long a run trains and measures, where its config does not say."""

from typing import Any

from flax import linen as nn

from vmc.config import schema
from vmc.config.control_tables import Stop
from vmc.job.plan import fitting, measuring
from vmc.job.plan.fitting import Data
from vmc.systems.capacity import capacity
from vmc.systems.recipe import Recipe
from vmc.wavefunction.inspection import Outline

# A run that stops by itself may take this many times the usual steps, if it needs them.
_PATIENCE = 3
# Such a run may end early, so these schedules cannot wait for the end of its budget.
_STEPS_OF_SCHEDULES = {"diag_shift": 300, "temperature": 100}


def with_budget(
    given: Any,
    config: Any,
    recipe: Recipe,
    model: nn.Module,
    shapes: Outline,
    n_samples: int,
    data: Data | None,
) -> Any:
    """Fill in `[run]` and `[measure]`, and end a run that has no budget once it has converged."""
    run = config.run.filled(chunk_size=shapes.footprint.default_chunk_size)
    seconds = capacity().step_seconds(recipe.step_seconds(config, model, shapes))
    if data and (config.fit.epochs or run.max_minutes is None):
        run = run.filled(steps=fitting.default_steps(config, data))
    elif run.max_minutes is None and run.steps is None:
        patience = recipe.patience
        if config.stop is None and recipe.can_judge_convergence:
            usual = recipe.default_steps(config.optimizer, seconds, patience=1)
            config, patience = _until_converged(given, config, usual), max(patience, _PATIENCE)
        run = run.filled(steps=recipe.default_steps(config.optimizer, seconds, patience))
    n_steps = run.steps or 60 * run.max_minutes / seconds
    measure = measuring.with_defaults(config.measure, recipe, n_samples, n_steps)
    return config.model_copy(update={"run": run, "measure": measure})


def _until_converged(given: Any, config: Any, usual_steps: int) -> Any:
    early = {}
    for key, steps in _STEPS_OF_SCHEDULES.items():
        ramp = getattr(config.optimizer, key)
        if getattr(given.optimizer, key) is None and isinstance(ramp, schema.Ramp):
            # Annealing that has to find a sector takes most of the usual steps.
            if ramp.share and ramp.share > 0.5:
                steps = max(steps, round(usual_steps * ramp.share))
            early[key] = ramp.model_copy(update={"steps": steps, "share": None})
    stop = Stop(rule="converged", patience=usual_steps)
    return config.model_copy(
        update={"stop": stop, "optimizer": config.optimizer.model_copy(update=early)}
    )
