"""What a stored config must be told, so that its run stays what it was under a later release."""

import dataclasses
import sys
import tomllib

import tomli_w

from vmc.config import formats
from vmc.config.schema import Config
from vmc.config.sequences import given_tables
from vmc.errors import InputError
from vmc.io import files
from vmc.io.checkpoint import Found, newest_if_any
from vmc.io.text import Json
from vmc.kinds.systems.building import build_system, read_inputs
from vmc.parallel.world import World


def migrated(source: Found) -> Found:
    """Return a checkpoint whose config spells out what its release took for granted."""
    stored = tomllib.loads(source.checkpoint.config)
    if "system" not in stored or stored.get("format") == formats.FORMAT:
        return source
    text = tomli_w.dumps({"format": formats.FORMAT} | _spelled_out(stored, str(source.path)))
    source = dataclasses.replace(
        source, checkpoint=dataclasses.replace(source.checkpoint, config=text)
    )
    if formats.with_plain_coefficients(stored) == stored:
        return source
    remark = (
        f'Warning: {source.path} has a coefficient such as "J" or "1 2", which its release read as '
        "1j or 12. The run keeps that Hamiltonian, which may differ from the one that was meant."
    )
    return dataclasses.replace(source, remarks=(remark,))


def _spelled_out(stored: dict[str, Json], name: str) -> dict[str, Json]:
    """Return the tables of a resolved config in today's format."""
    tables = formats.upgraded(formats.UNNAMED | stored, name)
    if "format" in stored:
        return tables
    system = tables["system"]
    if "factory" in system:
        # 0.1 derived nothing from an operator, so its parameters hold no sign rule.
        system.setdefault("as_terms", False)
    if system["kind"] == "couplings" and "n_systems" in tables["sampler"]:
        # It trained a family on all its systems.
        tables["optimizer"].setdefault("held_out_share", 0.0)
    if tables["optimizer"].get("kind") in ("sr", "march"):
        # Without this key, it solved for all its samples at once.
        tables["optimizer"].setdefault("block_size", 0)
    model = tables["model"].get("kind")
    if model in ("cnn", "resnet", "vit"):
        # Its parameters go with the plain sign rule, seam and all.
        tables["model"].setdefault("spiral", False)
    if model == "pair_product" and tables["sampler"].get("kind") == "metropolis":
        # Its moves followed all images.
        tables["sampler"].setdefault("image_sweeps", 0)
    return tables


def as_it_began(given: Config, ranks: World) -> Config:
    """Return a scan or stages whose further parts read the system as the stored ones did."""

    def stored_system() -> dict[str, Json]:
        above = given.folder / (files.STAGES if given.stages else files.SCAN)
        parts = sorted(above.glob(f"*/{files.CHECKPOINTS}"))
        first = next(filter(None, map(newest_if_any, parts)), None)
        return _spelled_out(tomllib.loads(first.config), str(above))["system"] if first else {}

    stored, system = ranks.from_root(stored_system), given.system
    if stored.get("as_terms") is False and getattr(system, "as_terms", False) is None:
        system = system.updated(as_terms=False)
    asked = given_tables(given)["system"]
    kept = _kept_keys(stored, asked)
    began = _with_lattice(given.updated(system=system), kept)
    for line in differences(began, asked, ranks):
        if ranks.is_root:
            print(line, file=sys.stderr)
    return began


def differences(config: Config, asked: dict[str, Json], ranks: World) -> list[str]:
    """Return a warning if a new run of the `[system]` that was `asked` for would solve another.

    All ranks must call it.
    """
    if not (kept := _kept_keys(config.system.model_dump(exclude_none=True), asked)):
        return []
    closed = config.updated(system=config.system.updated(dissipation=None))
    then, now = closed, _with_lattice(closed, dict.fromkeys(kept))
    try:
        a, b = (build_system(each, read_inputs(each, ranks)).hamiltonian for each in (then, now))
        if not (a - b).strings:
            return []
        today = "keeps each edge in the order that the file has"
    except InputError as error:
        today = f"is refused: {str(error).rstrip('.')}"
    keys = ", ".join(f"system.lattice.{key} = {str(value).lower()}" for key, value in kept.items())
    return [
        f"Warning: this run keeps the Hamiltonian that it began with, which is that of {keys}. It "
        f"differs from a new run of its config, which {today}."
    ]


def _kept_keys(stored: dict[str, Json], asked: dict[str, Json]) -> dict[str, Json]:
    """Return the keys of a stored system's lattice that a migration has set, and no user."""
    lattice, own = stored.get("lattice", {}), asked.get("lattice", {})
    usual = formats.LATTICES_OF_FORMAT_1.get(own.get("kind"), {})
    return {k: value for k, value in usual.items() if lattice.get(k) == value and k not in own}


def _with_lattice(config: Config, keys: dict[str, Json]) -> Config:
    if not keys:
        return config
    lattice = config.system.lattice.updated(**keys)  # type: ignore[attr-defined]
    return config.updated(system=config.system.updated(lattice=lattice))
