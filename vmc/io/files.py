"""The folder of a run, and safe writes into it."""

import itertools
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vmc.errors import InputError, OutputError

RESULT, CONFIG, METRICS, LOG = "result.json", "config.toml", "metrics.h5", "run.log"
CHECKPOINTS, TENSORBOARD, DUMP = "checkpoints", "tensorboard", "diverged.h5"
REPORT, PARAMETERS, STAGES, SCAN = "report.html", "parameters.npz", "stages", "scan"
SOURCE, INPUT_COPIES, GROUND = ".config-path", "input_copies", "ground"
POINTS = f"{SCAN}/points.json"
_LOGGED_TIME = re.compile(rb"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d  ")
_SET_ASIDE = (f"{RESULT}.old-*", f"{METRICS}.damaged-*", f"{CONFIG}.old-*", f"{CONFIG}.until-*")
# The log comes last, because it marks a folder as a run's.
_OUTPUTS = (
    CHECKPOINTS,
    RESULT,
    METRICS,
    TENSORBOARD,
    DUMP,
    REPORT,
    PARAMETERS,
    STAGES,
    SCAN,
    GROUND,
    CONFIG,
    SOURCE,
    INPUT_COPIES,
    *_SET_ASIDE,
    LOG,
)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the block's failure to write into an error for users."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise OutputError(
            f"Cannot write {path}: {reason}. The checkpoints written so far are whole. Free some "
            "space or mend the folder, then run again to go on."
        ) from None


def partial_path(path: Path) -> Path:
    """Return where a file is built before it gets its name."""
    return path.with_name(f".{path.name}.partial")


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(path: Path) -> None:
    """Give a finished file its name, so that even a power cut leaves the old file or the new."""
    sync(partial_path(path))
    partial_path(path).replace(path)
    with suppress(OSError):  # Some file systems cannot sync a folder.
        sync(path.parent)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace a file so that a reader, or a crash, sees the old content or the new."""
    data = content.encode() if isinstance(content, str) else content
    with writing(path):
        try:
            partial_path(path).write_bytes(data)
            publish(path)
        finally:
            partial_path(path).unlink(missing_ok=True)


def free_name(path: Path, suffix: str) -> Path:
    """Return the first of `path`.`suffix`-1, -2 and so on that is not taken."""
    names = (path.with_name(f"{path.name}.{suffix}-{n}") for n in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def set_aside(path: Path, suffix: str = "old") -> None:
    """Give a file, if it exists, a name of `free_name`."""
    with writing(path):
        if path.exists():
            path.rename(free_name(path, suffix))


def holds(path: Path, text: str) -> bool:
    """Return whether a file exists with just this text."""
    return path.is_file() and path.read_bytes() == text.encode()


def has_checkpoints(folder: Path) -> bool:
    """Return whether the folder holds a run that has stored a state."""
    return any((folder / CHECKPOINTS).glob("step-*.h5"))


def checkpoints_of(run: Path) -> Path:
    """Return where a run keeps its checkpoints, or the path itself if it is no run's folder."""
    # Above stages or a scan, that name is a link. A copy may have made a stale folder of it.
    parts = sorted(path for name in (STAGES, SCAN) for path in run.glob(f"{name}/*/{CHECKPOINTS}"))
    if parts and not (run / CHECKPOINTS).is_symlink():
        with suppress(OSError, ValueError, KeyError):
            return run / json.loads((run / RESULT).read_bytes())[SCAN][-1]["folder"] / CHECKPOINTS
        return parts[-1]
    return run / CHECKPOINTS if (run / CHECKPOINTS).is_dir() else run


def folder_of_a_call(folder: Path, first_step: int) -> Path:
    """Return where a script's driver writes from this step on: each call resumes by itself."""
    return folder / f"from-step-{first_step}" if first_step else folder


def holds_a_run(folder: Path) -> bool:
    """Return whether a run has started in the folder. A shell's `> run.log` is no sign of that."""
    with suppress(OSError), (folder / LOG).open("rb") as log:
        if _LOGGED_TIME.match(log.read(32)):
            return True
    return has_checkpoints(folder)


def note_config(folder: Path, config: Path) -> None:
    """Record which file the run came from, by a path that holds when both move together."""
    relative = os.path.relpath(config.resolve(), folder.resolve())
    write_atomically(folder / SOURCE, os.fsencode(relative))


def other_config(folder: Path, config: Path) -> Path | None:
    """Return the config that the run came from, if it is still there and is not this one."""
    if not (folder / SOURCE).exists() or config.resolve() == (folder / CONFIG).resolve():
        return None
    earlier = (folder.resolve() / os.fsdecode((folder / SOURCE).read_bytes())).resolve()
    return earlier if earlier.exists() and not earlier.samefile(config) else None


def is_moved_aside(path: Path, folder: Path) -> bool:
    """Return whether `move_aside` would take a file or a run away from this path."""
    outputs = [each.resolve() for each in _outputs_in(folder)]
    is_within = any(map(path.resolve().is_relative_to, outputs))
    return is_within or (bool(outputs) and path.resolve() == folder.resolve())


def check_output(folder: Path) -> None:
    """Refuse a folder that cannot be written, or where a user's file would be overwritten."""
    # Above stages or a scan, `checkpoints` is only a link.
    has_parts = (folder / STAGES).exists() or (folder / SCAN).exists()
    for wanted in (folder,) if has_parts else (folder, folder / CHECKPOINTS):
        existing = next(path for path in (wanted, *wanted.parents) if os.path.lexists(path))
        if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
            raise InputError(
                f"output: {existing} is not a folder that can be written. Mend its permissions, "
                "or choose another."
            )
    # An empty log holds nothing to lose.
    taken = [path for path in _outputs_in(folder) if path.name != LOG or path.stat().st_size]
    if taken and not holds_a_run(folder):
        raise InputError(
            f"output: {folder} holds a {taken[0].name} that is not from a run. Choose another "
            "folder."
        )


def move_aside(folder: Path) -> Path | None:
    """Return where the files of an earlier run in the folder were moved, if there was one."""
    # Only the run's own files move: the folder may hold a user's too.
    if not (earlier := _outputs_in(folder)):
        return None
    aside = free_name(folder.resolve(), "old")
    with writing(aside):
        aside.mkdir()
        for path in earlier:
            path.rename(aside / path.name)
    return aside


def _outputs_in(folder: Path) -> list[Path]:
    return [path for pattern in _OUTPUTS for path in folder.glob(pattern)]
