"""The keys of a config that name files, as they stand in its nested tables."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from vmc.io import input_copies
from vmc.io.text import Json

_RUNS_AND_DATA = ("output", "init_from", "fidelity_with", "data", "run")
_FUNCTIONS = ("factory", "callbacks", "group")


def is_path(names: Sequence[str]) -> bool:
    """Return whether the key with these parts, such as ["system", "file"], holds paths."""
    is_known = names[-1] in ("file", *_RUNS_AND_DATA) or _is_function(names)
    return is_known and "args" not in names


def _is_function(names: Sequence[str]) -> bool:
    return names[-1] in _FUNCTIONS or list(names[-2:-1]) == ["operators"]


def map_paths(change: Callable[[Sequence[str], str], str], value: Json, *names: str) -> Json:
    """Return the value of a key, or a whole config, with `change(key, path)` for each path."""
    if names == ("scan",) and isinstance(value, dict) and {"key", "values"} <= value.keys():
        values = map_paths(change, value["values"], *str(value["key"]).split("."))
        rest = {key: each for key, each in value.items() if key != "values"}
        return {**value, **map_paths(change, rest, *names), "values": values}
    if names in (("scan", "grid"), ("scan", "points")) and isinstance(value, dict):
        return {key: map_paths(change, each, *key.split(".")) for key, each in value.items()}
    if isinstance(value, dict):
        return {key: map_paths(change, each, *names, key) for key, each in value.items()}
    if isinstance(value, list):
        return [map_paths(change, each, *names) for each in value]
    if not (isinstance(value, str) and value.strip() and is_path(names)):
        return value
    if _is_function(names) and ":" in value:
        file, _, function = value.rpartition(":")
        return f"{change(names, file)}:{function}"
    is_word = names[-1] == "data" and value.strip().lower() == "exact"
    return value if is_word else change(names, value)


def from_folder(folder: Path, value: Json, *names: str) -> Json:
    """Make the paths in the value of a key absolute."""
    return map_paths(lambda _, path: os.path.join(folder, os.path.expanduser(path)), value, *names)


def named_paths(data: dict[str, Json]) -> list[tuple[str, str]]:
    """Return each dotted key of a config with a path that it names."""
    found = []

    def note(names: Sequence[str], path: str) -> str:
        found.append((".".join(names), path))
        return path

    map_paths(note, data)
    return found


def factories(value: object, *names: str) -> list[str]:
    """Return the names "file.py:function" in a config, or in the value of one of its keys."""
    if isinstance(value, dict):
        return [name for key, each in value.items() for name in factories(each, *names, key)]
    if isinstance(value, list):
        return [name for each in value for name in factories(each, *names)]
    return [value] if isinstance(value, str) and is_path(names) and _is_function(names) else []


def small_inputs(data: dict[str, Json]) -> list[str]:
    """Return the files that a run keeps a copy of: all but other runs and a fit's data."""
    return [path for key, path in named_paths(data) if key.split(".")[-1] not in _RUNS_AND_DATA]


def other_runs_and_data(data: dict[str, Json]) -> list[tuple[str, str]]:
    """Return the keys and paths of the inputs that a run keeps no copy of."""
    copied = small_inputs(data)
    return [(k, path) for k, path in named_paths(data) if k != "output" and path not in copied]


def in_folder(stored: dict[str, Json], folder: Path) -> dict[str, Json]:
    """Return a run's stored config for the folder that it is in now, which may be a copy."""
    earlier = str(stored.get("output", folder))

    def located(names: Sequence[str], path: str) -> str:
        if not os.path.isabs(path):
            return path
        return input_copies.located(path, folder, earlier, names[0] in ("system", "model"))

    return {**map_paths(located, stored), "output": str(folder.absolute())}
