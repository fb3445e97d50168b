"""Stages and scans: one config for several runs, each of which starts from the one before."""

import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from vmc.config.reading import to_toml, validated
from vmc.config.schema import Config
from vmc.errors import InputError
from vmc.io import files

# A stage that is not the last is measured only to show how far it got.
_BRIEF_MEASUREMENT = {"n_samples": 4096, "observables": []}


class Part(NamedTuple):
    """One run of a sequence."""

    title: str
    config: Config


def parts_of(config: Config) -> list[Part]:
    """Return the runs of a config with stages or a scan, each with a folder of its own."""
    base = tomllib.loads(to_toml(config, given_only=True))
    stages, scan = base.pop("stages", None), base.pop("scan", None)
    if stages:
        tables = [_staged(base, stage) for stage in stages]
        tables[:-1] = [each | {"measure": _BRIEF_MEASUREMENT} for each in tables[:-1]]
        titles = [f"Stage {k}" for k in range(1, len(tables) + 1)]
    else:
        tables = [_with_value(base, scan["key"].split("."), value) for value in scan["values"]]
        titles = [f"Scan, {scan['key']} = {value}" for value in scan["values"]]
    parts: list[Part] = []
    for number, (title, own) in enumerate(zip(titles, tables, strict=True), 1):
        folder = Path(str(config.output), files.STAGES if stages else files.SCAN, f"{number:04d}")
        if parts and is_chained(config):
            own = own | {"run": own.get("run", {}) | {"init_from": parts[-1].config.output}}
        parts.append(Part(title, validated(own | {"output": str(folder)}, title)))
    return parts


def is_chained(config: Config) -> bool:
    """Runs that differ in their seed, or in their model, start anew."""
    return config.scan is None or not config.scan.key.startswith(("seed", "model."))


def _staged(base: dict[str, Any], stage: dict[str, Any]) -> dict[str, Any]:
    def merged(name: str) -> dict[str, Any]:
        shared = base.get(name, {})
        is_other_kind = stage[name].get("kind", shared.get("kind")) != shared.get("kind")
        return stage[name] if is_other_kind and "kind" in shared else shared | stage[name]

    return base | {name: merged(name) for name in stage}


def _with_value(table: Any, names: list[str], value: Any) -> Any:
    if not names:
        return value
    if not isinstance(table, dict) or names[0] in ("output", "init_from"):
        raise InputError(f"scan.key: '{names[0]}' cannot be scanned. Name a key such as system.h.")
    return table | {names[0]: _with_value(table.get(names[0], {}), names[1:], value)}
