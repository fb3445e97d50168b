"""Carries out stages or a scan. Each part is a whole run, so it resumes as any run does."""

import contextlib
import dataclasses
import io
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import jax

from vmc.config import paths, sequences
from vmc.config.control_tables import Scan
from vmc.config.schema import Config
from vmc.config.sequences import Part
from vmc.errors import InputError, VmcError
from vmc.io import files
from vmc.io.checkpoint import steps_in
from vmc.job.output import joining
from vmc.job.output.announcement import spread_lines
from vmc.job.output.result import Result, read_result
from vmc.job.output.supervision import Supervisor
from vmc.job.resume import scan_points
from vmc.job.resume.migrations import as_it_began
from vmc.job.resume.origin import Origin, find_origin, refusal
from vmc.job.resume.restoring import Restorer
from vmc.kinds.systems.building import build_system, read_inputs
from vmc.parallel.interrupts import relaying_signals
from vmc.parallel.watchdog import Watchdog
from vmc.parallel.world import World, in_groups
from vmc.policy.scans import for_all_points, may_follow, safe_warm_starts


class Job(Protocol):
    """What plans and carries out single runs."""

    def check(self, part: Part, n_ranks: int) -> Restorer:
        """Return the plan of a new part on so many ranks, or refuse it."""

    def solve(self, part: Part, evaluate: bool) -> Result:
        """Run a part, or only measure it."""


def checked_parts(given: Config, ranks: World) -> tuple[list[Part], list[bool]]:
    """Return the parts, with a model that suits all that share one, and which follow the last."""
    parts, scan = sequences.parts_of(given), given.scan
    if scan is None:
        return parts, [True] * len(parts)
    if scan.warm_start and not all(each.takes_warm_starts for each in given.algorithms.values()):
        raise InputError("scan.warm_start: each evolution has a start of its own. Remove it.")
    if not scan.sets("system"):
        # Points that went on from one another would compare nothing.
        return parts, [bool(scan.warm_start and k % scan.row_length) for k in range(len(parts))]
    systems = []
    for part in parts:
        inputs = read_inputs(part.config, ranks)
        try:
            with ranks.agreeing():
                systems.append(build_system(part.config, inputs))
        except InputError as error:
            raise InputError(f"{part.title}: {error}") from None
    is_of_the_system = bool(scan.axes) and scan.keys[-1].startswith("system")
    is_wanted = scan.warm_start or (scan.warm_start is None and is_of_the_system)
    can_follow = is_wanted and all(each.takes_warm_starts for each in given.algorithms.values())
    if not (can_follow and any(may := may_follow(scan, systems))):
        return parts, [False] * len(parts)
    parts = sequences.parts_of(given.updated(model=for_all_points(given.model, systems)))
    if scan.warm_start:
        return parts, may
    with ranks.agreeing():
        return parts, safe_warm_starts([part.config for part in parts], systems, may)


class Sequence(NamedTuple):
    """The parts of a config in their folders, with the origin of each that has begun."""

    given: Config
    parts: list[Part]
    origins: list[Origin | None]
    warnings: list[str]

    @classmethod
    def of(cls, given: Config, ranks: World, fresh: bool) -> "Sequence":
        """Return the sequence, or refuse a config that does not fit what its folder holds."""
        parts, follows = checked_parts(given if fresh else as_it_began(given, ranks), ranks)
        if given.scan and not fresh:
            parts, warnings = _stored_scan(given, given.scan, parts, follows, ranks)
        else:
            parts, warnings = sequences.chained(parts, follows), []
        origins = [None] * len(parts) if fresh else _origins(given, parts, ranks)
        return cls(given, parts, [*origins], warnings)

    def checked(
        self, job: Job, n_ranks: int, watchdog: Watchdog, begun_too: bool = False
    ) -> Iterator[tuple[str, Restorer]]:
        """Yield the titles and plans of the parts that stand for all which have not begun."""
        places = [k for k, origin in enumerate(self.origins) if begun_too or origin is None]
        if scan := self.given.scan:
            points = scan.settings
            places = sequences.representatives({k: points[k] for k in places})
        for k in places:
            watchdog.expect_delay()
            yield self.parts[k].title, job.check(self._from_newest(k), n_ranks)

    def _from_newest(self, k: int) -> Part:
        """Return a part as starting from the last that has begun of those which it follows."""
        part = self.parts[k]
        if not part.follows:
            return part
        while self.parts[k].follows and self.origins[k] is None:
            k -= 1
        start = self.parts[k].config.output if self.origins[k] else self.given.run.init_from
        return part._replace(config=sequences.starting_from(part.config, start))

    @property
    def rows(self) -> list[list[int]]:
        """The places of the parts, in groups that can run side by side."""
        return sequences.rows_of(self.parts)

    def share(self, index: int, n_workers: int) -> list[int]:
        """Return the places of the parts that fall to one of so many groups of ranks, or tasks."""
        return sorted(k for row in self.rows[index::n_workers] for k in row)

    def group_size(self, n_ranks: int, may_split: bool) -> int:
        """Points side by side need no messages. But a point's minutes are meant for all ranks."""
        scan, is_timed = self.given.scan, self.given.run.max_minutes
        if scan and scan.ranks_per_point:
            if n_ranks % (size := min(scan.ranks_per_point, n_ranks)):
                raise InputError(f"scan.ranks_per_point must divide the {n_ranks} ranks.")
            return size
        if not (may_split and scan and not scan.has_one_key) or is_timed or scan.sets("run"):
            return n_ranks
        least = -(-n_ranks // len(self.rows))
        return next(size for size in range(least, n_ranks + 1) if n_ranks % size == 0)

    def begin(self, supervisor: Supervisor, job: Job, n_ranks: int, checks: bool = True) -> None:
        """Check the parts for so many ranks each, and only then write into their common folder."""
        for _ in self.checked(job, n_ranks, supervisor.watchdog) if checks else ():
            pass
        supervisor.say(*sequences.minutes_of(self.parts))
        supervisor.open_folder(lambda: joining.begin(supervisor.folder, self.given, self.parts))
        supervisor.stop_watching()

    def result_of(
        self, k: int, ranks: World, evaluate: bool, job: Job, say: Callable[..., None]
    ) -> Result:
        """Run one part, unless it has finished as it is asked for. All its ranks must call it."""
        part, origin = self.parts[k], self.origins[k]
        say(f"{part.title} ({k + 1} of {len(self.parts)})")
        begun = (each for each, other in zip(self.parts, self.origins, strict=True) if other)
        is_closed = any(each.config.run.init_from == part.config.output for each in begun)
        if origin and origin.source:
            changed = [
                key for key in origin.changes if is_closed and not key.startswith("measure.")
            ]
            say(*(f"A later part has started from it, so {key} is not applied." for key in changed))
            # Only the run itself can tell whether a user's code is still the same.
            is_plain = is_closed or not paths.factories(sequences.given_tables(part.config))
            is_measured = evaluate and bool(self.given.scan or not is_closed)
            stands = is_plain and len(changed) == len(origin.changes) and not is_measured
            step = origin.source.checkpoint.step
            if stands and (result := read_result(part.folder, step, ranks)):
                return result
        result = job.solve(part, evaluate or is_closed)
        # JAX would keep every part's compiled steps, until the process can map no more.
        jax.clear_caches()
        return result


def run(given: Config, supervisor: Supervisor, job: Job, evaluate: bool, may_split: bool) -> Result:
    """Check all parts, run those that are not finished, and return the last result with all.

    Args:
        may_split: Whether groups of the ranks may take points side by side, unasked.
    """
    ranks, folder = supervisor.ranks, supervisor.folder
    whole = Sequence.of(given, ranks, supervisor.starts_fresh)
    if evaluate and not all(whole.origins):
        raise InputError(f"--evaluate: not all parts of {folder} have started. Run it first.")
    group_size = whole.group_size(ranks.size, may_split)
    whole.begin(supervisor, job, group_size)
    found, failure, n_groups = dict[int, str](), None, ranks.size // group_size
    if n_groups > 1:
        supervisor.say(f"{n_groups} groups of ranks take the points. This is the first one's log.")
    is_quiet = ranks.rank >= group_size
    with (
        in_groups(group_size) as group,
        relaying_signals(ranks) if n_groups > 1 else contextlib.nullcontext(),
        contextlib.redirect_stdout(io.StringIO()) if is_quiet else contextlib.nullcontext(),
    ):
        try:
            for k in whole.share(ranks.rank // group_size, n_groups):
                result = whole.result_of(k, group, evaluate, job, supervisor.say)
                found |= {k: result.to_json()} if group.is_root else {}
        except VmcError as error:
            failure = error
    texts = {int(k): text for each in ranks.gather(found) for k, text in each.items()}
    if ranks.is_root:
        joining.collect(folder, [part for part in whole.parts if part.folder.exists()])
    if ranks.largest(failure is not None)[0]:
        ranks.raise_first(failure)
    results = [Result.from_json(texts[k], part.folder) for k, part in enumerate(whole.parts)]
    result = joining.joined(given, whole.parts, results, whole.warnings)
    ranks.from_root(lambda: joining.replace(folder / files.RESULT, result.to_json()))
    supervisor.say(*(f"{p.title}: {r.energy}" for p, r in zip(whole.parts, results, strict=True)))
    supervisor.say(*(f"{label}: {text}" for label, text in spread_lines(result.spread or {})))
    supervisor.say(*(f"Warning: {line}" for line in result.warnings), f"Output: {folder}")
    return result


def run_task(
    given: Config, supervisor: Supervisor, job: Job, number: int, n_tasks: int | None
) -> Result:
    """Run one task of a job array: its points, with any that follow. Others may run meanwhile."""
    ranks = supervisor.ranks
    whole = Sequence.of(given, ranks, fresh=False)
    if not 0 < number <= (n_rows := len(whole.rows)):
        raise InputError(f"--task is {number}, but this scan has only {n_rows}.")
    supervisor.say(f"Task {number} of {n_tasks or n_rows}")
    # A config is stored only once it has passed, so thousands of tasks need not all check it.
    is_checked = ranks.from_root(lambda: joining.has_begun(supervisor.folder, given))
    whole.begin(supervisor, job, ranks.size, checks=not is_checked)
    # The lines of all tasks would mix there, and each point has a log of its own.
    supervisor.log.close()
    places = whole.share(number - 1, n_tasks or n_rows)
    return [whole.result_of(k, ranks, False, job, supervisor.say) for k in places][-1]


def _stored_scan(
    given: Config, scan: Scan, parts: list[Part], follows: list[bool], ranks: World
) -> tuple[list[Part], list[str]]:
    """Return the points, of which any that has begun keeps its folder and start, and warnings."""
    found = ranks.from_root(lambda: scan_points.begun_points(given, scan))
    begun = [scan_points.Begun(*fields) for fields in found]
    placed, warnings = scan_points.in_their_folders(given, scan, parts, begun), []
    starts = {sequences.part_folder(given, point.number): point.start for point in begun}
    if begun and starts.keys().isdisjoint(part.folder for part in placed):
        _require_same_system(given, scan, begun[0], ranks)
    parts = sequences.chained(placed, follows)
    for k, part in enumerate(placed):
        if part.folder in starts:
            start = starts[part.folder]
            parts[k] = part if start is None else part.after(sequences.part_folder(given, start))
            # A point that a new value has put first, or behind an unsafe one, was no less safe.
            if (
                start is not None
                and k
                and not follows[k]
                and start == int(placed[k - 1].folder.name)
            ):
                warnings.append(
                    f"{part.title}: It went on from the point before, so it is no independent "
                    "result. Add --fresh to start it anew, or set scan.warm_start = true if that "
                    "is meant."
                )
    return parts, warnings


def _require_same_system(given: Config, scan: Scan, point: scan_points.Begun, ranks: World) -> None:
    """A scan that shares no value with the stored one must still be that scan."""
    earlier = Scan(
        points=[{key: value for key, value in point.spellings[0].items() if value != {}}]
    )
    (part,) = sequences.parts_of(given.updated(scan=earlier))
    find_origin(part.moved_to(sequences.part_folder(given, point.number)).config, ranks, False)


def _origins(given: Config, parts: list[Part], ranks: World) -> list[Origin | None]:
    """Return the origin of each part that has a checkpoint, if its system is as it was."""
    folder, above = given.folder, parts[0].folder.parent
    if ranks.from_root(lambda: (folder / files.CONFIG).exists() and not above.exists()):
        raise refusal(above.name, "is new", given.output)
    started = ranks.from_root(lambda: [bool(steps_in(p.folder / files.CHECKPOINTS)) for p in parts])
    gone = {p.config.output for p, flag in zip(parts, started, strict=True) if not flag}
    for part, has_started in zip(parts, started, strict=True):
        if has_started and (start := part.config.run.init_from) in gone:
            raise InputError(f"{start} is gone, and later parts start from it. Remove those too.")
    origins: list[Origin | None] = []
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
