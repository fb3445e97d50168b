"""Differences between the energies of one Hamiltonian in several sectors."""

import collections
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from vmc.cli.runs import StoredRun
from vmc.errors import InputError
from vmc.io.text import Json

_SECTOR_KEYS = "total_sz", "n_up", "n_down", "n_fermions", "n_particles"
# The factor on E(N + k) for each k.
_OVER_THE_NUMBER: dict[str, dict[int, float]] = {
    "charge_gap": {-1: 1, 0: -2, 1: 1},
    "pair_gap": {-2: 0.5, 0: -1, 2: 0.5},
    "binding_energy": {-2: 1, -1: -2, 0: 1},
}
_ROW = re.compile(r"\s*([-+])\s*(\d+\.?\d*|\.\d+)?\s*\*?\s*r(\d+)\s*")

Estimate = Mapping[str, Json]
"""A `mean` with its `error`."""


def combined(parts: Sequence[tuple[float, Estimate]]) -> dict[str, Json]:
    """Return a sum of independent estimates, each times a factor."""
    if any(entry["mean"] is None or entry["error"] is None for _, entry in parts):
        return {"mean": None, "error": None}
    return {
        "mean": float(sum(factor * entry["mean"] for factor, entry in parts)),
        "error": math.hypot(*(factor * entry["error"] for factor, entry in parts)),
    }


class _Level(NamedTuple):
    """A run's lowest state. Either charge is None where it is not fixed."""

    place: int
    number: int | None
    spin: float | None
    energy: Estimate


def gaps(runs: Sequence[StoredRun]) -> list[dict[str, Estimate]]:
    """Return for each run the gaps above it that the other runs give."""
    groups = collections.defaultdict[str, list[_Level]](list)
    for place, run in enumerate(runs):
        sector, is_a_level = run.result.get("sector"), not run.config.keys() & {"evolve", "fit"}
        if sector and is_a_level:
            system = {k: v for k, v in run.config["system"].items() if k not in _SECTOR_KEYS}
            number = sector.get("n_fermions", sector.get("n_particles"))
            level = _Level(place, number, sector.get("total_sz"), run.result["energy"])
            groups[json.dumps([system, run.result["seed"]], sort_keys=True)].append(level)
    found: list[dict[str, Estimate]] = [{} for _ in runs]
    for levels in groups.values():
        for place, name, gap in _among(sorted(levels, key=lambda each: -each.energy["mean"])):
            found[place][name] = gap
    return found


def _among(falling: list[_Level]) -> Iterator[tuple[int, str, Estimate]]:
    """Of several runs in one sector, such as at several momenta, the lowest counts."""
    by_sector = {(each.number, each.spin): each for each in falling}
    by_number = {each.number: each for each in falling}
    for (number, spin), level in by_sector.items():
        if spin is not None and (above := by_sector.get((number, spin + (1 if spin >= 0 else -1)))):
            yield level.place, "spin_gap", combined([(1, above.energy), (-1, level.energy)])
    for number, level in by_number.items():
        for name, factors in _OVER_THE_NUMBER.items():
            if number is not None and all(number + k in by_number for k in factors):
                parts = [(factor, by_number[number + k].energy) for k, factor in factors.items()]
                yield level.place, name, combined(parts)


def factors_of_rows(text: str, n_rows: int) -> dict[int, float]:
    """Read a sum such as "r2 + r3 - 2 r1", whose rows count from 1. The result's count from 0."""
    signed = text if text.lstrip().startswith(("+", "-")) else f"+{text}"
    if _ROW.sub("", signed.lower()):
        raise InputError(f'--difference {text}: write a sum of rows, such as "r2 + r3 - 2 r1".')
    factors = collections.defaultdict[int, float](float)
    for sign, size, row in _ROW.findall(signed.lower()):
        if not 1 <= int(row) <= n_rows:
            raise InputError(f"--difference {text}: the rows go from r1 to r{n_rows}.")
        factors[int(row) - 1] += float(sign + (size or "1"))
    return factors
