"""Decides, for all ranks together, whether a wave function may use its CUDA kernels."""

import functools
import hashlib
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import jax

from vmc.kernels.cuda.compiler import BuildError, ptx
from vmc.models.verification.comparison import Size, size_of_kernels
from vmc.parallel import devices
from vmc.parallel.compile_cache import cache_home
from vmc.parallel.world import World
from vmc.wavefunction.psi import Wavefunction

COMPARISON = [sys.executable, "-m", "vmc.models.verification.comparison"]

# A kernel that never ends must not hold the job for ever.
_LONGEST_SECONDS = 600
_DRIVER = Path("/proc/driver/nvidia/version")


def with_trusted_kernels(psi: Wavefunction, ranks: World) -> tuple[Wavefunction, list[str]]:
    """Return psi, in its JAX form if its kernels fail on any rank's card, and notes that say why.

    All ranks must call it.
    """
    if psi.ansatz.kernels != "cuda" or not devices.planned().is_present:
        return psi, []
    size = size_of_kernels(psi)
    if size is None or (fault := _first_fault(size, ranks)) is None:
        return psi, []
    return psi.with_kernels("jax"), [f"All ranks take the JAX form, since {fault}."]


@functools.cache
def _first_fault(size: Size, ranks: World) -> str | None:
    """Let one rank for each kind of card compare the kernels."""
    try:
        identity, fault = _identity(size), None
    except BuildError as error:
        identity, fault = "", f"they do not build: {error}"
    if ranks.gather(identity).index(identity) == ranks.rank and fault is None:
        fault = _unless_passed_before(size, identity)
    if fault is not None:
        card = jax.local_devices()[0].device_kind
        fault = f"the CUDA kernels failed their check on rank {ranks.rank} ({card}): {fault}"
    return next(filter(None, ranks.gather(fault)), None)


def _identity(size: Size) -> str:
    """Return a digest of all that could change what the kernels do."""
    device = jax.local_devices()[0]
    driver = _DRIVER.read_text() if os.access(_DRIVER, os.R_OK) else ""
    # The Python around the kernels lays out their tables.
    package = Path(__file__).parents[2]
    sources = [*sorted(package.glob("kernels/cuda/*.py")), *sorted(package.glob("models/**/*.py"))]
    software = jax.__version__, device.client.platform_version, driver
    programs = [*map(ptx, size.programs)]
    parts = programs, device.device_kind, software, [*map(Path.read_bytes, sources)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _unless_passed_before(size: Size, identity: str) -> str | None:
    """Only a pass is remembered: a failure may come from a card that was busy."""
    mark = None
    # Without a home that can be written, each job compares for itself.
    with suppress(OSError, RuntimeError):
        mark = cache_home("verified") / identity
        if mark.exists():
            return None
    fault = _compare_in_a_child(size)
    if fault is None and mark is not None:
        with suppress(OSError):
            mark.touch()
    return fault


def _compare_in_a_child(size: Size) -> str | None:
    environment = os.environ | {
        # This process holds most of the card already.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "JAX_CUDA_VISIBLE_DEVICES": jax.config.read("jax_cuda_visible_devices"),
        # The child must import the same vmc, however this process found it.
        "PYTHONPATH": os.pathsep.join(sys.path),
        "JAX_TRACEBACK_FILTERING": "off",
    }
    try:
        child = subprocess.run(
            [*COMPARISON, json.dumps(size)],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_LONGEST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"they did not end within {_LONGEST_SECONDS} s"
    except OSError as error:
        return f"no process could be started for it ({error.strerror})"
    if child.returncode < 0:
        return f"its process died ({signal.strsignal(-child.returncode)})"
    last_line = child.stderr.strip().rpartition("\n")[2]
    return (last_line or f"exit code {child.returncode}") if child.returncode else None
