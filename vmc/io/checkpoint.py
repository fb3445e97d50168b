"""The checkpoint format: HDF5, behind a header with the format and a checksum of all the rest.

The header lies in HDF5's user block, so any HDF5 tool reads the file. It lets damage be found
before the HDF5 library, which can crash on it, sees a byte.
"""

import dataclasses
import hashlib
import io
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np

from vmc import __version__
from vmc.errors import InputError
from vmc.io import files
from vmc.io.text import Json
from vmc.parallel.world import World

FORMAT = 1
BEST = "best.h5"
_HEADER_BYTES = 512
_CHAINS = re.compile(r"(\d+/)*(state/|series/)?chains/")
"""The arrays with a row for each chain, in a checkpoint or in a page of a journal."""


@dataclass(frozen=True)
class Checkpoint:
    """The contents of one file."""

    arrays: dict[str, np.ndarray]
    """The leaves of the train state by path, with the chains of all ranks."""
    config: str
    """The resolved config, as TOML."""
    given: str
    """The keys that the user set, as TOML."""
    callbacks: dict[str, Json] = field(default_factory=dict)
    """What each callback saved, by name."""
    device: str = "cpu"
    """The name of the device for which the chunks were sized."""

    @property
    def step(self) -> int:
        """Steps finished."""
        return int(self.arrays["step"])

    @property
    def is_from_a_script(self) -> bool:
        """Whether the file has parameters, but neither a system nor the engine's other state."""
        return not self.given


def encode(checkpoint: Checkpoint) -> bytes:
    """Return the bytes of the file."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", userblock_size=_HEADER_BYTES) as file:
        file.attrs.update(format=FORMAT, vmc_version=__version__, step=checkpoint.step)
        file.attrs.update(config=checkpoint.config, given=checkpoint.given)
        file.attrs["device"] = checkpoint.device
        file.attrs["callbacks"] = json.dumps(checkpoint.callbacks)
        for name, values in checkpoint.arrays.items():
            file[name] = values
    body = buffer.getvalue()[_HEADER_BYTES:]
    return _header(FORMAT, body) + body


def decode(data: bytes) -> Checkpoint:
    """Invert `encode`, for bytes that are whole."""
    arrays = {}

    def read(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset):
            arrays[name] = item[...]

    with h5py.File(io.BytesIO(data)) as file:
        file.visititems(read)
        attrs = file.attrs
        callbacks, device = json.loads(attrs["callbacks"]), attrs.get("device", Checkpoint.device)
        return Checkpoint(arrays, attrs["config"], attrs["given"], callbacks, device)


def _header(version: int, body: bytes) -> bytes:
    digest = hashlib.sha256(b"%d" % version + body).hexdigest()
    line = f"vmc checkpoint, format {version}, sha256 {digest}\n"
    return line.encode().ljust(_HEADER_BYTES, b"\0")


def _read_if_whole(path: Path) -> bytes:
    """Return the bytes of a file on this rank alone, or no bytes if it is damaged."""
    data = read_bytes(path, World())
    match = re.match(rb"vmc checkpoint, format (\d{1,9}),", data)
    if not match or data[:_HEADER_BYTES] != _header(int(match[1]), data[_HEADER_BYTES:]):
        return b""
    if int(match[1]) > FORMAT:
        raise InputError(
            f"{path} has format {int(match[1])}, and this vmc reads up to {FORMAT}. Upgrade vmc."
        )
    return data


def read_if_whole(path: Path, ranks: World) -> Checkpoint | None:
    """Read a file on rank 0, for all ranks. Return None if it is damaged."""
    data = b""

    def read() -> bool:
        nonlocal data
        data = _read_if_whole(path)
        return bool(data)

    return _shared(data, ranks) if ranks.from_root(read) else None


def _shared(data: bytes, ranks: World) -> Checkpoint:
    """Decode rank 0's bytes. Elsewhere the chains have no rows, until they are dealt out."""
    if not ranks.is_root:
        return decode(ranks.broadcast(b""))
    whole = decode(data)
    if ranks.size > 1:
        light = {k: a[:0] if _CHAINS.match(k) else a for k, a in whole.arrays.items()}
        ranks.broadcast(encode(dataclasses.replace(whole, arrays=light)))
    return whole


def _step_of(data: bytes) -> int:
    with h5py.File(io.BytesIO(data)) as file:
        return int(file.attrs["step"])


def read_bytes(path: Path, ranks: World) -> bytes:
    """Read a file on rank 0, for all ranks."""
    data = b""

    def read() -> None:
        nonlocal data
        try:
            data = path.read_bytes()
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}.") from None

    ranks.from_root(read)
    return ranks.broadcast(data)


def step_path(folder: Path, step: int) -> Path:
    """Return the name of a step's checkpoint in a folder of checkpoints."""
    return folder / f"step-{step:08d}.h5"


def steps_in(folder: Path) -> list[int]:
    """Return the steps that a folder of checkpoints holds, oldest first."""
    matches = (re.fullmatch(r"step-(\d{8,})\.h5", path.name) for path in folder.glob("step-*.h5"))
    return sorted(int(match[1]) for match in matches if match)


def store(data: bytes, folder: Path, step: int, keep: int) -> None:
    """Add a step's checkpoint to a folder, which keeps that of step 0 and the newest few."""
    with files.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        files.write_atomically(step_path(folder, step), data)
        for old in filter(None, steps_in(folder)[:-keep]):
            step_path(folder, old).unlink()
        for left_by_a_kill in folder.glob(files.partial_path(Path("*")).name):
            left_by_a_kill.unlink()


def newest_if_any(folder: Path) -> Checkpoint | None:
    """Return the newest whole checkpoint in a folder of checkpoints, on this rank alone."""
    for step in reversed(steps_in(folder)):
        if data := _read_if_whole(step_path(folder, step)):
            return decode(data)
    return None


@dataclass(frozen=True)
class Found:
    """The newest checkpoint that is whole."""

    checkpoint: Checkpoint
    path: Path
    damaged: list[Path]
    """The newer files, which are not whole."""
    remarks: tuple[str, ...] = ()
    """Notes on how an earlier release's config is read."""

    @property
    def notes(self) -> list[str]:
        """What a user must be told."""
        fallback = f"is damaged; falling back to {self.path.name}."
        return [*(f"Warning: {path} {fallback}" for path in self.damaged), *self.remarks]

    def set_damaged_aside(self) -> None:
        """Rename the damaged files, before a run that goes on writes their steps again."""
        for path in self.damaged:
            files.set_aside(path, "damaged")


def read_newest(source: Path, ranks: World) -> Found:
    """Read a checkpoint file, or the newest whole one of a run, on rank 0 for all ranks."""
    data = b""

    def search() -> list[str]:
        nonlocal data
        folder = files.checkpoints_of(source)
        steps = reversed(steps_in(folder))
        paths = [source] if source.is_file() else [step_path(folder, step) for step in steps]
        if not paths:
            raise InputError(f"{source} holds no checkpoint. Name a run's folder, or a checkpoint.")
        best = folder / BEST
        for count, path in enumerate(paths, 1):
            if data := _read_if_whole(path):
                # A copy that was cut short may have kept the best checkpoint and an older one.
                rival = _read_if_whole(best) if best.is_file() else None
                if rival and _step_of(rival) > _step_of(data):
                    data, path = rival, best
                return [str(tried) for tried in (*paths[: count - 1], path)]
        raise InputError(
            f"{paths[0]} is damaged, or is not a checkpoint of vmc, and there is no whole one "
            "before it. Restore it from a copy, or start anew."
        )

    *damaged, path = map(Path, ranks.from_root(search))
    return Found(_shared(data, ranks), path, damaged)
