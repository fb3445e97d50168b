"""Carries out stages or a scan. Each part is a whole run, so it resumes as any run does."""

import dataclasses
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
from vmc.io.history import read_history
from vmc.io.metrics import MetricsFile
from vmc.io.result import Result, read_result
from vmc.io.supervision import Supervisor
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
        systems.append((system.space.size, system.n_levels, system.is_positive))
    if len({facts[:2] for facts in systems}) > 1:
        raise InputError(
            "scan.key: a point starts from the last, so all need as many sites and states."
        )
    is_positive = [facts[2] for facts in systems]
    if is_positive[0] and not all(is_positive) and given.model.kind != "python":
        # The first point alone would choose a real model.
        given = given.model_copy(update={"model": given.model.filled(dtype="complex")})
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
    solve: Callable[[Config], Result],
) -> Result:
    """Check all parts, run those that are not finished, and return the last result with all."""
    ranks, folder = supervisor.ranks, supervisor.folder
    parts, warnings = checked_parts(given, ranks)
    stored = [None] * len(parts) if fresh else _stored_results(given, parts, ranks)
    for part, result in zip(parts, stored, strict=True):
        if result is None and (given.stages or part is parts[0]):
            check(part.config)
    supervisor.open_folder(fresh)
    ranks.from_root(lambda: _begin(folder, given))
    results = []
    for count, (part, result) in enumerate(zip(parts, stored, strict=True), 1):
        supervisor.say(f"{part.title} ({count} of {len(parts)})")
        is_wanted = evaluate and (given.scan or count == len(parts))
        try:
            results.append(solve(part.config) if result is None or is_wanted else result)
        finally:
            if ranks.is_root and (result is None or count == len(parts)):
                _collect(folder, parts[:count])
    is_projected = ranks.from_root(
        lambda: "momentum" in (Path(str(parts[0].config.output)) / files.CONFIG).read_text()
    )
    result = _joined(given, parts, results, warnings * is_projected)
    ranks.from_root(lambda: files.write_atomically(folder / files.RESULT, result.to_json()))
    supervisor.say(*(f"{p.title}: {r.energy}" for p, r in zip(parts, results, strict=True)))
    supervisor.say(*(f"Warning: {line}" for line in result.warnings), f"Output: {folder}")
    return result


def _stored_results(given: Config, parts: list[Part], ranks: World) -> list[Any]:
    """Return the result of each part that is finished and unchanged."""
    folder = Path(str(given.output))
    own = Path(str(parts[0].config.output)).parent
    if ranks.from_root(lambda: (folder / files.CONFIG).exists() and not own.exists()):
        raise refusal(own.name, "is new", given.output)
    origins = [
        find_origin(config, ranks, fresh=False)
        for _, config in parts
        if ranks.from_root(lambda config=config: any(Path(config.output).glob("*/step-*.h5")))  # type: ignore[misc]
    ]
    results: list[Any] = [None] * len(parts)
    for k, origin in enumerate(origins):
        changed = [key for key in origin.changes if not key.startswith("measure.")]
        if changed and origins[k + 1 :] and sequences.is_chained(given):
            difference = f"has changed in {parts[k].title}, from which the next has started"
            raise refusal(changed[0], difference, given.output)
        # The last one is built in any case, which checks the files that define the system.
        if origins[k + 1 :] and not origin.changes and origin.source:
            results[k] = read_result(
                Path(str(origin.config.output)), origin.source.checkpoint.step, ranks
            )
    return results


def _begin(folder: Path, given: Config) -> None:
    with files.writing(folder):
        (folder / (files.STAGES if given.stages else files.SCAN)).mkdir(exist_ok=True)
        # The parts keep their own results.
        (folder / files.RESULT).unlink(missing_ok=True)
    files.write_atomically(folder / files.CONFIG, to_toml(given, given_only=True))


def _collect(folder: Path, parts: list[Part]) -> None:
    """Join the parts' metrics, and point `checkpoints` at the newest."""
    folders = [Path(str(part.config.output)) for part in parts]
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
