"""From a plan to the observers that keep a run from losing its state, or sticking in one."""

from vmc.algorithms.descent import Metrics, TrainState
from vmc.algorithms.driver import Observer
from vmc.algorithms.plateaus import Plateaus
from vmc.algorithms.setbacks import Setbacks
from vmc.algorithms.settling import Goal, Settling
from vmc.algorithms.stopping import Ending
from vmc.job.plan.assembly import Plan
from vmc.measure import verdict
from vmc.measure.convergence import Residual
from vmc.stats import Stats


def safeguards(plan: Plan, ending: Ending) -> dict[str, Observer]:
    """Return them by their names in a checkpoint."""
    system, config, symptoms = plan.system, plan.config, _Symptoms(plan)
    rule, found = config.stop and config.stop.rule, dict[str, Observer]()
    # A higher state's energy may rightly rise, and a family's batches differ in their systems.
    is_single = system.n_levels * system.n_systems == 1
    if plan.loop.objective.name == "energy" and is_single and config.run.max_retries:
        found["setbacks"] = setbacks = Setbacks(plan.loop, plan.psi.params, system.energy_scale)
        # Any other rule says what is to happen on a plateau.
        if rule in (None, "converged"):
            found["plateaus"] = Plateaus(plan.loop, plan.budget, setbacks, symptoms)
    if rule == "converged":
        found["settling"] = Settling(
            plan.recipe.yardstick,
            Goal(config.stop.below, config.stop.patience),
            config.stop.window,
            ending,
            symptoms.passes_a_closer_look if is_single else lambda state, metrics: True,
        )
    return found


class _Symptoms:
    """The `Symptoms` of a plan's one state."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def is_frozen(self, metrics: Metrics) -> bool:
        sweep_size = self._plan.config.sampler.sweep_size if self._plan.system.must_move else None
        return verdict.are_frozen(metrics["acceptance"], sweep_size)

    def is_converged(self, metrics: Metrics, hidden_variance: float = 0.0) -> bool:
        figures = metrics["energy"], metrics["energy_variance"] + hidden_variance
        return self._plan.recipe.yardstick.distance(*figures) <= self._tolerance(metrics)

    def has_lost_amplitudes(self, state: TrainState, metrics: Metrics) -> bool:
        hidden = self._residual(state, metrics).hidden_variance
        return hidden > metrics["energy_variance"] and not self.is_converged(metrics, hidden)

    def passes_a_closer_look(self, state: TrainState, metrics: Metrics) -> bool:
        """Return whether the verdict would find the state as close as `stop.below` asks."""
        residual = self._residual(state, metrics)
        found = self._plan.recipe.yardstick.convergence(_energy(metrics), residual, trend=None)
        return found.distance <= self._plan.config.stop.below * found.tolerance

    def _tolerance(self, metrics: Metrics) -> float:
        return self._plan.recipe.yardstick.tolerance(metrics["energy"])

    def _residual(self, state: TrainState, metrics: Metrics) -> Residual:
        return self._plan.measurements.residual(self._plan.loop.subject(state), _energy(metrics))


def _energy(metrics: Metrics) -> Stats:
    return Stats(metrics["energy"], metrics["energy_error"], metrics["energy_variance"], 0.0, 1.0)
