"""Which folder of a scan holds which value, and from which other point it has started.

A folder keeps the value that it began with, wherever that stands in the list later on.
"""

import functools
import itertools
import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from vmc.config import paths
from vmc.config.control_tables import Scan
from vmc.config.schema import Config
from vmc.config.sequences import Part, given_tables, part_folder
from vmc.io import files
from vmc.io.checkpoint import newest_if_any
from vmc.io.text import Json
from vmc.job.resume.origin import refusal


class Begun(NamedTuple):
    """A point that has a checkpoint."""

    number: int
    spellings: list[dict[str, Json]]
    """The point's values: as given, with paths as seen from the scan, and with bare names."""
    start: int | None
    """The number of the point that it has started from."""


def begun_points(given: Config, scan: Scan) -> list[Begun]:
    """Return the points in the scan's folder. Only rank 0 may call it."""
    folder, found = given.folder, []
    if (folder / files.SCAN).exists() and (folder / files.CONFIG).exists():
        stored_scan = tomllib.loads((folder / files.CONFIG).read_text()).get("scan", {})
        earlier = Scan.model_validate(stored_scan).keys if stored_scan else scan.keys
        # A further point may bring keys of its own.
        if not ({*earlier} <= {*scan.keys} if scan.points else {*earlier} == {*scan.keys}):
            key = "scan.key" if scan.has_one_key else "scan.points" if scan.points else "scan.grid"
            now, then = (", ".join(map(repr, keys)) for keys in (scan.keys, sorted(earlier)))
            raise refusal(key, f"is {now}, but was {then}", given.output)
    for point in sorted(folder.glob(f"{files.SCAN}/[0-9][0-9][0-9][0-9]*")):
        if point.name.isdigit() and (stored := newest_if_any(point / files.CHECKPOINTS)):
            tables = tomllib.loads(stored.given)
            start = Path(tables.get("run", {}).get("init_from", ""))
            is_a_point = start.parent == Path(tables["output"]).parent and start.name.isdigit()
            number = int(start.name) if is_a_point else None
            found.append(Begun(int(point.name), _spellings(tables, scan), number))
    return found


def _spellings(tables: dict[str, Json], scan: Scan) -> list[dict[str, Json]]:
    """Files may have moved with the scan, or have given way to their copies."""
    place = Path(tables["output"]).parent

    def spelled(key: str, change: Callable[[str], str]) -> Json:
        value, names = tables, key.split(".")
        for name in names:
            value = value.get(name, {})
        return paths.map_paths(lambda _, path: change(path), value, *names)

    changes = str, functools.partial(os.path.relpath, start=place), os.path.basename
    return [{key: spelled(key, change) for key in scan.keys} for change in changes]


def in_their_folders(
    given: Config, scan: Scan, parts: list[Part], begun: list[Begun]
) -> list[Part]:
    """Return the points, each in the folder of its value, or else in a new one."""
    wanted = [_spellings(given_tables(part.config), scan) for part in parts]
    numbers: dict[int, int] = {}
    unclaimed = list(begun)
    for way, (k, spellings) in itertools.product(range(3), enumerate(wanted)):
        match = next((each for each in unclaimed if each.spellings[way] == spellings[way]), None)
        if match is not None and k not in numbers:
            numbers[k] = match.number
            unclaimed.remove(match)
    taken = {point.number for point in begun}
    unused = (number for number in itertools.count(1) if number not in taken)
    return [
        part.moved_to(part_folder(given, numbers.get(k) or next(unused)))
        for k, part in enumerate(parts)
    ]
