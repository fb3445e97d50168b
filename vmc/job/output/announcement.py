"""A result in words, for the log and for the report."""

import math
from collections.abc import Iterator, Mapping

from vmc.io.text import Json
from vmc.job.output.result import Result
from vmc.stats import format_with_error

_MOST_OCCUPATIONS = 8


def number(mean: float | None, error: float | None, **_: object) -> str:
    """Return an entry of result.json, which has None for a number that is not finite."""
    if mean is None:
        return "not resolved"
    return format_with_error(mean, math.nan if error is None else error)


def spread_lines(spread: Mapping[str, Json]) -> Iterator[tuple[str, str]]:
    """Yield how far an ensemble or a posterior scatters, beside what sampling alone would give."""
    for name, entry in spread.items():
        if isinstance(entry["mean"], float):
            text = f"{number(entry['mean'], entry['std'])}, of which sampling explains "
            yield f"{name}, mean and spread", f"{text}{entry['sampling_error']:.2g}"


def quantities(result: Mapping[str, Json]) -> Iterator[tuple[str, str]]:
    """Yield the label and text of all in result.json that fits on a line, but the lowest energy."""
    for name, unit in result.get("units", {}).items():
        yield f"Unit of {name}", unit
    members = result.get("members", ())
    for member in members if len(members) > 1 else ():
        names = (f"{key} {member[key]}" for key in ("system", "state") if members[-1][key])
        yield ", ".join(names).capitalize(), number(**member["energy"])
    for point in result.get("scan", ()):
        if isinstance(place := point["value"], dict):
            place = ", ".join(f"{key} = {value}" for key, value in place.items())
        yield f"Energy at {place}", number(**point["energy"])
    if isinstance((field := result.get("mean_field", {})).get("energy"), float):
        yield f"Mean field, {field['method']}", f"{field['energy']:.5f}"
        gained = number(field["correlation_energy"], result["energy"]["error"])
        yield "Correlation energy gained", gained
    if held_out := result.get("held_out"):
        losses = held_out["scaled_energy"], held_out["scaled_energy_of_the_others"]
        label = f"Scaled energy of {len(held_out['systems'])} held-out systems"
        yield label, "{:.4f}, beside {:.4f} of the others".format(*losses)
    if "cost" in result:
        yield "Cost", number(**result["cost"])
    for split, scores in result.get("fit", {}).items():
        yield f"Fit, {split}", ", ".join(f"{k} {v:.6g}" for k, v in scores.items())
    yield from spread_lines(result.get("spread", {}))
    yield from _observables(result.get("observables", {}))
    if projector := result.get("projector"):
        yield from _projected(projector)
    for entry in result.get("spectrum", ()):
        poles, weights, text = entry["poles"], entry["weights"], "none, as it has no weight"
        if poles["mean"]:
            text = f"{number(poles['mean'][0], poles['error'][0])}, of the weight "
            text += number(weights["mean"][0], weights["error"][0])
        yield f"Lowest pole of {entry['operator']} at {entry['momentum']}, {entry['name']}", text


def _projected(section: Mapping[str, Json]) -> Iterator[tuple[str, str]]:
    """Yield the lines of a projector. Each says what kind of estimate it is."""
    kind = "without a sign problem" if section["exact"] else "within the trained state's nodes"
    populations = section["populations"]
    if len(populations) > 1:
        kind += ", extrapolated to the time step 0"
    elif populations[0]["acceptance"] < 1:
        kind += f", with the error of a time step of {populations[0]['time_step']:g}"
    yield "Projector energy", f"{number(**section['energy'])}, {kind}"
    for name, entry in section["observables"].items():
        for label, text in _observables({name: entry}):
            yield f"Projector {label} ({entry['estimate']})", text


def _observables(entries: Mapping[str, Json]) -> Iterator[tuple[str, str]]:
    for name, entry in entries.items():
        if "name" in entry:
            period = f" of period {entry['period']:g}" if "period" in entry else ""
            yield name, f"{entry['name']}{period}, with a squared moment of {number(**entry)}"
        elif not isinstance(entry["mean"], list):
            yield name, number(**entry)
        elif name in ("dipole", "gaps"):
            yield name, ", ".join(map(number, entry["mean"], entry["error"]))
        elif name == "forces":
            for atom, row in enumerate(zip(entry["mean"], entry["error"], strict=True), 1):
                yield f"Force on atom {atom}", ", ".join(map(number, *row))
        elif name == "natural_occupations":
            largest = entry["mean"][:_MOST_OCCUPATIONS]
            yield "Largest natural occupations", ", ".join(map(number, largest, entry["error"]))
        if "imaginary" in entry and not isinstance(entry["mean"], list):
            yield f"{name}, imaginary part", number(**entry["imaginary"])
        if "zero_variance" in entry:
            label = f"{name} at zero variance (not variational)"
            yield label, number(**entry["zero_variance"])


def announcement(result: Result) -> list[str]:
    """Return the lines that end a run."""
    energy, verdict = result.energy, "Verdict: no warning."
    sampling = f"tau {energy.tau:.2f}, R-hat {energy.r_hat:.3f}, acceptance {result.acceptance:.2f}"
    if result.is_exact_sum:
        sampling = "summed over all states, without sampling error"
    lines = [f"Energy: {energy}  (variance {energy.variance:.3g}, {sampling})"]
    lines += [f"{label}: {text}" for label, text in quantities(result.as_dict())]
    if result.stopped_by:
        # Only the verdict calls a run converged.
        is_belied = result.stopped_by == "converged" and not result.verdict.converged
        reason = "the energy has settled" if is_belied else result.stopped_by
        lines.append(f"Stopped early, after {result.steps} steps: {reason}.")
    if result.convergence is not None:
        verdict = (
            f"Verdict: converged. The energy is likely about {result.convergence['distance']:.1g} "
            "above the exact one, beside its error."
        )
    if result.evolution is not None:
        verdict = (
            f"Verdict: trusted up to t = {result.evolution['trusted_until']:g}. The state is "
            f"within an angle of {result.evolution['error_bound'][-1]:.2g} of the exact one."
        )
    lines += [f"Warning: {warning}" for warning in result.verdict.warnings] or [verdict]
    return [*lines, f"Output: {result.output}"]
