"""The files in the folder above stages or a scan, which stand for all their parts."""

import dataclasses
import json
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from vmc.config import kinds
from vmc.config.reading import to_toml
from vmc.config.schema import Config
from vmc.config.sequences import Part
from vmc.errors import OutputError
from vmc.io import files
from vmc.io.history import read_history
from vmc.job.output.metrics import MetricsFile
from vmc.job.output.result import Result
from vmc.measure.spread import spreads

_KEYS_OF_A_PART = (
    *("steps", "energy", "members", "observables", "warnings", "size", "seconds"),
    *("cost", "fit", "evolution", "stopped_by", "convergence", "sector"),
    *kinds.FOLLOW_UPS.names,
)


def has_begun(folder: Path, given: Config) -> bool:
    """Return whether the folder has begun with just this config."""
    return files.holds(folder / files.CONFIG, to_toml(given, given_only=True))


def begin(folder: Path, given: Config, parts: list[Part]) -> None:
    """Store the config and where its points are, and set aside a result of another config."""
    with files.writing(folder):
        (folder / (files.STAGES if given.stages else files.SCAN)).mkdir(exist_ok=True)
    if not has_begun(folder, given):
        files.set_aside(folder / files.RESULT)
        replace(folder / files.CONFIG, to_toml(given, given_only=True))
    if given.scan:
        # The folders of values that were removed stay, so the folders alone do not tell.
        points = json.dumps([{"title": p.title, "folder": _place(p)} for p in parts], indent=2)
        if not files.holds(folder / files.POINTS, points):
            files.write_atomically(folder / files.POINTS, points)


def _place(point: Part) -> str:
    return f"{files.SCAN}/{point.folder.name}"


def replace(path: Path, text: str) -> None:
    """Write a file unless it holds the text already, and keep what it held."""
    if not files.holds(path, text):
        files.set_aside(path)
        files.write_atomically(path, text)


def collect(folder: Path, parts: list[Part]) -> None:
    """Join the parts' metrics, and point `checkpoints` at the newest."""
    if not parts:
        return
    # Some file systems have no links, and a full disk has been reported by the part itself.
    with suppress(OSError, OutputError):
        with closing(MetricsFile(folder / files.METRICS, 0, {}, print)) as table:
            steps, seconds = 0, 0.0
            for number, part in enumerate(parts, 1):
                history = read_history(part.folder / files.METRICS)
                for values in zip(*history.values(), strict=True):
                    row = dict(zip(history, values, strict=True))
                    row["step"] += steps
                    row["wall_seconds"] += seconds
                    table.append(row | {"part": number})
                table.sync()  # The next part's vectors may have other lengths.
                steps += len(history.get("step", ()))
                seconds += np.max(history.get("wall_seconds", 0))
        if (newest := parts[-1].folder / files.CHECKPOINTS).exists():
            link = files.partial_path(folder / files.CHECKPOINTS)
            link.unlink(missing_ok=True)
            link.symlink_to(newest.relative_to(folder))
            link.replace(folder / files.CHECKPOINTS)


def joined(given: Config, parts: list[Part], results: list[Result], warnings: list[str]) -> Result:
    """Return the last part's result, with an entry for each."""
    entries = [
        {k: v for k, v in result.as_dict().items() if k in _KEYS_OF_A_PART} for result in results
    ]
    steps, seconds = sum(r.steps for r in results), sum(r.seconds or 0.0 for r in results)
    whole = dataclasses.replace(results[-1], output=given.folder, steps=steps, seconds=seconds)
    if given.scan is None:
        return whole.with_sections(stages=entries)
    of_points = [
        f"{p.title}: {line}" for p, r in zip(parts, results, strict=True) for line in r.warnings
    ]
    points = [
        {"value": point[str(given.scan.key)] if given.scan.has_one_key else point}
        | {"folder": _place(part)}
        | entry
        for point, part, entry in zip(given.scan.settings, parts, entries, strict=True)
    ]
    is_an_ensemble = given.scan.keys == ["seed"] and len(results) > 1
    spread = spreads([(r.energy, r.observables) for r in results]) if is_an_ensemble else None
    # A scan has converged only if all its points have.
    worst = next((r for r in results if r.verdict.converged is False), whole)
    return dataclasses.replace(
        whole.with_sections(scan=points, spread=spread),
        warnings=of_points + warnings,
        convergence=worst.convergence,
    )
