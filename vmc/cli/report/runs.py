"""What a run's folder holds, whether the run has finished or not."""

import json
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vmc.errors import InputError
from vmc.io import files
from vmc.io.history import read_history
from vmc.io.text import Json, read_text
from vmc.job.output import result


class StoredRun(NamedTuple):
    """A run as the report sees it."""

    name: str
    config_text: str
    config: dict[str, Json]
    history: dict[str, np.ndarray]
    result: dict[str, Json]
    """Empty while there is none."""
    folder: Path

    @property
    def observables(self) -> dict[str, Json]:
        """Those of the lowest state."""
        return self.result.get("observables", {})


def read_runs(folders: list[Path]) -> list[StoredRun]:
    """Return the runs, each named by as little of its path as tells it from the others."""
    paths = list(dict.fromkeys(folder.expanduser().resolve() for folder in folders))
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return [_read(path, str(Path(*path.parts[-depth:]))) for path in paths]


def _read(folder: Path, name: str) -> StoredRun:
    if not (folder.is_dir() and files.holds_a_run(folder)):
        raise InputError(f"{folder} holds no run. Name the folder that has its {files.LOG}.")
    # A script's run has no config.
    text = read_text(path) if (path := folder / files.CONFIG).exists() else ""
    try:
        config, path = tomllib.loads(text), folder / files.RESULT
        found = json.loads(path.read_bytes()) if path.exists() else {}
        if found and found["format"] > result.FORMAT:
            raise InputError(f"{path} has the format of a later vmc. Upgrade vmc.")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, OSError):
        raise InputError(
            f"{path} is damaged. Running with --evaluate writes a result anew."
        ) from None
    return StoredRun(name, text, config, read_history(folder / files.METRICS), found, folder)
