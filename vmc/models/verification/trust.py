"""Decides, for all ranks together, whether a wave function may use its CUDA kernels."""

import hashlib
import os
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import jax

from vmc.kernels.cuda.compiler import BuildError, ptx
from vmc.models.verification.comparison import Size, as_json, size_of_kernels
from vmc.parallel import children, devices
from vmc.parallel.compile_cache import cache_home
from vmc.parallel.compiling import Call, compile_side_by_side
from vmc.parallel.world import World
from vmc.wavefunction.psi import Wavefunction

COMPARISON = [sys.executable, "-m", "vmc.models.verification.comparison"]

# A kernel that never ends must not hold the job for ever.
_LONGEST_SECONDS = 600
_DRIVER = Path("/proc/driver/nvidia/version")
_faults: dict[tuple[Size, World], str | None] = {}


def with_trusted_kernels(
    psi: Wavefunction, ranks: World, later: Iterable[Call] = ()
) -> tuple[Wavefunction, list[str]]:
    """Return psi, in its JAX form if its kernels fail on any rank's card, and notes that say why.

    All ranks must call it. While a check runs, they compile what they will call `later`.
    """
    if psi.ansatz.kernels != "cuda" or not devices.planned().is_present:
        return psi, []
    if (size := size_of_kernels(psi)) is None:
        return psi, []
    if (size, ranks) not in _faults:
        _faults[size, ranks] = _first_fault(size, ranks, later)
    if (fault := _faults[size, ranks]) is None:
        return psi, []
    return psi.with_kernels("jax"), [f"All ranks take the JAX form, since {fault}."]


def _first_fault(size: Size, ranks: World, later: Iterable[Call]) -> str | None:
    """Let one rank for each kind of card compare the kernels."""
    try:
        identity, fault = _identity(size), None
    except BuildError as error:
        identity, fault = "", f"they do not build: {error}"
    identities = ranks.gather(identity)
    is_checking = identities.index(identity) == ranks.rank and fault is None
    with ThreadPoolExecutor(1) as pool:
        check = pool.submit(_unless_passed_before, size, identity) if is_checking else None
        # Kernels that XLA refuses fail the check too, which then gives the reason.
        with suppress(jax.errors.JaxRuntimeError):
            compile_side_by_side(later if all(identities) else (), ranks)
    fault = check.result() if check else fault
    if fault is not None:
        card = jax.local_devices()[0].device_kind
        fault = f"the CUDA kernels failed their check on rank {ranks.rank} ({card}): {fault}"
    return ranks.first(fault)


def _identity(size: Size) -> str:
    """Return a digest of all that could change what the kernels do."""
    device = jax.local_devices()[0]
    driver = _DRIVER.read_text() if os.access(_DRIVER, os.R_OK) else ""
    # The Python around the kernels lays out their tables.
    package = Path(__file__).parents[2]
    sources = [*sorted(package.glob("kernels/**/*.py")), *sorted(package.glob("models/**/*.py"))]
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
    fault = children.fault_of([*COMPARISON, as_json(size)], _LONGEST_SECONDS)
    if fault is None and mark is not None:
        with suppress(OSError):
            mark.touch()
    return fault
