"""Whether several runs approach one state: that of one Hamiltonian, in one sector."""

import json
import tomllib
from pathlib import Path
from typing import NamedTuple

from vmc.io import files
from vmc.io.checkpoint import newest_if_any
from vmc.io.text import Json, read_text

_LABELS = ("momentum", "irrep", "spin_flip")


class _Target(NamedTuple):
    system: dict[str, Json]
    digests: dict[str, bytes]
    """Of what the system's files held, which may have been edited between two runs."""
    labels: dict[str, Json]
    """The labels of its sector that the model fixes."""
    chosen: set[str]
    """The labels that a user set. The others are those of the ground state."""


def what_differs(folders: list[Path]) -> str | None:
    """Return in words what sets the states of these finished runs apart, if anything does."""
    parts = [_last_part(folder) for folder in folders]
    if not all((part / files.CONFIG).exists() for part in parts):
        return "what is known of their systems, as the last part of one is gone"
    targets = [_target(part) for part in parts]
    has_other_tables = any(each.system != targets[0].system for each in targets)
    if has_other_tables or _conflict([each.digests for each in targets]):
        return "their systems"
    chosen = {label for each in targets for label in each.chosen}
    labels = [each.labels for each in targets]
    if any(chosen - each.keys() for each in labels) or _conflict(labels):
        return "their symmetry sectors"
    return None


def _conflict(tables: list[dict[str, Json]]) -> bool:
    """Return whether two tables have different values under one key."""
    merged = {key: value for table in tables for key, value in table.items()}
    return any(merged[key] != value for table in tables for key, value in table.items())


def _target(folder: Path) -> _Target:
    config = tomllib.loads(read_text(folder / files.CONFIG))
    labels = _labels(config)
    # It changes how the energy is computed, and not what that is.
    system = {key: value for key, value in config["system"].items() if key != "laplacian"}
    if (stored := newest_if_any(folder / files.CHECKPOINTS)) is None:
        return _Target(system, {}, labels, set(labels))
    digests = {k: v.tobytes() for k, v in stored.arrays.items() if k.endswith("_digest")}
    return _Target(system, digests, labels, set(_labels(tomllib.loads(stored.given))))


def _last_part(folder: Path) -> Path:
    """The result of stages or of a scan is that of the last part, which has a config of its own."""
    config = tomllib.loads(read_text(folder / files.CONFIG))
    if "scan" in config:
        points = json.loads((folder / files.RESULT).read_bytes())["scan"]
        return folder / points[-1].get("folder", f"{files.SCAN}/{len(points):04d}")
    if "stages" in config:
        return folder / files.STAGES / f"{len(config['stages']):04d}"
    return folder


def _labels(config: dict[str, Json]) -> dict[str, Json]:
    found = {key: value for key, value in config.get("model", {}).items() if key in _LABELS}
    if found.get("spin_flip") == 0:
        del found["spin_flip"]  # That leaves the symmetry out.
    return found
