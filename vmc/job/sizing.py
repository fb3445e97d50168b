"""What a job should ask of a scheduler, from a plan for its ranks."""

import functools
import math
import tomllib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from vmc.config import paths
from vmc.config.schema import Config
from vmc.config.sequences import given_tables, minutes_of, parts_of
from vmc.io import files
from vmc.io.text import read_text
from vmc.job import entry, sequence
from vmc.job.plan.sharing import counts_for
from vmc.job.plan.summary import summary
from vmc.job.resume.restoring import Restorer
from vmc.parallel import devices
from vmc.parallel.world import world
from vmc.policy.capacity import capacity
from vmc.policy.memory import USABLE_SHARE, needs_on_host

_LEAST_BYTES_OF_A_RANK = 2 * 2**30


class JobSize(NamedTuple):
    """What a job needs."""

    lines: list[str]
    """The job's plan, for the user."""
    settings: Sequence[str] = ()
    """Settings for `--set`, beside the user's own."""
    gib_per_rank: int = 0


def size_job(
    config: str,
    overrides: Sequence[str],
    card: str | None,
    nodes: int,
    ranks_per_node: int,
    as_tasks: bool = False,
) -> JobSize:
    """Check a config for so many ranks, and give a new run enough chains or samples for them.

    Each task of an array has that many, if the job is to run `as_tasks`.
    """
    given, n_ranks = entry.read(config, overrides), nodes * ranks_per_node
    sources = paths.other_runs_and_data(given_tables(given))
    if missing := [path for _, path in sources if not world().from_root(Path(path).exists)]:
        return JobSize([f"{missing[0]} does not exist yet, so this job could not be sized."])

    @functools.cache
    def planned(*settings: str) -> list[Restorer]:
        found = entry.checked_parts(config, [*overrides, *settings], False, n_ranks, as_tasks)
        return [part for _, part in found]

    with world().aborting(), entry.planning_for_card(card) if card else _on_nodes(ranks_per_node):
        parts = planned()
        is_new = not world().from_root(lambda: _has_begun(given))
        settings, lines = list[str](), list[str]()
        is_open = is_new and _may_set(given, "n_samples", "n_chains")
        n_cards = parts[0].plan.context.n_ranks if card else 0
        if n_cards > 1 and is_open and all(_solves_in_blocks(p, given) for p in parts):
            settings, lines = _filled_cards(planned, n_cards)
        if settings := settings or (_enough_chains(parts, given) if is_new else _as_begun(given)):
            parts = planned(*settings)
        largest = max(parts, key=_bytes_on_host)
        shown = [largest] if given.scan else parts
        lines[:0] = [line for part in shown for line in summary(part.plan)]
        gib = math.ceil(_bytes_on_host(largest) / USABLE_SHARE / 2**30)
    return JobSize([*minutes_of(parts_of(given)), *lines], settings, gib)


def _bytes_on_host(part: Restorer) -> float:
    return sum(needs_on_host(part.plan.memory).values())


def count_tasks(given: Config) -> int:
    """Return how many parts of a scan can run side by side."""
    return len(sequence.Sequence.of(given, world(), fresh=False).rows)


def _on_nodes(ranks_per_node: int) -> AbstractContextManager[None]:
    """Prefer a solve that fits on nodes like this host. Refuse none, for they may be larger."""
    entry.start("cpu")
    share = max(devices.planned().memory / ranks_per_node, _LEAST_BYTES_OF_A_RANK)
    return devices.planning_for(devices.Device(memory=share, can_grow=True))


def _has_begun(given: Config) -> bool:
    has_parts = any((given.folder / name).exists() for name in (files.STAGES, files.SCAN))
    return has_parts or files.has_checkpoints(given.folder)


def _may_set(given: Config, *keys: str) -> bool:
    """Return whether the user has left these keys of `[sampler]` open."""
    tables = [given.sampler, *(stage.sampler for stage in given.stages or () if stage.sampler)]
    is_scanned = given.scan is not None and given.scan.sets("sampler")
    return not (is_scanned or any(table.has(key) for table in tables for key in keys))


def _solves_in_blocks(part: Restorer, given: Config) -> bool:
    """Return whether the cost of a part's step would grow no faster than its samples."""
    forms = {given.optimizer.get(key, "auto") for key in ("qgt", "solver")}
    is_whole = forms != {"auto"} or given.optimizer.get("block_size", None) == 0
    return part.plan.has_one_sampled_energy and not is_whole


def _filled_cards(
    planned: Callable[..., list[Restorer]], n_ranks: int
) -> tuple[list[str], list[str]]:
    """Return the settings that give each card a block of samples, and the efficiency of that."""

    def counts(n_cards: int) -> list[str]:
        n_samples = n_cards * capacity().block_samples
        return [f"sampler.n_samples={n_samples}", f"sampler.n_chains={n_samples}"]

    alone, shared = (planned(*counts(n))[-1].plan.sharing for n in (1, n_ranks))
    efficiency = alone.seconds_alone * shared.speed_up / shared.seconds_alone
    return counts(n_ranks), [
        f"Efficiency: each of the {n_ranks:,} cards gets {capacity().block_samples:,} samples, and "
        f"should take a step at {min(efficiency, 1):.0%} of the speed of one alone, by a model."
    ]


def _enough_chains(parts: list[Restorer], given: Config) -> list[str]:
    """No default depends on the rank count, so this is written out, and stored with the run."""
    sampling = (part.plan for part in parts if part.plan.algorithm.moves_its_chains)
    short = [p for p in sampling if p.sharing.n_idle_ranks and p.config.sampler.has("n_chains")]
    if not (short and _may_set(given, "n_chains")):
        return []
    sharing, n_samples = short[0].sharing, short[0].config.sampler.get("n_samples", 0)
    n_chains, n_samples = counts_for(sharing.n_ranks, sharing.n_chains, n_samples)
    return [
        f"sampler.n_chains={n_chains}",
        *([f"sampler.n_samples={n_samples}"] if _may_set(given, "n_samples") else []),
    ]


def _as_begun(given: Config) -> list[str]:
    """A run keeps its counts by itself, but stages and points that are still to come do not."""
    if not (given.stages or given.scan):
        return []
    text = world().from_root(lambda: read_text(given.folder / files.CONFIG))
    stored = tomllib.loads(text).get("sampler", {})
    keys = [key for key in ("n_chains", "n_samples") if not given.sampler.has(key)]
    return [f"sampler.{key}={stored[key]}" for key in keys if key in stored]
