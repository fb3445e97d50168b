"""The one verdict on a run. It ends the steps, and it goes into result.json for all to read."""

from collections.abc import Collection

from vmc.algorithms.base import TrainState
from vmc.algorithms.history import History
from vmc.io import files
from vmc.io.history import read_history
from vmc.job.caveats import caveats
from vmc.job.output.result import Verdict
from vmc.job.plan.assembly import Plan
from vmc.measure import verdict
from vmc.measure.final import Findings

_MOST_WARNINGS = 40


def judge(plan: Plan, state: TrainState, findings: Findings) -> Verdict:
    """Return the verdict's fields, the same on all ranks."""
    if not plan.algorithm.minimises:
        return Verdict([])
    return Verdict(*plan.context.comm.world.from_root(lambda: _judged(plan, state, findings)))


def _judged(plan: Plan, state: TrainState, findings: Findings) -> Verdict:
    system, name = plan.system, plan.algorithm.loss_name
    columns = read_history(plan.config.folder / files.METRICS, state.step)
    # Parameters that were picked as the best are not those of the last steps.
    history = History({} if getattr(plan.config.stop, "finish_from", None) == "best" else columns)
    measure = plan.system.error_model if name == "energy" else None
    found, judged = [], []
    for index, measured in enumerate(findings.members):
        # Chains that lag cannot spoil an energy by more than its local values differ.
        is_harmless = measure is not None and not measured.observables
        harmless = measure.tolerance(measured.energy.mean.real) if measure and is_harmless else 0.0
        lines = list(verdict.sampling_warnings(measured, plan.sweep_size, harmless))
        trend = history.trend(name, index, is_excited=index >= system.n_systems)
        if measure is not None:
            judged.append(measure.convergence(measured.energy, measured.residual, trend))
            lines += verdict.energy_warnings(measured, judged[-1], trend)
            lines += verdict.drift_warnings(measured)
        elif trend is not None:
            lines += verdict.training_warnings(name, trend, system.energy_scale)
        found += [f"Member {index}: {line}" if system.n_members > 1 else line for line in lines]
    if len(found) > _MOST_WARNINGS:
        found[_MOST_WARNINGS:] = [f"There are {len(found) - _MOST_WARNINGS} more such warnings."]
    found += _warnings_of_the_run(plan, state, findings, columns)
    # Where H moves nothing, every configuration has the variance 0, so that is no evidence.
    if not (judged and system.n_connected):
        return Verdict(found)
    furthest = max(judged, key=lambda each: each.distance / each.tolerance)
    doubtful = [name for measured in findings.members for name in measured.doubtful]
    doubtful += ["gaps"] * any(verdict.overlap_warnings(findings))
    return Verdict(found, {"converged": not found, **furthest._asdict(), "doubtful": doubtful})


def _warnings_of_the_run(
    plan: Plan, state: TrainState, findings: Findings, logged: Collection[str]
) -> list[str]:
    found = list(verdict.overlap_warnings(findings))
    found += filter(None, [plan.timetable.overrun(plan.config.run.max_minutes)])
    metric = getattr(plan.config.stop, "metric", None)
    if logged and metric not in (None, "loss", "variance", "v_score", *logged):
        found.append(f"stop.metric: '{metric}' was never logged, so the rule had no effect.")
    if plan.rival is not None:
        found.append(
            f"This may not be the ground state: the search could not rule out {plan.rival}. Run "
            "that too, in another output, and keep the lower energy."
        )
    model, system = plan.config.model, plan.system
    misses_a_parity = system.has_spin_flip and plan.kinds.model.is_even(model)
    if system.n_levels > 1 and misses_a_parity and not model.spin_flip:
        found.append(
            "Levels may be missing: a flip of all spins leaves this model unchanged, so it has "
            "only the states of one parity. Use an rbm with biases, or set model.spin_flip."
        )
    found += caveats(system, plan.config, findings)
    if state.recovery.n_retries:
        found.append(
            f"Steps gave numbers that are not finite {state.recovery.n_retries} times, and were "
            "taken again. Check that the energy converged, or lower optimizer.learning_rate."
        )
    return found
