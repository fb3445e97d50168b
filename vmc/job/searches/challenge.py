"""A start from another system's state must beat a new one.

Training hardly changes a state's symmetry. Beyond a level crossing it would follow an excited
state, and nothing in its energy or its variance would show that.
"""

from collections.abc import Callable

from vmc.algorithms.base import TrainState
from vmc.algorithms.tournament import Tournament, Winner
from vmc.job.plan.assembly import Plan
from vmc.policy.base import is_worth_a_search
from vmc.policy.searches import effort_for_a_new_start
from vmc.systems.spins.system import SpinSystem

STORED, NEW = "the stored parameters", "a new start, without run.init_from"


def may_follow_an_excited_state(plan: Plan) -> bool:
    """Return whether a long run could keep a symmetry that the ground state has lost."""
    system, config = plan.system, plan.config
    if config.algorithms or plan.algorithm.loss_name != "energy" or system.n_systems > 1:
        return False
    # A projected model's sector has been found anew, and so has a molecule's spin.
    if config.model.symmetry != "none" or not hasattr(system.space, "levels"):
        return False
    # Two positive states always overlap.
    is_torn = isinstance(system, SpinSystem) and system.has_many_sectors
    is_positive = plan.setting.is_positive and plan.psi.ansatz.mode == "real"
    return (is_torn or not is_positive) and is_worth_a_search(config.run)


def challenged(plan: Plan, stored: TrainState, new: Callable[[], TrainState]) -> Winner[str]:
    """Train from both starts until one cannot win. All ranks must call it."""
    effort = effort_for_a_new_start(plan.budget)
    tournament = Tournament(
        plan.algorithm,
        plan.psi,
        [STORED, NEW],
        lambda label: stored if label == STORED else new(),
        plan.system.error_model,
    )
    return tournament.run(effort, plan.context.journal, "stored and new parameters")
