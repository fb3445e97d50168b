"""From a `[stop]` table to its observers."""

from collections.abc import Callable
from typing import NamedTuple

from vmc.algorithms import stopping
from vmc.algorithms.base import loss_name, total_loss
from vmc.algorithms.stopping import BestParameters, EarlyStop, Ending
from vmc.config.control_tables import Stop
from vmc.errors import InputError, suggest
from vmc.job.plan.measuring import v_score
from vmc.spaces.base import Continuum
from vmc.stats import Metrics
from vmc.systems.base import System
from vmc.wavefunction.psi import Params

_WINDOWS = {"window_median": 50, "threshold": 1}
_STEPS_IN_A_SCORE = 20
# The likely distance can be several times too low, and the true one must still be tolerable.
_SHARE_OF_THE_TOLERANCE = 0.2


class Logged(NamedTuple):
    """Which metrics a run will have."""

    loss: str
    validates: bool
    has_callbacks: bool


def with_defaults(table: Stop, system: System, logged: Logged) -> Stop:
    """Return a complete `[stop]`."""
    loss, validates, has_callbacks = logged
    usual = "validation_loss" if validates else "variance" if table.rule == "pq" else "loss"
    if table.rule is None and table.finish_from is None:
        raise InputError("stop needs a rule: converged, window_median, threshold or pq.")
    if table.rule == "threshold" and table.below is None:
        raise InputError("stop has the rule threshold, so it needs `below`.")
    if table.rule == "pq" and table.metric in ("energy", "loss"):
        raise InputError("stop.metric must be a validation loss or a variance, for the rule pq.")
    idle = {"pq": "window", "window_median": "below"}.get(str(table.rule))
    if idle and getattr(table, idle) is not None:
        raise InputError(f"stop.{idle} is not for the rule {table.rule}. Remove it.")
    if table.rule != "converged" and table.patience is not None:
        raise InputError("stop.patience is for the rule converged. Remove it.")
    table = table.filled(finish_from="last")
    if table.rule is None:
        return table
    if table.rule == "converged":
        return _until_converged(table, loss)
    table = table.filled(metric=usual, below=1.0 if table.rule == "pq" else None)
    is_sparse = table.metric == "validation_loss"
    table = table.filled(
        window=5 if is_sparse and table.rule == "window_median" else _WINDOWS.get(str(table.rule))
    )
    known = ["loss", "variance", loss, f"{loss}_variance", f"{loss}_error", "gradient_norm"]
    if validates:
        known.append("validation_loss")
    if loss == "energy" and not isinstance(system.space, Continuum):
        known.append("v_score")
    # A callback's metrics are not known before it runs.
    if table.metric not in known and not has_callbacks:
        raise InputError(
            f"stop.metric cannot be '{table.metric}'. {suggest(str(table.metric), {*known})}"
        )
    return table


def _until_converged(table: Stop, loss: str) -> Stop:
    if loss != "energy":
        raise InputError(f"stop.rule: converged is for an energy, and this run has a {loss}.")
    if table.metric is not None:
        raise InputError("stop.metric is not for the rule converged. Remove it.")
    return table.filled(below=_SHARE_OF_THE_TOLERANCE, window=20, patience=400)


def _reader(name: str, system: System) -> Callable[[Metrics], float | None]:
    if name == "variance":
        return lambda metrics: metrics[f"{loss_name(metrics)}_variance"]
    if name == "v_score":
        score = v_score(system)
        return lambda m: (
            score.n_particles * m["energy_variance"] / (m["energy"] - score.mean_energy) ** 2
        )
    return total_loss if name == "loss" else lambda metrics: metrics.get(name)


def early_stop(table: Stop, system: System, ending: Ending) -> EarlyStop:
    """Return the observer of a complete table with a rule."""
    assert table.rule is not None
    window, below = table.window or 0, table.below or 0.0
    rules = {
        "window_median": lambda: stopping.window_median(window),
        "threshold": lambda: stopping.threshold(below, window),
        "pq": lambda: stopping.progress_quotient(below),
    }
    read = _reader(str(table.metric), system)
    return EarlyStop(table.rule, rules[table.rule](), read, 2 * window, ending)


def best_parameters(validates: bool, params: Params) -> BestParameters:
    """Judge by the validation loss if there is one, and otherwise by the smoothed loss."""
    if validates:
        return BestParameters(lambda metrics: metrics.get("validation_loss"), 1, params)
    return BestParameters(total_loss, _STEPS_IN_A_SCORE, params)
