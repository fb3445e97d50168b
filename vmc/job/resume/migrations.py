"""What a stored config must be told, so that its run stays what it was under later defaults."""

import dataclasses
import tomllib

import tomli_w

from vmc.config.schema import Config
from vmc.io import files
from vmc.io.checkpoint import Found, newest_if_any
from vmc.parallel.world import World


def migrated(source: Found) -> Found:
    """Return a checkpoint whose config spells out what its release took for granted."""
    stored, before = (tomllib.loads(source.checkpoint.config) for _ in range(2))
    system = stored.get("system", {})
    if "factory" in system:
        # 0.1.0 derived nothing from an operator, so its parameters hold no sign rule.
        system.setdefault("as_terms", False)
    if system.get("kind") == "couplings" and "n_systems" in stored.get("sampler", {}):
        # It trained a family on all its systems.
        stored["optimizer"].setdefault("held_out_share", 0.0)
    if stored.get("optimizer", {}).get("kind") in ("sr", "march"):
        # Without this key, it solved for all its samples at once.
        stored["optimizer"].setdefault("block_size", 0)
    if stored == before:
        return source
    checkpoint = dataclasses.replace(source.checkpoint, config=tomli_w.dumps(stored))
    return dataclasses.replace(source, checkpoint=checkpoint)


def as_it_began(given: Config, ranks: World) -> Config:
    """Return a scan whose further points treat an operator as its stored ones did."""
    if given.scan is None or getattr(given.system, "as_terms", False) is not None:
        return given

    def is_from_the_first_release() -> bool:
        points = sorted(given.folder.glob(f"{files.SCAN}/*/{files.CHECKPOINTS}"))
        stored = next(filter(None, map(newest_if_any, points)), None)
        return stored is not None and not tomllib.loads(stored.config)["system"].get("as_terms")

    if ranks.from_root(is_from_the_first_release):
        return given.updated(system=given.system.updated(as_terms=False))
    return given
