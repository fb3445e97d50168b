"""Holds every number of a result.json against its exact value."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from benchmarks.survey.draws import Draw, Tables
from benchmarks.survey.exact import expected
from benchmarks.survey.exact.expected import Expectations, Expected, exactly, with_imaginary
from benchmarks.survey.exact.molecules import Molecule
from benchmarks.survey.exact.observables import Reported, observables_of
from benchmarks.survey.exact.states import State

ERRORS_ALLOWED = 4
_UNTIL_ROUNDING = 1e-9
_POLE_SHARE, _WEIGHT_SHARE, _FAINT = 0.01, 0.05, 0.01
_NOT_PROJECTED = "v_score", "renyi2", "forces", "lanczos", "fidelity"


class Number(NamedTuple):
    """The worst entry of one array, or a single number."""

    name: str
    found: float
    error: float
    exact: float
    """For a degenerate level, the nearest of its values."""
    miss: float
    """The distance from the exact value, over four errors plus the tolerance. Above 1 is wrong."""
    n_entries: int

    def __str__(self) -> str:
        return f"{self.name} = {self.found:.6g} +- {self.error:.1g}, exact {self.exact:.6g}"


def numbers(draw: Draw, result: Mapping[str, Any]) -> list[Number]:
    """Return each energy and each observable of every member, point or time."""
    found, parts = [], _parts(result)
    for index, (state, (place, reported)) in enumerate(zip(draw.states, parts, strict=True)):
        for name in draw.tables["measure"].get("operators", ()):
            # An operator that the run takes for Hermitian has no `imaginary`, which means 0.
            reported[name] = {"imaginary": {"mean": 0.0, "error": 0.0}} | reported[name]
        expectations = _of_state(state, reported, draw.tables["measure"])
        if "evolve" in draw.tables:
            every = draw.tables["evolve"]["measure_every"]
            expectations["time"] = exactly(index * every, _UNTIL_ROUNDING * every)
        if index == 0 and draw.tables["system"].get("n_states", 1) > 1:
            gaps = [other.energy - state.energy for other in draw.states[1:]]
            expectations["gaps"] = expected.energy(gaps, state.span)
            expectations["overlaps"] = exactly(np.eye(len(draw.states)))
        for path, each in expectations.items():
            found += _compared(place + path, _entry(reported, path), each)
    if "projector" in draw.tables:
        found += _projected(draw, result["projector"], result["energy"])
    for entry in result.get("spectrum", ()):
        found += _lowest_pole(draw, entry)
    return found


def _lowest_pole(draw: Draw, entry: Mapping[str, Any]) -> Iterator[Number]:
    """A run may miss faint poles below the first strong one."""
    (poles, weights), name = draw.spectrum.at(np.array(entry["q"])), f"spectrum {entry['momentum']}"
    total = weights.sum()
    yield from _compared(f"{name}: sum", entry["sum_rules"]["weight"], exactly(total, 0.1, True))
    if not (is_strong := weights > _FAINT * entry["usual_weight"]).any():
        return
    pole, weight = (
        {part: (values or [None])[0] for part, values in entry[key].items()}
        for key in ("poles", "weights")
    )
    k = np.abs(poles[: is_strong.argmax() + 1] - (pole["mean"] or 0)).argmin()
    size = max(abs(poles[k]), draw.states[0].span / draw.states[0].sites.count)
    yield from _compared(f"{name}: pole", pole, Expected(poles[k], poles[k], _POLE_SHARE * size))
    tolerance = _WEIGHT_SHARE * max(weights[k], _FAINT * entry["usual_weight"])
    yield from _compared(f"{name}: weight", weight, Expected(weights[k], weights[k], tolerance))


def _projected(draw: Draw, section: Mapping[str, Any], trained: Reported) -> Iterator[Number]:
    """An exact energy has no tolerance. Any other lies between that and the trained state's."""
    (state,), measure = draw.states, draw.tables["measure"]
    highest = trained["mean"] + ERRORS_ALLOWED * trained["error"]
    ends = np.asarray(state.energy), np.asarray(state.energy if section["exact"] else highest)
    share = expected.ENERGY_SHARE if isinstance(state, Molecule) else _UNTIL_ROUNDING
    yield from _compared(
        "projector: energy", section["energy"], Expected(*ends, share * state.span)
    )
    reported = section["observables"]
    for name in measure.get("operators", ()):
        reported[name] = {"imaginary": {"mean": 0.0, "error": 0.0}} | reported[name]
    names = [name for name in measure["observables"] if name not in _NOT_PROJECTED]
    for path, each in _of_state(state, reported, measure | {"observables": names}).items():
        if path != "energy":
            yield from _compared(f"projector: {path}", _entry(reported, path), each)


def energy_errors(draw: Draw, result: Mapping[str, Any]) -> list[float]:
    """Return how far the energy of each level is off, as a share of the span."""
    return [
        abs(reported["energy"]["mean"] - state.energy) / state.span
        for state, (_, reported) in zip(draw.states, _parts(result), strict=True)
        if state.kind == "level"
    ]


def _parts(result: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Return the numbers of each time, point or member, with words that tell them apart."""
    if series := result.get("evolution"):
        entries = series["observables"] | {"energy": series["energy"]}
        return [
            (f"t = {time:.3g}: ", _at(entries, k) | {"time": {"mean": time, "error": 0.0}})
            for k, time in enumerate(series["time"])
        ]
    word, parts = "point", result.get("scan")
    if not parts:
        word, parts = "state", result["members"] if len(result["members"]) > 1 else [result]
    return [
        (f"{word} {k}: " * (len(parts) > 1), part["observables"] | {"energy": part["energy"]})
        for k, part in enumerate(parts)
    ]


def _at(series: Any, index: int) -> Any:
    """Return a tree of entries at one of its times."""
    if not isinstance(series, dict):
        return series
    return {
        key: value[index] if key in ("mean", "error") else _at(value, index)
        for key, value in series.items()
    }


def _of_state(state: State | Molecule, reported: Reported, measure: Tables) -> Expectations:
    found = {"energy": expected.energy(state.energy, state.span)}
    for name in measure["observables"]:
        found |= observables_of(state)[name].exact(state, reported)
    for name, terms in measure.get("operators", {}).items():
        products = [(term["c"], term["op"], row) for term in terms for row in term["on"]]
        found |= with_imaginary(name, state.between(products))
    return found


def _entry(reported: Reported, path: str) -> Mapping[str, Any]:
    for key in path.split("."):
        reported = reported[key]
    return reported


def _compared(name: str, entry: Mapping[str, Any], right: Expected) -> Iterator[Number]:
    """Yield the worst entry of an array, unless the run has rightly withheld it."""
    if entry["mean"] is None and right.may_be_null:
        return
    found, error = (np.array(entry[key], float) for key in ("mean", "error"))
    if found.shape != right.low.shape:
        raise ValueError(f"{name} has the shape {found.shape}, not {right.low.shape}.")
    exact = np.clip(np.nan_to_num(found), right.low, right.high)
    # An error that is null excuses nothing, and a mean that is null is wrong.
    allowed = ERRORS_ALLOWED * np.nan_to_num(error) + right.tolerance
    misses = np.nan_to_num(abs(found - exact) / allowed, nan=np.inf, posinf=np.inf)
    worst = np.unravel_index(misses.argmax(), misses.shape)
    values = (float(each[worst]) for each in (found, error, exact, misses))
    yield Number(name + "".join(f"[{i}]" for i in worst), *values, found.size)
