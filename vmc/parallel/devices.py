"""The device that a job computes on, or is planned for. All ranks plan for the smallest."""

import contextlib
import io
import logging
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from vmc.errors import InputError, suggest
from vmc.parallel.resources import Share, claim_resources
from vmc.parallel.world import world

Wanted = Literal["auto", "cpu", "gpu"]

_GIB = 2**30
# What CUDA reports. The A100 also comes with 80.
_CARDS = {"h100": ("an H100", 79.1 * _GIB), "a100": ("an A100", 39.4 * _GIB)}
# XLA's pool takes this much of a card, and leaves the rest to libraries and other processes.
_POOL_SHARE = 0.75
# By default a GPU rounds the factors of a float32 product to TF32, which has 10 bits.
FULL_PRECISION = "highest"
XLA_FLAGS_FOR_GPUS = "--xla_gpu_enable_triton_gemm=false"
"""Matrix products go to cuBLAS. XLA fails to build its own for some derivatives of our networks."""
_AMPERE = 8.0
_SMALLEST_CARD_GIB, _LARGEST_CARD_GIB = 1, 10_000


@dataclass(frozen=True)
class Device:
    """What a rank computes on. The sizes of chunks change no result; the defaults are a CPU's."""

    name: str = "cpu"
    memory: float = math.inf
    """The bytes that a rank's arrays may take."""
    host_memory: float = math.inf
    """A rank's share of its host. On a CPU, that is the same memory."""
    is_gpu: bool = False
    is_present: bool = True
    """False for a card that is only planned for."""
    has_tensor_cores: bool = True
    """False for a card before Ampere, which lacks the instructions of the networks' kernels."""
    can_grow: bool = False
    """Whether a job that needs more memory can ask for it."""
    activation_bytes: int = 2**24
    """For the intermediates of one call of a model: on a CPU, they should stay in its cache."""
    table_bytes: int = 2**25
    """For a chunk of derivatives, or of an operator's matrix elements."""
    block_bytes: int = 2**28
    """For the block of the Jacobian that a rank holds, a few times over while it is sent."""
    least_rows: int = 1
    """A call on fewer configurations would take no less time."""


def gpu(name: str, memory: float, host_memory: float, is_present: bool = True) -> Device:
    """Return a card. It is fastest with the largest chunks that fit side by side."""
    return Device(
        name,
        memory,
        host_memory,
        is_gpu=True,
        is_present=is_present,
        activation_bytes=int(memory / 4),
        table_bytes=int(memory / 32),
        block_bytes=int(memory / 32),
        least_rows=2**15,
    )


def named_card(text: str) -> Device:
    """Return the card that `--card` names. Its host is unknown, so its memory sets no limit."""
    if text.lower() in _CARDS:
        name, n_bytes = _CARDS[text.lower()]
    else:
        try:
            size = float(text)
        except ValueError:
            size = math.nan
        if not _SMALLEST_CARD_GIB <= size <= _LARGEST_CARD_GIB:
            raise InputError(
                f"--card is {text!r}. Give {' or '.join(_CARDS)}, or a card's memory in GiB, from "
                f"{_SMALLEST_CARD_GIB} to {_LARGEST_CARD_GIB:,}."
            )
        name, n_bytes = f"a card of {size:g} GiB", size * _GIB
    return gpu(name, _POOL_SHARE * n_bytes, math.inf, is_present=False)


_taken: Device | None = None
_pretended: list[Device] = []


def planned() -> Device:
    """Return the device for which defaults and chunks are chosen."""
    return _pretended[-1] if _pretended else _taken or Device()


@contextlib.contextmanager
def planning_for(device: Device) -> Iterator[None]:
    """Within the block, plan for another device than the one that computes."""
    import jax

    _pretended.append(device)
    try:
        with jax.default_matmul_precision(FULL_PRECISION if device.is_gpu else None):
            yield
    finally:
        _pretended.pop()


def take_device(wanted: Wanted = "auto") -> Device:
    """Start JAX on this rank's device. All ranks must call it, and get the same answer.

    A process keeps the device that it took first.
    """
    global _taken
    if wanted not in get_args(Wanted):
        raise InputError(f"There is no device '{wanted}'. {suggest(wanted, get_args(Wanted))}")
    if _taken is None:
        _taken = _smallest_of_all_ranks(wanted)
    if not planned().is_present:
        if wanted == "cpu":
            raise InputError("--card plans for a GPU, but run.device is 'cpu'. Drop one of them.")
    elif wanted == "gpu" and not _taken.is_gpu:
        raise InputError(
            "run.device is 'gpu', but this process already computes on its CPU. Call "
            "vmc.start(device='gpu') before anything else."
        )
    elif wanted == "cpu" and _taken.is_gpu:
        raise InputError(
            "run.device is 'cpu', but this process already computes on a GPU. Call "
            "vmc.start(device='cpu') before anything else, or set JAX_PLATFORMS=cpu."
        )
    return _taken


def _smallest_of_all_ranks(wanted: Wanted) -> Device:
    ranks, shares = world(), claim_resources()
    with ranks.agreeing():
        card = _start_jax(wanted, shares[ranks.rank])
    cards, host_memory = ranks.gather(card), min(share.memory for share in shares)
    if not any(cards):
        return Device("cpu", host_memory, host_memory)
    if not all(cards):
        raise InputError(
            f"Rank {cards.index(None)} has no GPU, but others have. Give every rank a GPU, or set "
            "run.device = 'cpu'."
        )
    import jax

    jax.config.update("jax_default_matmul_precision", FULL_PRECISION)
    (memory, name, _), oldest = min(filter(None, cards)), min(card[2] for card in cards if card)
    return replace(gpu(name, memory, host_memory), has_tensor_cores=oldest >= _AMPERE)


def _start_jax(wanted: Wanted, share: Share) -> tuple[float, str, float] | None:
    """Return the memory, name and compute capability of this rank's card, if it should have one."""
    import jax

    from vmc.parallel.lapack import loop_over_batches

    loop_over_batches()
    if wanted == "cpu":
        jax.config.update("jax_platforms", "cpu")
    elif share.gpu is not None:
        # Of two settings of a flag, the later one counts, which is the user's.
        os.environ["XLA_FLAGS"] = f"{XLA_FLAGS_FOR_GPUS} {os.environ.get('XLA_FLAGS', '')}".strip()
        # From jax 0.12.1 on, the pool would grow into what libraries and child processes need.
        if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:
            os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", str(_POOL_SHARE))
    device, complaint = _first_device()
    if device is not None and device.platform != "cpu":
        limit = (device.memory_stats() or {}).get("bytes_limit", share.memory)
        memory = limit / max(share.ranks_on_gpu, 1)
        return memory, device.device_kind, float(device.compute_capability)
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
    is_deliberate = wanted != "gpu" and (share.gpu is None or platforms == "cpu")
    if device is not None and is_deliberate:
        return None
    if platforms == "cpu":
        raise InputError("run.device is 'gpu', but JAX_PLATFORMS is 'cpu'. Unset that variable.")
    if wanted == "gpu" and share.gpu is None:
        raise InputError(
            "run.device is 'gpu', but this rank sees no GPU. Ask the scheduler for one. To plan "
            "for a card that this host lacks, use --check --card h100."
        )
    raise InputError(
        f"This job has a GPU, but JAX cannot use it ({complaint or 'it has no CUDA plugin'}). If "
        "nvidia-smi works, run `make install DEVICE=cuda`. To run on CPUs, set "
        "run.device = 'cpu', or JAX_PLATFORMS=cpu."
    )


def _first_device() -> tuple[Any, str]:
    """Return JAX's device, and the last line of what it has to say against a GPU.

    Left alone, it would log a traceback on a login node, and go on with the CPU.
    """
    import jax

    logger, heard = logging.getLogger("jax._src.xla_bridge"), io.StringIO()
    handler, propagates = logging.StreamHandler(heard), logger.propagate
    handler.setLevel(logging.ERROR)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        return jax.local_devices()[0], heard.getvalue().strip().rpartition("\n")[2]
    except RuntimeError as error:
        return None, str(error).splitlines()[0]
    finally:
        logger.removeHandler(handler)
        logger.propagate = propagates
