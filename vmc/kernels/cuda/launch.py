"""Launches a CUDA kernel from inside jit, on XLA's own stream and buffers."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from vmc.kernels.cuda.compiler import BuildError, Program, count_parameters, ptx
from vmc.parallel import devices

LANES = 32
"""The threads of a warp."""

# XLA does not promise to keep this target. If it goes, `vmc.models.verification` finds that out.
TARGET = "__gpu$xla.gpu.ptx"


class LaunchWork(NamedTuple):
    """The shape of a launch, and what each of its blocks does.

    It is written into the compiled program, from which `benchmarks.gpu.stopwatch` predicts a time.
    """

    n_blocks: int
    n_warps: int = 1
    shared_bytes: int = 0
    tensor_flops: float = 0
    width: int = 0
    """Of the products on the tensor cores."""
    cached_steps: float = 0
    """The entries that a lane takes one after the other, from tables that stay in the cache."""
    memory_steps: float = 0
    """How often a lane waits for the card's memory."""
    shared_steps: float = 0
    """The instructions of all its warps that read shared memory or the first cache."""
    n_bytes: float = 0
    """What it moves to and from the card's memory."""
    skips_unwanted: bool = False
    """Whether that counts all of an operator's matrix elements, though those of 0 are skipped."""


def available() -> bool:
    """Whether the kernels suit the device that is planned for."""
    return devices.planned().is_gpu


def launch(
    program: Program,
    kernel: str,
    work: LaunchWork,
    arguments: Sequence[Array],
    results: Sequence[jax.ShapeDtypeStruct],
) -> Sequence[Array]:
    """Run `kernel(*arguments, *results)` in each block, and return the results."""
    # XLA would pass any number of buffers to any kernel.
    n_buffers, n_parameters = len(arguments) + len(results), count_parameters(program, kernel)
    if n_buffers != n_parameters:
        raise BuildError(f"{kernel} takes {n_parameters} buffers, but the call has {n_buffers}")
    sizes = {"grid_x": work.n_blocks, "block_x": LANES * work.n_warps}
    sizes["shared_mem_bytes"] = work.shared_bytes
    sizes |= dict.fromkeys(("grid_y", "grid_z", "block_y", "block_z"), 1)
    with jax.named_scope(f"work[{','.join(str(round(each)) for each in work)}]"):
        return jax.ffi.ffi_call(TARGET, results, vmap_method="sequential")(
            *arguments,
            name=kernel,
            kernel_type="ptx",
            kernel_data=ptx(program),
            **{name: np.int32(size) for name, size in sizes.items()},
        )
