"""The folder of a run, and safe writes into it."""

import itertools
import os
from pathlib import Path

from vmc.errors import InputError

RESULT, CONFIG, METRICS, LOG = "result.json", "config.toml", "metrics.h5", "run.log"
OUTPUTS = (RESULT, CONFIG, METRICS, LOG)


def write_atomically(path: Path, text: str) -> None:
    """Replace a file so that a reader, or a crash, sees the old text or the new."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def check_output(folder: Path, fresh: bool) -> None:
    """Refuse a folder that cannot be written, or where something would be overwritten."""
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise InputError(f"output: {existing} is not a folder that can be written. Choose another.")
    taken = [name for name in OUTPUTS if (folder / name).exists()]
    if taken and not (folder / LOG).exists():
        raise InputError(
            f"output: {folder} holds a {taken[0]} that is not from a run. Choose another folder."
        )
    if taken and not fresh:
        raise InputError(
            f"output: {folder} holds an earlier run. Choose another folder, or add --fresh to "
            "move that run aside."
        )


def create_output(folder: Path) -> Path | None:
    """Make the folder. Return where the files of an earlier run in it were moved, if any."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        earlier = [folder / name for name in OUTPUTS if (folder / name).exists()]
        if not earlier:
            return None
        # Only the run's own files move: the folder may hold a user's too.
        names = (folder.with_name(f"{folder.name}.old-{n}") for n in itertools.count(1))
        aside = next(name for name in names if not os.path.lexists(name))
        aside.mkdir()
        for path in earlier:
            path.rename(aside / path.name)
    except OSError as error:
        raise InputError(f"output: cannot write {error.filename}: {error.strerror}.") from None
    return aside
