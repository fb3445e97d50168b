"""From a plan to the observers that keep a run from losing its state, and that end it."""

from vmc.algorithms import guard
from vmc.algorithms.averaging import Averaging
from vmc.algorithms.descent import Descent
from vmc.algorithms.driver import Observer
from vmc.algorithms.guard import Duties, Guard
from vmc.algorithms.hindsight import Hindsight
from vmc.algorithms.history import History
from vmc.algorithms.settling import Goal
from vmc.algorithms.stopping import Ending
from vmc.config.control_tables import Stop
from vmc.job.plan.assembly import Plan
from vmc.policy.choosing import physics_of


def safeguards(plan: Plan, history: History, ending: Ending) -> dict[str, Observer]:
    """Return the observers by their names in a checkpoint."""
    system, descent, stop = plan.system, plan.algorithm, plan.config.stop or Stop()
    found, duties = dict[str, Observer](), Duties()
    if not descent.minimises:
        return found

    # A higher state's energy may rightly rise, and a family's batches differ in their systems.
    lowers_one_energy = descent.loss_name == "energy" and system.n_members == 1
    if isinstance(descent, Descent) and lowers_one_energy and plan.config.run.max_retries:
        duties = Duties(system.energy_scale)
    if stop.rule == "converged" and stop.patience and stop.window:
        goal = Goal(stop.below or 0.0, stop.patience, stop.window)
        duties = duties._replace(goal=(goal, system.error_model))
    if duties != Duties():
        found[guard.NAME] = Guard(descent, plan.psi.params, history, duties, ending)
    is_calibrated = descent.loss_name == "energy" and physics_of(system).stops_by_itself
    if is_calibrated and system.n_systems == 1 and stop.finish_from != "best":
        found["hindsight"] = Hindsight(plan.psi.params)
    if share := plan.config.optimizer.averaged_share:
        found["averaging"] = Averaging(plan.budget, share, plan.psi.params)
    return found
