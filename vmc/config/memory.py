"""An estimate of the memory that a run needs on each rank."""

import math
from collections.abc import Mapping

import jax

from vmc.errors import InputError
from vmc.inspection import Outline
from vmc.parallel.resources import claim_resources
from vmc.samplers.base import Sampler
from vmc.systems.base import System

_RUNTIME_BYTES = 500 * 2**20


def format_bytes(n_bytes: float) -> str:
    """Return a size in GiB."""
    return f"{n_bytes / 2**30:,.1f} GiB"


def available_memory() -> float:
    """Return the bytes that each rank may use: its share of the host's, or of its GPU's."""
    shares = claim_resources()
    on_device = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    if on_device is None:
        return min(share.memory for share in shares)
    return on_device / max(1, *(share.ranks_on_gpu for share in shares))


def needs_before_solve(
    system: System,
    model: Outline,
    sampler: Sampler,
    n_samples: int,
    chunk_size: int,
    measuring_bytes: float,
    n_ranks: int,
) -> dict[str, float]:
    """Return bytes on each rank, keyed by what the user can do about them."""
    own_samples = math.ceil(n_samples / n_ranks)
    n_sites, chunk_size = system.space.size, min(chunk_size, own_samples * (system.n_connected + 1))
    parameter_bytes = sum(a.size * a.dtype.itemsize for a in jax.tree.leaves(model.variables))
    # With each chunk of walkers come its matrix elements, or its random numbers.
    walker_bytes = 100 * system.n_connected + 48 * getattr(sampler, "sweep_size", 0)
    return {
        "Run fewer ranks on each host": _RUNTIME_BYTES,
        "Choose a smaller model (model.alpha, model.width)": 12 * parameter_bytes * system.n_levels,
        "Lower sampler.n_samples": 3 * n_sites * own_samples + 100 * n_samples,
        "Lower run.chunk_size": 2 * chunk_size * model.footprint.activation_bytes,
        "Lower run.chunk_size or sampler.sweep_size": min(chunk_size, own_samples) * walker_bytes,
        "Measure fewer observables": measuring_bytes,
    }


def require_fit(needs: Mapping[str, float]) -> None:
    """Refuse a run that would not fit, with the cure for its largest part."""
    total, available = sum(needs.values()), available_memory()
    if total > available:
        raise InputError(
            f"The run needs about {format_bytes(total)} of memory on each rank, but has "
            f"{format_bytes(available)}. {max(needs, key=needs.__getitem__)}."
        )
