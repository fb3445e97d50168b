"""parameters.npz: the model's variables alone, under the names that they have in a checkpoint."""

import io
import zipfile
from pathlib import Path

import numpy as np

from vmc.errors import InputError
from vmc.io import files
from vmc.io.checkpoint import Checkpoint, Found, read_bytes
from vmc.parallel.world import World

FORMAT = 1


def write_parameters(path: Path, stored: Checkpoint) -> None:
    """Export a checkpoint's wave function, with the config that says which model it is."""
    arrays = {k: v for k, v in stored.arrays.items() if k.startswith(("psi/", "sign_rule", "step"))}
    notes = {"format": FORMAT, "config": stored.config, "given": stored.given}
    np.savez(buffer := io.BytesIO(), **arrays, **notes)  # type: ignore[arg-type]
    files.write_atomically(path, buffer.getvalue())


def read_parameters(path: Path, ranks: World) -> Found:
    """Return an export as a checkpoint without walkers."""
    data = read_bytes(path, ranks)
    try:
        arrays = dict(np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False))
        version, config, given = (arrays.pop(key).item() for key in ("format", "config", "given"))
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise InputError(f"{path} is damaged, or is not the {files.PARAMETERS} of a run.") from None
    if version > FORMAT:
        raise InputError(f"{path} has the format of a later vmc. Upgrade vmc.")
    return Found(Checkpoint(arrays, config, given), path, [])
