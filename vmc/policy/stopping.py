"""The complete `[stop]`."""

from vmc.config.control_tables import Stop
from vmc.errors import InputError, suggest
from vmc.spaces.base import Continuum
from vmc.systems.base import System

# A median of fewer steps is too noisy to show a slow fall.
_WINDOWS = {"window_median": 50, "threshold": 1}
# The likely distance can be several times too low, and the true one must still be tolerable.
_SHARE_OF_THE_TOLERANCE = 0.2


def with_defaults(
    table: Stop, system: System, loss: str, validates: bool, has_callbacks: bool
) -> Stop:
    """Return a complete `[stop]`. The last three arguments tell which metrics the run has."""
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
