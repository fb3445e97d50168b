"""Where a run starts: anew, from its own checkpoint, or from another run's."""

import os
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path

from vmc.config import kinds, paths
from vmc.config.reading import from_toml, to_toml, validated
from vmc.config.schema import Config
from vmc.errors import InputError
from vmc.io import files
from vmc.io.checkpoint import Found, read_newest, steps_in
from vmc.io.mpack import read_mpack
from vmc.io.parameters import read_parameters
from vmc.io.text import Json
from vmc.job.plan.follow_ups import follow_ups_of
from vmc.job.resume.migrations import migrated
from vmc.parallel.world import World

Settings = dict[str, Json]
"""Values by dotted key, such as "run.steps". A schedule is one value."""

_FIXED = ("seed", "system.", "model.", "run.init_from")
# A run's files may move. What they hold is checked by its effect, once the run is built.
_PLACES = ("output", ".file", ".factory", ".group", ".data", ".start.run")
# Leaving out one of these is a change too.
_NOT_KEPT = ("system.", "evolve.system.", "stop.", "run.callbacks", *kinds.FOLLOW_UPS.names)
_READERS = {".mpack": read_mpack, ".npz": read_parameters}
_SEARCHED_CHARGES = ("system.total_sz", "system.n_particles")
_LABELS = ("model.momentum", "model.irrep", "model.spin_flip")
_CHOSEN_FOR_A_SECTOR = (
    *_LABELS,
    *(f"model.{key}" for key in ("alpha", "bias", "dtype", "init_scale", "start")),
)
# The second contains the first, so it keeps all the keys of that one.
_GROWN_MODEL = ("pair_product", "pair_backflow")
_DEPENDANTS = {
    "model.kind": ("model.",),
    "model.factory": ("model.",),
    "model.symmetry": (*_LABELS, "model.group"),
    "model.momentum": ("model.irrep",),
    "sampler.kind": ("sampler.",),
    "optimizer.kind": ("optimizer.",),
    "optimizer.qgt": ("optimizer.solver", "optimizer.block_size"),
    "optimizer.solver": ("optimizer.block_size",),
    "optimizer.block_size": ("optimizer.qgt", "optimizer.solver"),
    "stop.rule": ("stop.",),
    "run.steps": ("stop.",),
    "run.max_minutes": ("stop.",),
    "sampler.reuse_ess": ("optimizer.step_ess",),
    "measure.observables": ("measure.region", "measure.fidelity_with"),
    "measure.target_error": ("measure.n_samples",),
    "measure.n_samples": ("measure.lanczos_samples",),
}
"""A stored value is void once the key that it was chosen for changes."""


@dataclass(frozen=True)
class Origin:
    """A config that is completed from the stored one, with the checkpoint to start from."""

    config: Config
    given: Config
    source: Found | None = None
    resumes: bool = False
    changes: Settings = field(default_factory=dict)
    """What differs from the source's config."""
    with_open_sector: Config | None = None
    """If `config` inherits labels that no user set: the config of a new start, without those."""
    has_same_system_table: bool = True
    is_only_measured: bool = False
    """Whether the source's state is asked for, whichever sector holds the ground state."""
    follows: bool = False
    """Whether the source is the part before, in a scan that is meant to go on from it."""
    is_challenged: bool = False
    """Whether the source's parameters are those of another system, and must beat new ones."""

    def on_device(self, name: str) -> "Origin":
        """Forget a stored chunk size that suited another device. No result depends on it."""
        if not (self.resumes and self.source) or self.source.checkpoint.device == name:
            return self
        run = self.config.run.updated(chunk_size=self.given.run.chunk_size)
        return replace(self, config=self.config.updated(run=run))


def find_origin(given: Config, ranks: World, fresh: bool) -> Origin:
    """Return the same origin on every rank, or raise the same error."""
    folder = given.folder
    if not fresh and ranks.from_root(lambda: can_resume(folder)):
        return _resumed(given, migrated(read_newest(folder, ranks)), ranks)
    if given.run.init_from is None:
        return Origin(given, given)
    try:
        path = Path(given.run.init_from)
        source = migrated(_READERS.get(path.suffix.lower(), read_newest)(path, ranks))
    except InputError as error:
        raise InputError(f"run.init_from: {error}") from None
    wanted = _settings(to_toml(given, given_only=True))
    stored, asked = _settings(source.checkpoint.config), _settings(source.checkpoint.given)
    inherited = _within(stored, "model.")
    changes = _changes(_within(wanted, "model."), source)
    is_same_table = _within(asked, "system.") == _within(wanted, "system.")
    if not is_same_table:
        inherited.pop("model.start", None)  # Another system has other starts.
    if (inherited.get("model.kind"), changes.get("model.kind")) == _GROWN_MODEL:
        inherited["model.kind"] = changes.pop("model.kind")
    own = {key: value for key, value in wanted.items() if key not in inherited}
    merged = _merged(inherited, changes, wanted) | own
    opened = _with_open_sector(merged, asked | wanted)
    # The parameters were trained only in the charge that a search found for this system.
    merged |= {key: stored[key] for key in _SEARCHED_CHARGES if is_same_table and key in stored}
    if "system.factory" in wanted and source.checkpoint.is_from_a_script:
        # A script's model has seen the values of the sites as they are.
        merged.setdefault("system.as_terms", False)
    elif "system.factory" in wanted and "system.as_terms" in stored:
        merged.setdefault("system.as_terms", stored["system.as_terms"])
    return Origin(
        _config(merged, source),
        given,
        source,
        changes=changes,
        with_open_sector=None if opened is None else _config(opened, source),
        has_same_system_table=is_same_table,
    )


def _with_open_sector(merged: Settings, set_by_users: Settings) -> Settings | None:
    """Return the settings without the sector that a run found, and what it chose for that."""
    found = {key for key in _CHOSEN_FOR_A_SECTOR if key in merged and key not in set_by_users}
    if merged.get("model.spin_flip") == 0:
        found.discard("model.spin_flip")  # That fixes no sector.
    if found.isdisjoint(_LABELS):
        return None
    return {key: value for key, value in merged.items() if key not in (*found, "run.init_from")}


def stored_origin(path: Path, ranks: World) -> Origin:
    """Return the origin that goes on from a run or a checkpoint, just as it is stored."""
    source = migrated(read_newest(path, ranks))
    if source.checkpoint.is_from_a_script:
        raise InputError(f"{source.path} is from a script, so it holds no model to load.")
    stored, folder = tomllib.loads(source.checkpoint.config), source.path.resolve().parent
    folder = folder.parent if folder.name == files.CHECKPOINTS else folder
    config = validated(ranks.from_root(lambda: paths.in_folder(stored, folder)), str(source.path))
    # What the run asked of its machine need not hold for the one that loads it.
    kernels = config.run.kernels if config.run.kernels in ("jax", "general") else "auto"
    run = config.run.updated(device="auto", kernels=kernels)
    config = config.updated(run=run)
    given = config.updated(run=run.updated(chunk_size=None))
    return Origin(config, given, source, resumes=True)


def placeless(config: Config) -> Settings:
    """Return the settings that stay the same when a run and its files move."""
    settings = _settings(to_toml(config))
    places = (*_PLACES, "init_from", "fidelity_with", "callbacks", "operators")
    return {key: value for key, value in settings.items() if not key.endswith(places)}


def refusal(key: str, difference: str, folder: str | None) -> InputError:
    """Return the error for a change that would make the stored run another run."""
    return InputError(
        f"{key} {difference}, so the run in {folder} cannot go on. Undo the change, choose another "
        "output (run.init_from can start it from this run), or add --fresh to move this run aside."
    )


def require_no_new_keys(origin: Origin, resolved: Config) -> None:
    """Refuse a key of the model that the stored run lacked, unless it turned out to be idle."""
    used = _settings(to_toml(resolved))
    for key, value in _within(origin.changes, "model.").items():
        if origin.resumes and key in used and not key.endswith(_PLACES):
            raise refusal(key, f"is {value!r}, but was not set", resolved.output)


def can_resume(folder: Path) -> bool:
    """Return whether a folder has checkpoints. Refuse one that holds another kind of run."""
    if parts := [name for name in (files.STAGES, files.SCAN) if (folder / name).exists()]:
        raise refusal(parts[0], "is gone from the config", str(folder))
    if steps_in(folder / files.CHECKPOINTS):
        return True
    if (folder / files.RESULT).exists() or (folder / files.METRICS).exists():
        raise InputError(
            f"output: {folder} holds an earlier run, but no checkpoint to go on from. Choose "
            "another folder, or add --fresh to move that run aside."
        )
    return False


def _resumed(given: Config, source: Found, ranks: World) -> Origin:
    if source.checkpoint.is_from_a_script:
        raise InputError(f"output: {given.output} belongs to a script. Choose another.")
    stored = _settings(to_toml(earlier := from_toml(source.checkpoint.config, str(source.path))))
    wanted = _settings(to_toml(given, given_only=True))
    wanted |= _within(_settings(to_toml(given)), "system.")
    changes = _changes(wanted, source)
    asked = _settings(source.checkpoint.given)
    changes |= {key: None for key in asked if key.startswith(_NOT_KEPT) and key not in wanted}
    if tables := earlier.algorithms.keys() ^ given.algorithms.keys():
        raise refusal(min(tables), "has been added or removed", given.output)
    fixed = _FIXED + given.keys_of_the_algorithm("fixed_keys")
    if not changes.keys().isdisjoint(given.keys_of_the_algorithm("budget_keys")):
        stored["run.steps"] = given.run.steps
    reached = float(source.checkpoint.arrays.get("clock/time", 0.0))
    if (end := changes.get("evolve.time", reached)) < reached:
        raise InputError(
            f"evolve.time is {end:g}, but the run in {given.output} has reached t = {reached:g}. "
            f"Its {files.RESULT} has the earlier times, under `evolution`. To end sooner, choose "
            "another output, or add --fresh to move this run aside."
        )
    earlier_start = stored.get("run.init_from") or asked.get("run.init_from")
    if earlier_start and (
        _is_in_the_same_place(given, earlier_start, stored["output"])
        or not ranks.from_root(Path(earlier_start).exists)
    ):
        changes.pop("run.init_from", None)  # It has been moved or copied, with this run.
    for key, value in changes.items():
        may_be_idle = key.startswith("model.") and key not in stored
        has_moved = key.endswith(_PLACES) and (key in stored or key.startswith(_FIXED))
        if key.startswith(fixed) and not (has_moved or may_be_idle or key.endswith(".laplacian")):
            now, then = ("not set" if v is None else repr(v) for v in (value, stored.get(key)))
            raise refusal(key, f"is {now}, but was {then}", given.output)
    places = {key: value for key, value in wanted.items() if key.endswith(_PLACES)}
    changes = {key: value for key, value in changes.items() if key not in places}
    kept = {k: v for k, v in (_merged(stored, changes, wanted) | places).items() if v is not None}
    # A table without keys has no settings, and still asks for its phase.
    added = follow_ups_of(given).keys() - follow_ups_of(earlier).keys()
    config = _config(kept, source).updated(
        **dict.fromkeys(follow_ups_of(earlier)) | follow_ups_of(given)
    )
    return Origin(config, given, source, resumes=True, changes=changes | dict.fromkeys(added, True))


def _is_in_the_same_place(given: Config, earlier_start: str, earlier_output: str) -> bool:
    """Return whether `run.init_from` lies where it did, as seen from the run's own folder."""
    start = given.run.init_from or earlier_start
    return os.path.relpath(start, given.output) == os.path.relpath(earlier_start, earlier_output)


def _changes(wanted: Settings, source: Found) -> Settings:
    """Return the settings that are new. Asking again for "auto", say, is no change."""
    resolved, asked = _settings(source.checkpoint.config), _settings(source.checkpoint.given)
    return {k: value for k, value in wanted.items() if value not in (resolved.get(k), asked.get(k))}


def _merged(stored: Settings, changes: Settings, wanted: Settings) -> Settings:
    void = tuple(prefix for key in changes for prefix in _DEPENDANTS.get(key, ()))
    kept = {key: value for key, value in stored.items() if not key.startswith(void)}
    return kept | {key: value for key, value in wanted.items() if key.startswith(void)} | changes


def _within(settings: Settings, prefix: str) -> Settings:
    return {key: value for key, value in settings.items() if key.startswith(prefix)}


def _settings(text: str) -> Settings:
    def flat(table: dict[str, Json], prefix: str) -> Settings:
        settings: Settings = {}
        for key, value in table.items():
            opens = (
                isinstance(value, dict) and prefix in ("", "system.", "evolve.") and key != "args"
            )
            settings |= flat(value, f"{prefix}{key}.") if opens else {prefix + key: value}
        return settings

    return flat(tomllib.loads(text), "")


def _config(settings: Settings, source: Found) -> Config:
    data: dict[str, Json] = {}
    for dotted, value in settings.items():
        *names, key = dotted.split(".")
        table = data
        for name in names:
            table = table.setdefault(name, {})
        table[key] = value
    return validated(data, f"with the settings stored in {source.path}")
