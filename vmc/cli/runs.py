"""What a run's folder holds, whether the run has finished or not."""

import json
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vmc.config import kinds, paths
from vmc.config.control_tables import dotted
from vmc.errors import InputError
from vmc.io import files
from vmc.io.checkpoint import newest_if_any
from vmc.io.history import read_history
from vmc.io.text import Json, read_text
from vmc.job.output.lock import is_held
from vmc.job.output.result import FORMAT, Verdict

_PLACES = ("output", "run.init_from", "format")
_TABLES_THAT_MAY_CHANGE = (
    *("run", "sampler", "optimizer", "stop", "measure", "evolve"),
    *kinds.FOLLOW_UPS.names,
)
_LAST_BYTES_OF_A_LOG = 2000


class StoredRun(NamedTuple):
    """A run as the commands that read it see it."""

    name: str
    config_text: str
    config: dict[str, Json]
    history: dict[str, np.ndarray]
    result: dict[str, Json]
    """The contents of result.json, and empty while there is none."""
    folder: Path
    is_outdated: bool = False
    """Whether the run is a point whose scan asks for other settings by now."""

    @property
    def observables(self) -> dict[str, Json]:
        """The observables of the lowest state."""
        return self.result.get("observables", {})

    @property
    def verdict(self) -> Verdict:
        return Verdict.of(self.result or {"warnings": ["It has no result yet."]})

    @property
    def time(self) -> float | None:
        """The time at which an evolution's result was measured, which need not be `evolve.time`."""
        if "evolution" not in self.result or "scan" in self.result:
            return None
        times = self.history.get("time", np.empty(0))[: self.result["steps"]]
        return float(times[-1]) if len(times) else self.result["evolution"]["time"][-1]

    @property
    def is_cut_short(self) -> bool:
        """Whether the run is an evolution whose result is of an earlier time than was asked for."""
        return self.time is not None and self.time < self.config.get("evolve", {}).get("time", 0)

    @property
    def status(self) -> str:
        """One of running, outdated, cut short, finished, diverged and stopped."""
        if is_held(self.folder):
            return "running"
        if self.is_outdated:
            return "outdated"
        if self.result.get("status") == "finished":
            return "cut short" if self.is_cut_short else "finished"
        return "diverged" if "not finite" in self.last_line else "stopped"

    @property
    def last_line(self) -> str:
        """The last line of the run's log."""
        if not (path := self.folder / files.LOG).exists():
            return ""
        with path.open("rb") as log:
            log.seek(max(path.stat().st_size - _LAST_BYTES_OF_A_LOG, 0))
            return log.read().decode(errors="replace").strip().rpartition("\n")[2]


def read_runs(folders: list[Path]) -> list[StoredRun]:
    """Return the runs, each named by as little of its path as tells it from the others."""
    places = list(dict.fromkeys(folder.expanduser().resolve() for folder in folders))
    depth = 1
    while len({path.parts[-depth:] for path in places}) < len(places):
        depth += 1
    return [_read(path, str(Path(*path.parts[-depth:]))) for path in places]


def _read(folder: Path, name: str) -> StoredRun:
    if not (folder.is_dir() and files.holds_a_run(folder)):
        raise InputError(f"{folder} holds no run. Name the folder that has its {files.LOG}.")
    # A script's run has no config.
    text = read_text(path) if (path := folder / files.CONFIG).exists() else ""
    try:
        config, path = tomllib.loads(text), folder / files.RESULT
        found = json.loads(path.read_bytes()) if path.exists() else {}
        if found and found["format"] > FORMAT:
            raise InputError(f"{path} has the format of a later vmc. Upgrade vmc.")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, OSError):
        raise InputError(
            f"{path} is damaged. Running with --evaluate writes a result anew."
        ) from None
    return StoredRun(name, text, config, read_history(folder / files.METRICS), found, folder)


def points_of(run: StoredRun) -> list[StoredRun]:
    """Return the points of a scan that have begun, in its order; or else the run itself."""
    if "scan" not in run.config:
        return [run]
    begun = (each for each in _listed(run) if (run.folder / each["folder"] / files.CONFIG).exists())
    return [_point(run, **entry) for entry in begun]


def _listed(scan: StoredRun) -> list[dict[str, str]]:
    with suppress(OSError, ValueError):
        return json.loads((scan.folder / files.POINTS).read_bytes())
    listed = [point["folder"] for point in scan.result.get("scan", ()) if "folder" in point]
    found = (f"{files.SCAN}/{path.name}" for path in scan.folder.glob(f"{files.SCAN}/[0-9]*"))
    return [{"folder": folder} for folder in listed or sorted(found)]


def _point(scan: StoredRun, folder: str, title: str = "") -> StoredRun:
    point = _read(scan.folder / folder, f"{scan.name}/{folder}")
    if not point.result:
        return point
    if not scan.result:
        return point._replace(is_outdated=_lacks_a_setting(point, scan))
    # The scan may know more against a point than the point does, such as a doubtful start.
    prefix = f"{title}: "
    more = (line.removeprefix(prefix) for line in scan.verdict.warnings if line.startswith(prefix))
    warnings = [*dict.fromkeys([*point.verdict.warnings, *more])]
    return point._replace(result=point.result | {"warnings": warnings})


def _lacks_a_setting(point: StoredRun, scan: StoredRun) -> bool:
    """Return whether the scan's config has changed since the point ran."""
    tables = {name: table for name, table in scan.config.items() if name in _TABLES_THAT_MAY_CHANGE}
    scanned, used = tuple(scanned_keys(scan)), dotted(point.config)
    return any(
        value != used.get(key) and value != dotted(_given_tables(point)).get(key)
        for key, value in dotted(tables).items()
        if not (key.startswith(scanned) or paths.is_path(key.split(".")))
    )


def scanned_keys(run: StoredRun) -> list[str]:
    """Return the keys of a scan, and none for any other run."""
    scan = run.config.get("scan", {})
    tables = *scan.get("points", ()), scan.get("grid", filter(None, [scan.get("key")]))
    return [*dict.fromkeys(key for each in tables for key in each)]


def differing_settings(runs: list[StoredRun]) -> dict[str, list[Json]]:
    """Return each run's value, or None, of the keys that someone has set and that differ.

    A default that follows from them, such as a learning rate, is left out.
    """
    given = [dotted(_given_tables(run)) for run in runs]
    used = [dotted(run.config) for run in runs]
    keys = dict.fromkeys(key for each in given for key in each if key not in _PLACES)
    found = {
        key: [a.get(key, b.get(key)) for a, b in zip(given, used, strict=True)] for key in keys
    }
    return {
        key: values
        for key, values in found.items()
        if any(each.get(key) != used[0].get(key) for each in used)
    }


def _given_tables(run: StoredRun) -> dict[str, Json]:
    if run.config.keys() & {"scan", "stages"}:
        return run.config
    stored = newest_if_any(run.folder / files.CHECKPOINTS)
    return tomllib.loads(stored.given) if stored else run.config


def as_text(value: Json) -> str:
    """Return a setting as a config would spell it, but for the quotes around text."""
    # A coupling is stored as a list over the orders of neighbours.
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], float):
        (value,) = value
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def printable(text: str) -> str:
    """Return text as one line that cannot steer a terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
