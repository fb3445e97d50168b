"""Keeps compiled steps on disk, so that a resumed or repeated run starts sooner."""

import functools
import hashlib
import math
import os
import platform
import time
import warnings
from contextlib import suppress
from pathlib import Path

import jax
from jax._src.compilation_cache import decompress_executable
from jax.experimental.compilation_cache import compilation_cache

_MOST_BYTES = 2**30


def cache_home(name: str) -> Path:
    """Return a folder in the user's cache, which is made if need be."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vmc" / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@functools.cache
def keep_compilations(writes: bool) -> None:
    """Turn on JAX's persistent cache, unless the user has a setting of their own.

    All ranks compile the same programs, so one `writes` them, and the others only read.
    """
    if jax.config.jax_compilation_cache_dir or not jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        return
    # Without a home that can be written, each run compiles for itself.
    with suppress(OSError, RuntimeError):
        folder = cache_home(_processor())
        if writes:
            _prune(folder)
            _repair(folder)
        # That rank may be in the middle of an entry.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1 if writes else math.inf)
        compilation_cache.reset_cache()


def _processor() -> str:
    """Hosts that share a home need not share their instructions."""
    text = platform.processor()
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        text += next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _prune(folder: Path) -> None:
    """Keep the newest files. On a GPU, XLA stores its tuning in folders of its own."""
    files = [(path.stat(), path) for path in folder.rglob("*") if path.is_file()]
    total = 0
    for stat, path in sorted(files, key=lambda entry: -entry[0].st_mtime):
        if (total := total + stat.st_size) > _MOST_BYTES:
            path.unlink(missing_ok=True)


def _repair(folder: Path) -> None:
    """Remove the entries that a killed job left half written: JAX would never replace them."""
    stamp, started = folder / "checked", time.time()
    since = stamp.stat().st_mtime if stamp.exists() else 0.0
    for entry in folder.glob("*-cache"):
        with suppress(FileNotFoundError):  # Another job has removed it.
            if entry.stat().st_mtime >= since and not _is_whole(entry.read_bytes()):
                entry.unlink()
    stamp.touch()
    # A file's clock is coarser than this one.
    os.utime(stamp, (started - 2, started - 2))


def _is_whole(entry: bytes) -> bool:
    try:
        return bool(decompress_executable(entry))
    except Exception:  # Each compression library has errors of its own.
        return False
