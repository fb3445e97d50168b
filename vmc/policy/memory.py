"""An estimate of the memory that a run needs on each rank: on its device, and on its host."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from vmc.errors import InputError
from vmc.parallel import devices
from vmc.samplers.base import Sampler
from vmc.systems.base import System
from vmc.systems.molecules.system import Molecule
from vmc.wavefunction.inspection import Outline

Needs = dict[str, float]
"""Bytes on each rank, keyed by what the user can do about them."""

USABLE_SHARE = 0.8
"""The share of a rank's memory that a solve is chosen to fit within."""

_MIB = 2**20
# The libraries, and compiling the engine's own part of a step: see `benchmarks.speed.memory_bound`.
_RUNTIME_BYTES = 850 * _MIB
# XLA holds the code of all the model's derivatives at once. A Laplacian has several of each.
_COMPILING_BYTES_PER_OPERATION, _FACTOR_FOR_HIGHER_DERIVATIVES = 1 * _MIB, 4
# CUDA's libraries, and compiling for a card.
_RUNTIME_BYTES_WITH_A_GPU = 2500 * _MIB
# What cuBLAS and cuSOLVER take from XLA's pool.
_WORKSPACE_BYTES = 256 * _MIB
_FEWER_RANKS = "Ask for more memory, or run fewer ranks on each host"
_SMALLER_MODEL = "Choose a smaller model (model.alpha, model.width)"
_SMALLER_CHUNKS = "Lower run.chunk_size, or choose a smaller model (model.alpha, model.width)"
_FEWER_SAMPLES = "Lower sampler.n_samples and sampler.n_chains"
_FEWER_OBSERVABLES = "Measure fewer observables"


class Workload(NamedTuple):
    """The sizes of a step over all ranks."""

    n_samples: int
    chunk_size: int
    measuring_bytes: float


def format_bytes(n_bytes: float) -> str:
    """Return a size in GiB."""
    return f"{n_bytes / 2**30:,.1f} GiB"


class PhaseNeeds(NamedTuple):
    """What the device must hold in the phases of a step, which never run at once."""

    evaluating: Needs
    updating: Needs
    """Without the solve."""

    def with_solve(self, solve: Needs) -> Needs:
        """Return the needs of the larger phase."""
        return max(self.evaluating, self.updating | solve, key=lambda needs: sum(needs.values()))


def needs_before_solve(
    system: System, model: Outline, sampler: Sampler, work: Workload, n_ranks: int
) -> PhaseNeeds:
    """A local value evaluates the model on all neighbours. An update seldom needs those."""
    rank_samples = math.ceil(work.n_samples / n_ranks)
    n_evaluated = rank_samples * (system.n_connected + 1)
    n_updated = n_evaluated if system.is_density_matrix else rank_samples * system.n_members
    evaluating, updating = (
        _needs(system, model, sampler, work._replace(chunk_size=min(work.chunk_size, n)), n_ranks)
        for n in (n_evaluated, n_updated)
    )
    return PhaseNeeds(evaluating, updating)


def _derivatives_per_sample(system: System) -> int:
    """Return at how many configurations a step differentiates the model, for each sample."""
    if isinstance(system, Molecule):
        return 3 * system.space.n_fermions + 2  # The Laplacian has one for each coordinate.
    return 1 + system.n_connected if system.is_density_matrix else 1


def _needs(system: System, model: Outline, sampler: Sampler, work: Workload, n_ranks: int) -> Needs:
    rank_samples, chunk_size = math.ceil(work.n_samples / n_ranks), work.chunk_size
    # With each chunk of walkers come its matrix elements, or its random numbers.
    walker_bytes = 100 * system.n_connected + 48 * getattr(sampler, "sweep_size", 0)
    n_differentiated = math.ceil(work.n_samples * _derivatives_per_sample(system) / n_ranks)
    chunk_bytes = model.footprint.bytes_of_a_chunk(chunk_size, n_differentiated)
    compiling_bytes = _COMPILING_BYTES_PER_OPERATION * model.footprint.n_operations
    if _derivatives_per_sample(system) > 1:
        compiling_bytes *= _FACTOR_FOR_HIGHER_DERIVATIVES
    is_gpu = devices.planned().is_gpu
    return {
        _FEWER_RANKS: _WORKSPACE_BYTES if is_gpu else _RUNTIME_BYTES + compiling_bytes,
        _SMALLER_MODEL: 12 * model.footprint.parameter_bytes * system.n_levels,
        _FEWER_SAMPLES: 3 * system.space.size * rank_samples + 100 * work.n_samples,
        _SMALLER_CHUNKS: 2 * chunk_bytes,
        "Lower run.chunk_size or sampler.sweep_size": min(chunk_size, rank_samples) * walker_bytes,
        _FEWER_OBSERVABLES: work.measuring_bytes,
    }


def needs_on_host(needs: Needs) -> Needs:
    """Return what the host must hold. Beside a GPU, that is what checkpoints and results copy."""
    if not devices.planned().is_gpu:
        return needs
    cures = _SMALLER_MODEL, _FEWER_SAMPLES, _FEWER_OBSERVABLES
    copied = {cure: n_bytes for cure, n_bytes in needs.items() if cure in cures}
    return copied | {_FEWER_RANKS: _RUNTIME_BYTES_WITH_A_GPU}


def require_fit(needs: Needs) -> None:
    """Refuse a run that would not fit, with the cure for its largest part."""
    device = devices.planned()
    if device.is_gpu:
        _require(needs, device.memory, f"memory on each rank's GPU ({device.name})")
        _require(needs_on_host(needs), device.host_memory, "host memory on each rank")
    elif not device.can_grow:
        _require(needs, device.memory, "memory on each rank")


def _require(needs: Mapping[str, float], available: float, what: str) -> None:
    if (total := sum(needs.values())) > available:
        raise InputError(
            f"The run needs about {format_bytes(total)} of {what}, but has "
            f"{format_bytes(available)}. {max(needs, key=needs.__getitem__)}."
        )
