"""Stages and scans: one config for several runs, which may start from one another."""

import collections
import tomllib
from pathlib import Path
from typing import NamedTuple

from vmc.config import kinds
from vmc.config.coefficients import names_in
from vmc.config.reading import to_toml, validated, with_values
from vmc.config.schema import Config
from vmc.errors import InputError, suggest
from vmc.io import files
from vmc.io.text import Json

# A stage that is not the last is measured only to show how far it got.
_BRIEF_MEASUREMENT = {"n_samples": 4096, "observables": []}
_KINDS = {"optimizer": ("kind", "sr"), "sampler": ("kind", "metropolis"), "stop": ("rule", None)}


class Part(NamedTuple):
    """One run of a sequence."""

    title: str
    config: Config
    follows: bool = False
    """Whether the part starts from another, which its `run.init_from` names."""

    @property
    def folder(self) -> Path:
        """The folder in which the part runs."""
        return self.config.folder

    def after(self, folder: Path) -> "Part":
        """Return this part as one that starts from the part in a folder."""
        return Part(self.title, starting_from(self.config, str(folder)), follows=True)

    def moved_to(self, folder: Path) -> "Part":
        """Return this part in another folder."""
        return self._replace(config=self.config.updated(output=str(folder)))


def given_tables(config: Config) -> dict[str, Json]:
    """Return the keys that the user set, as nested tables."""
    return tomllib.loads(to_toml(config, given_only=True))


def part_folder(config: Config, number: int) -> Path:
    """Return the folder of a stage or a point, counting from 1."""
    return config.folder / (files.STAGES if config.stages else files.SCAN) / f"{number:04d}"


def starting_from(config: Config, start: str | None) -> Config:
    """Return the config with this `run.init_from`."""
    return config.updated(run=config.run.updated(init_from=start))


def parts_of(config: Config) -> list[Part]:
    """Return the runs of a config with stages or a scan, each on its own and in its own folder."""
    base = given_tables(config)
    stages, _ = base.pop("stages", None), base.pop("scan", None)
    if stages:
        tables = [_staged(base, stage) for stage in stages]
        tables[:-1] = [
            {key: table for key, table in each.items() if key not in kinds.FOLLOW_UPS.names}
            | {"measure": _BRIEF_MEASUREMENT}
            for each in tables[:-1]
        ]
        titles = [f"Stage {k}" for k in range(1, len(tables) + 1)]
    else:
        points = config.scan.settings if config.scan else []
        tables = [with_values(base, point) for point in points]
        _require_used_parameters(config.scan.keys if config.scan else [], tables)
        titles = [", ".join(["Scan", *(f"{k} = {v}" for k, v in p.items())]) for p in points]
    parts: list[Part] = []
    for number, (title, settings) in enumerate(zip(titles, tables, strict=True), 1):
        folder = part_folder(config, number)
        parts.append(Part(title, validated(settings | {"output": str(folder)}, title)))
    return parts


def _require_used_parameters(keys: list[str], tables: list[dict[str, Json]]) -> None:
    """A scan of a parameter that nothing uses would give the same point again and again."""
    prefix = "system.parameters."
    if names := [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]:
        used = names_in(tables)
        if unused := [name for name in names if name not in used]:
            cure = suggest(unused[0], used) if used else "Name it in a term's c."
            raise InputError(f"scan: no term uses {prefix}{unused[0]}. {cure}")


def chained(parts: list[Part], follows: list[bool]) -> list[Part]:
    """Return the parts, with those but the first that `follows` marks after the one before."""
    return [p.after(parts[k - 1].folder) if k and follows[k] else p for k, p in enumerate(parts)]


def rows_of(parts: list[Part]) -> list[list[int]]:
    """Return the places of the parts, in groups of which none starts from another."""
    rows: dict[str | None, list[int]] = {}
    for place, part in enumerate(parts):
        row = rows.get(part.config.run.init_from, []) if part.follows else []
        row.append(place)
        rows[part.config.output] = row
    return [*{id(row): row for row in rows.values()}.values()]


def minutes_of(parts: list[Part]) -> list[str]:
    """Return a line on what `run.max_minutes` adds up to, if several parts have that budget."""
    minutes = [part.config.run.max_minutes for part in parts if part.config.run.max_minutes]
    if len(minutes) < 2:
        return []
    noun = "stages" if parts[0].folder.parent.name == files.STAGES else "points"
    each = f"{minutes[0]:g}" if len(set(minutes)) == 1 else f"{min(minutes):g} to {max(minutes):g}"
    return [
        f"Each of {len(minutes)} {noun} has its own run.max_minutes of {each}: "
        f"{sum(minutes):g} minutes in all."
    ]


def representatives(points: dict[int, dict[str, Json]]) -> list[int]:
    """Return the keys of those points of a scan whose check stands for that of all.

    They are the first and the last of each kind, and a kind differs only in seeds and couplings.
    """

    def kind(value: Json) -> Json:
        if isinstance(value, dict):
            return {key: kind(each) for key, each in value.items()}
        if isinstance(value, list):
            return [kind(each) for each in value]
        # Halves may be counts, spins or charges, or a coupling at which the symmetry changes.
        is_generic = isinstance(value, float) and value % 0.5 != 0
        return ("coupling", value > 0) if is_generic else value

    kinds = collections.defaultdict(list)
    for k, point in points.items():
        kinds[repr(kind(point | {"seed": None}))].append(k)
    return sorted({k for alike in kinds.values() for k in (alike[0], alike[-1])})


def _staged(base: dict[str, Json], stage: dict[str, Json]) -> dict[str, Json]:
    def merged(name: str) -> dict[str, Json]:
        shared = base.get(name, {})
        key, usual = _KINDS.get(name, ("", None))
        before = shared.get(key, usual)
        return {**(shared if stage[name].get(key, before) == before else {}), **stage[name]}

    return base | {name: merged(name) for name in stage}
