"""From a `[stop]` table to its observers."""

from collections.abc import Callable

from vmc.algorithms import stopping
from vmc.algorithms.base import loss_name, total_loss
from vmc.algorithms.stopping import BestParameters, EarlyStop, Ending
from vmc.config.control_tables import Stop
from vmc.kinds.observables import v_score
from vmc.stats import Metrics
from vmc.systems.base import System
from vmc.wavefunction.psi import Params

_STEPS_IN_A_SCORE = 20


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
