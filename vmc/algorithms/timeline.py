"""What an evolution has measured at each of its times."""

import numpy as np

from vmc.algorithms.base import TrainState
from vmc.algorithms.driver import Observer
from vmc.algorithms.evolution import Evolution
from vmc.io.text import Json
from vmc.io.trees import Arrays
from vmc.measure import verdict
from vmc.measure.final import Measurements
from vmc.phase import Journal
from vmc.stats import Metrics

Entry = dict[str, Json]


class Timeline(Observer):
    """Measures an evolution at its start and at each stop. Every rank must have one."""

    def __init__(self, evolution: Evolution, measurements: Measurements) -> None:
        self._evolution, self._measurements = evolution, measurements
        self.entries: list[Entry] = []

    def before_step(self, state: TrainState) -> None:
        if not self.entries:
            self._add(state)

    def after_step(self, state: TrainState, metrics: Metrics) -> None:
        if metrics["time"] >= self._evolution.stepping.next_stop(self.entries[-1]["time"]):
            self._add(state)

    def _add(self, state: TrainState) -> None:
        subject, clock = self._evolution.subject(state), state.memory["clock"]
        (found,) = self._measurements.take(subject, Journal()).members
        self.entries.append(
            {
                "time": clock.time,
                "error_bound": clock.error_bound,
                "energy": {"mean": found.energy.mean.real, "error": found.energy.error},
                "observables": found.observables,
                # Near a basis state, chains rightly stand still.
                "warnings": [*verdict.sampling_warnings(found, None, 0.0)],
            }
        )

    def save(self) -> list[Entry]:
        return self.entries

    def restore(self, saved: Json, arrays: Arrays) -> None:
        self.entries = list(saved)


def as_series(entries: list[Entry], trusted_bound: float) -> dict[str, Json]:
    """Return each quantity as a list over the times, with None where it was not measured."""

    def series(values: list[Entry | None]) -> Entry:
        known = next(filter(None, values))
        found: Entry = {key: [each and each[key] for each in values] for key in ("mean", "error")}
        # Such as an `imaginary` or a `purity`, which would otherwise stay that of the first time.
        for key in (key for key, part in known.items() if isinstance(part, dict)):
            found[key] = series([each and each[key] for each in values])
        return known | found

    names = dict.fromkeys(name for entry in entries for name in entry["observables"])
    return {
        "time": [entry["time"] for entry in entries],
        "energy": series([entry["energy"] for entry in entries]),
        "observables": {n: series([e["observables"].get(n) for e in entries]) for n in names},
        "error_bound": [entry["error_bound"] for entry in entries],
        "trusted_until": _trusted_until(entries, trusted_bound),
    }


def _trusted_until(entries: list[Entry], trusted_bound: float) -> float:
    """Return when the bound passes its limit, by interpolation, or else the last time."""
    times, bounds = ([entry[key] for entry in entries] for key in ("time", "error_bound"))
    if bounds[-1] <= trusted_bound:
        return times[-1]
    end = 1 + int(np.argmax(np.greater(bounds, trusted_bound)))
    return float(np.interp(trusted_bound, bounds[:end], times[:end]))


def warnings(entries: list[Entry], trusted_bound: float) -> list[str]:
    """Return the first fault of the samples, and the time from which the bound is too large."""
    found = [f"At t = {e['time']:g}: {line}" for e in entries for line in e["warnings"]][:1]
    if (angle := entries[0]["error_bound"]) > trusted_bound:
        found.append(
            f"The evolution is not to be trusted from t = 0 on: its start may be an angle of "
            f"{angle:.2g} from the one that was asked for. If the ground level is degenerate, "
            "choose one state by a small field in [system]. Otherwise, take a larger model."
        )
    elif entries[-1]["error_bound"] > trusted_bound:
        time = _trusted_until(entries, trusted_bound)
        found.append(
            f"The evolution is not to be trusted from t = {time:.3g} on: the state may be further "
            f"than an angle of {trusted_bound:g} from the exact one. Compare a run with a larger "
            "model and more sampler.n_samples."
        )
    return found
