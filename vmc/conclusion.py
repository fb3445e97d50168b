"""From a trained state to its result: the measurement and the verdict."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from vmc.config.plan import Plan
from vmc.config.summary import kernels_in_use
from vmc.errors import DivergedError
from vmc.io import files
from vmc.io.history import read_history
from vmc.io.result import Member, Result
from vmc.loop import TrainState
from vmc.measure import verdict
from vmc.measure.final import Findings
from vmc.stats import format_with_error


def conclude(plan: Plan, state: TrainState, after_batch: Callable[[], None]) -> Result:
    """Measure, and return the same result on all ranks."""
    findings, comm = plan.measurements.take(plan.loop, state, after_batch), plan.loop.chains.comm
    if not all(math.isfinite(each.energy.variance) for each in findings.states):
        raise DivergedError("The final energy is not finite. Lower optimizer.learning_rate.")
    order = sorted(range(len(findings.states)), key=lambda i: findings.states[i].energy.mean.real)
    lowest = findings.states[order[0]]
    return Result(
        status="finished" if plan.budget.is_spent(state) else "unfinished",
        steps=state.step,
        n_ranks=comm.size,
        collectives=comm.name,
        kernels=kernels_in_use(plan),
        n_parameters=plan.n_parameters,
        energy=lowest.energy,
        acceptance=lowest.acceptance,
        members=[
            Member(
                0,
                rank,
                findings.states[i].energy,
                i,
                findings.states[i].observables if order[1:] else {},
            )
            for rank, i in enumerate(order)
        ],
        observables=lowest.observables | _between_states(findings, order),
        warnings=comm.world.from_root(lambda: _warnings(plan, state, findings)),
        output=Path(plan.config.output),
        n_samples=lowest.n_samples,
        cost=findings.cost,
    )


def _between_states(findings: Findings, order: list[int]) -> dict[str, Any]:
    if len(order) == 1:
        return {}
    first, *others = (findings.states[i].energy for i in order)
    matrices = {"mean": np.eye(len(order)), "error": np.zeros((len(order),) * 2)}
    for (i, j), overlap in findings.overlaps.items():
        for key, matrix in matrices.items():
            matrix[i, j] = matrix[j, i] = overlap[key]
    return {
        "gaps": {
            "mean": [other.mean - first.mean for other in others],
            "error": [math.hypot(other.error, first.error) for other in others],
        },
        "overlaps": {
            key: matrix[np.ix_(order, order)].tolist() for key, matrix in matrices.items()
        },
    }


def _warnings(plan: Plan, state: TrainState, findings: Findings) -> list[str]:
    system, name, found = plan.system, plan.loop.objective.name, []
    # Where the Hamiltonian moves nothing, a walker that stays put is an eigenstate. So is one on
    # the diagonal of a pure steady state.
    should_move = system.n_connected and system.space.n_states > 1 and system.lindbladian is None
    sweep_size = plan.config.sampler.sweep_size if should_move else None
    history = read_history(Path(plan.config.output) / files.METRICS, state.step)
    for index, measured in enumerate(findings.states):
        own = list(verdict.sampling_warnings(measured, sweep_size))
        if name in history:
            losses = history.get(f"member_{name}", history[name][:, None])[:, index]
            # A higher state rises as the penalty takes hold, which is no collapse.
            start = len(losses) // 2 if index else 0
            own += verdict.training_warnings(name, losses[start:], history[f"{name}_error"][start:])
        found += [f"Member {index}: {line}" if findings.overlaps else line for line in own]
    found += verdict.overlap_warnings(findings)
    if findings.cost is not None:
        found += verdict.cost_warnings(findings.cost.mean.real, system.relaxation_rate)
    if state.recovery.n_retries:
        found.append(
            f"Steps gave numbers that are not finite {state.recovery.n_retries} times, and were "
            "taken again. Check that the energy converged, or lower optimizer.learning_rate."
        )
    return found


def announcement(result: Result) -> list[str]:
    """Return the lines that end a run."""
    energy = result.energy
    lines = [
        f"Energy: {energy}  (variance {energy.variance:.3g}, tau {energy.tau:.2f}, "
        f"R-hat {energy.r_hat:.3f}, acceptance {result.acceptance:.2f})",
        *(f"State {member.state}: {member.energy}" for member in result.members[1:]),
        *([f"Cost: {result.cost}"] if result.cost else []),
    ]
    for name, entry in result.observables.items():
        mean, error = entry["mean"], entry["error"]
        if isinstance(mean, float) and math.isfinite(mean):
            lines.append(f"{name}: {format_with_error(mean, math.nan if error is None else error)}")
    lines += [f"Warning: {warning}" for warning in result.warnings] or ["Verdict: no warning."]
    return [*lines, f"Output: {result.output}"]
