"""Carries out stages or a scan. Each part is a whole run, so it resumes as any run does."""

import dataclasses
import tomllib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from vmc.config import sequences
from vmc.config.inputs import read_inputs
from vmc.config.origin import find_origin, refusal
from vmc.config.reading import to_toml
from vmc.config.schema import Config
from vmc.config.sequences import Part
from vmc.config.systems import recipe_for
from vmc.errors import InputError, OutputError
from vmc.io import files
from vmc.io.checkpoint import steps_in
from vmc.io.history import read_history
from vmc.io.metrics import MetricsFile
from vmc.io.result import Result, read_result
from vmc.io.supervision import Supervisor
from vmc.io.text import read_text
from vmc.measure.spread import spreads
from vmc.parallel.world import World


def checked_parts(given: Config, ranks: World) -> tuple[list[Part], list[str]]:
    """Return the parts with one model that suits them all, and warnings about that choice."""
    parts = sequences.parts_of(given)
    if given.scan is None or not given.scan.key.startswith("system."):
        return parts, []
    systems = []
    for title, config in parts:
        inputs = read_inputs(config, ranks)
        try:
            with ranks.agreeing():
                system = recipe_for(config.system, inputs).system
        except InputError as error:
            raise InputError(f"{title}: {error}") from None
        systems.append(system)
    if len({(system.space.size, system.n_levels) for system in systems}) > 1:
        raise InputError(
            "scan.key: a point starts from the last, so all need as many sites and states."
        )
    is_positive = [system.is_positive for system in systems]
    if is_positive[0] and not all(is_positive) and given.model.kind != "python":
        # The first point alone would choose a real model.
        given = given.model_copy(update={"model": given.model.filled(dtype="complex")})
    if systems[0].has_spin_flip and not all(system.has_spin_flip for system in systems):
        given = given.model_copy(update={"model": given.model.filled(spin_flip=0)})
    warning = (
        "All points lie in the symmetry sector of the first, where the others' ground states need "
        'not be. Scan each phase from within it, or set model.symmetry = "none".'
    )
    return sequences.parts_of(given), [] if all(is_positive) or not parts[1:] else [warning]


def run(
    given: Config,
    supervisor: Supervisor,
    fresh: bool,
    evaluate: bool,
    check: Callable[[Config], None],
    solve: Callable[[Config, bool], Result],
) -> Result:
    """Check all parts, run those that are not finished, and return the last result with all.

    Args:
        check: Refuses a part that has not started, if it could not run.
        solve: Runs a part, or with the flag only measures it.
    """
    ranks, folder = supervisor.ranks, supervisor.folder
    parts, warnings = checked_parts(given, ranks)
    origins = [None] * len(parts) if fresh else _origins(given, parts, ranks)
    if evaluate and not all(origins):
        raise InputError(f"--evaluate: not all parts of {folder} have started. Run it first.")
    for k, (part, origin) in enumerate(zip(parts, origins, strict=True)):
        if origin is None and (given.stages or not k):
            check(_from_newest(part.config, given, parts[:k], origins))
    supervisor.open_folder(fresh)
    ranks.from_root(lambda: _begin(folder, given))
    results = []
    for k, (part, origin) in enumerate(zip(parts, origins, strict=True)):
        supervisor.say(f"{part.title} ({k + 1} of {len(parts)})")
        is_closed, result = sequences.is_chained(given) and any(origins[k + 1 :]), None
        if origin and origin.source and is_closed:
            changed = [key for key in origin.changes if not key.startswith("measure.")]
            supervisor.say(
                *(f"The next has started from it, so {key} is not applied." for key in changed)
            )
            if len(changed) == len(origin.changes) and not (evaluate and given.scan):
                result = read_result(_folder(part), origin.source.checkpoint.step, ranks)
        try:
            results.append(result or solve(part.config, evaluate or is_closed))
        finally:
            if ranks.is_root and not is_closed:
                _collect(folder, parts[: k + 1])
    model = ranks.from_root(
        lambda: tomllib.loads(read_text(_folder(parts[0]) / files.CONFIG))["model"]
    )
    result = _joined(given, parts, results, warnings if model["symmetry"] != "none" else [])
    ranks.from_root(lambda: files.write_atomically(folder / files.RESULT, result.to_json()))
    supervisor.say(*(f"{p.title}: {r.energy}" for p, r in zip(parts, results, strict=True)))
    supervisor.say(*(f"Warning: {line}" for line in result.warnings), f"Output: {folder}")
    return result


def _folder(part: Part) -> Path:
    return Path(str(part.config.output))


def _from_newest(config: Config, given: Config, before: list[Part], origins: list[Any]) -> Config:
    """Return a part that starts from what exists now, and not from the one just before it."""
    started = [part.config.output for part, origin in zip(before, origins, strict=False) if origin]
    start = started[-1] if started else given.run.init_from
    return config.model_copy(update={"run": config.run.model_copy(update={"init_from": start})})


def _origins(given: Config, parts: list[Part], ranks: World) -> list[Any]:
    """Return the origin of each part that has a checkpoint, if its system is as it was."""
    folder, own = Path(str(given.output)), _folder(parts[0]).parent
    if ranks.from_root(lambda: (folder / files.CONFIG).exists() and not own.exists()):
        raise refusal(own.name, "is new", given.output)
    started = ranks.from_root(
        lambda: [bool(steps_in(_folder(p) / files.CHECKPOINTS)) for p in parts]
    )
    if sequences.is_chained(given) and started != sorted(started, reverse=True):
        gone = parts[started.index(False)]
        raise InputError(
            f"{_folder(gone)} is gone, and later parts start from it. Remove those too."
        )
    origins: list[Any] = []
    for part, has_started in zip(parts, started, strict=True):
        origin = find_origin(part.config, ranks, fresh=False) if has_started else None
        if origin and origin.source:
            stored = origin.source.checkpoint
            if stored.arrays["file_digest"].tobytes() != read_inputs(origin.config, ranks).digest:
                raise refusal(f"The file of {part.title}", "gives other values", given.output)
            # All parts' parameters together might not fit in memory.
            bare = dataclasses.replace(stored, arrays={"step": stored.arrays["step"]})
            origin = dataclasses.replace(
                origin, source=dataclasses.replace(origin.source, checkpoint=bare)
            )
        origins.append(origin)
    return origins


def _begin(folder: Path, given: Config) -> None:
    with files.writing(folder):
        (folder / (files.STAGES if given.stages else files.SCAN)).mkdir(exist_ok=True)
        # The parts keep their own results.
        (folder / files.RESULT).unlink(missing_ok=True)
    files.write_atomically(folder / files.CONFIG, to_toml(given, given_only=True))


def _collect(folder: Path, parts: list[Part]) -> None:
    """Join the parts' metrics, and point `checkpoints` at the newest."""
    folders = list(map(_folder, parts))
    # Some file systems have no links, and a full disk has been reported by the part itself.
    with suppress(OSError, OutputError):
        with closing(MetricsFile(folder / files.METRICS, 0, {}, print)) as table:
            steps, seconds = 0, 0.0
            for number, history in enumerate(read_history(own / files.METRICS) for own in folders):
                for values in zip(*history.values(), strict=True):
                    row = dict(zip(history, values, strict=True))
                    table.append(
                        row
                        | {
                            "part": number + 1,
                            "step": steps + row["step"],
                            "wall_seconds": seconds + row["wall_seconds"],
                        }
                    )
                table.sync()  # The next part's vectors may have other lengths.
                steps += len(history.get("step", ()))
                seconds += np.max(history.get("wall_seconds", 0))
        if (folders[-1] / files.CHECKPOINTS).exists():
            link = files.partial_path(folder / files.CHECKPOINTS)
            link.unlink(missing_ok=True)
            link.symlink_to(folders[-1].relative_to(folder) / files.CHECKPOINTS)
            link.replace(folder / files.CHECKPOINTS)


def _joined(given: Config, parts: list[Part], results: list[Result], warnings: list[str]) -> Result:
    keys = "steps", "energy", "members", "observables", "warnings", "cost", "fit", "stopped_by"
    entries = [{k: v for k, v in result.as_dict().items() if k in keys} for result in results]
    whole = dataclasses.replace(
        results[-1], output=Path(str(given.output)), steps=sum(result.steps for result in results)
    )
    if given.scan is None:
        return dataclasses.replace(whole, stages=entries)
    own = [f"{p.title}: {line}" for p, r in zip(parts, results, strict=True) for line in r.warnings]
    return dataclasses.replace(
        whole,
        scan=[{"value": v} | entry for v, entry in zip(given.scan.values, entries, strict=True)],
        warnings=own + warnings,
        spread=spreads([(r.energy, r.observables) for r in results])
        if given.scan.key == "seed" and results[1:]
        else None,
    )
