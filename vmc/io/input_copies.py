"""input_copies/: the files that a run's config names, as the run read them.

With them, a run's folder is whole in itself. `index.json` maps each path to its newest copy.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from vmc.io import files

_INDEX = "index.json"


def keep(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Add the contents of these paths. No copy is ever replaced."""
    home, index = folder / files.INPUT_COPIES, _index(folder)
    for path, data in contents.items():
        index[path] = f"{hashlib.sha256(data).hexdigest()[:12]}/{Path(path).name}"
        if not (copy := home / index[path]).exists():
            with files.writing(copy):
                copy.parent.mkdir(parents=True, exist_ok=True)
            files.write_atomically(copy, data)
    if index != _index(folder):
        files.write_atomically(home / _INDEX, json.dumps(index, indent=2))


def located(path: str, folder: Path, earlier_folder: str, is_fixed: bool) -> str:
    """Return where the file is now that a run in `earlier_folder` knew under this path.

    That is the path itself, or the same place as seen from the folder, or else the copy. If the
    file `is_fixed`, as those that define the system are, an edited one gives way to the copy too.
    """
    moved = os.path.normpath(folder.absolute() / os.path.relpath(path, earlier_folder))
    places = [Path(each) for each in (path, moved) if os.path.exists(each)]
    if (copy := _copy_of(path, folder)) is not None:
        places = [p for p in places if not is_fixed or _are_equal(p, copy)] + [copy.absolute()]
    return str(places[0]) if places else path


def _copy_of(path: str, folder: Path) -> Path | None:
    # Stages and points share the copies of the folder above theirs.
    for owner in (folder, folder / ".." / ".."):
        name = _index(owner).get(path)
        if name and (copy := owner.resolve() / files.INPUT_COPIES / name).is_file():
            return copy
    return None


def _are_equal(path: Path, copy: Path) -> bool:
    return os.access(path, os.R_OK) and path.is_file() and path.read_bytes() == copy.read_bytes()


def _index(folder: Path) -> dict[str, str]:
    with suppress(OSError, ValueError):
        return json.loads((folder / files.INPUT_COPIES / _INDEX).read_bytes())
    return {}
