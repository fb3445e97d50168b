"""A result in words."""

import math

from vmc.job.output.result import Member, Result
from vmc.stats import format_with_error


def _name(member: Member, result: Result) -> str:
    names = [f"system {member.system}"] * (result.members[-1].system > 0)
    return ", ".join(
        names + [f"state {member.state}"] * (result.members[-1].state > 0)
    ).capitalize()


def _good_verdict(result: Result) -> str:
    if result.convergence is None:
        return "Verdict: no warning."
    return (
        f"Verdict: converged. The energy is likely about {result.convergence['distance']:.1g} "
        "above the exact one, beside its error."
    )


def announcement(result: Result) -> list[str]:
    """Return the lines that end a run."""
    energy = result.energy
    sampling = f"tau {energy.tau:.2f}, R-hat {energy.r_hat:.3f}, acceptance {result.acceptance:.2f}"
    if result.is_exact_sum:
        sampling = "summed over all states, without sampling error"
    lines = [
        f"Energy: {energy}  (variance {energy.variance:.3g}, {sampling})",
        *([f"Unit of energy: {result.units['energy']}."] if result.units else []),
        *(f"{_name(m, result)}: {m.energy}" for m in result.members if result.members[1:]),
        *([f"Cost: {result.cost}"] if result.cost else []),
    ]
    if result.stopped_by:
        lines.append(f"Stopped early, after {result.steps} steps: {result.stopped_by}.")
    for split, scores in (result.fit or {}).items():
        lines.append(f"Fit, {split}: " + ", ".join(f"{k} {v:.6g}" for k, v in scores.items()))
    for name, entry in result.observables.items():
        mean, error = entry["mean"], entry["error"]
        if isinstance(mean, float) and math.isfinite(mean):
            lines.append(f"{name}: {format_with_error(mean, math.nan if error is None else error)}")
    lines += [f"Warning: {warning}" for warning in result.warnings] or [_good_verdict(result)]
    return [*lines, f"Output: {result.output}"]
