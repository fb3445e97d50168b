"""Predicts how long an H100 takes for a compiled program, from its bytes, operations and launches.

The rates were measured on an H100 80GB HBM3: docs/benchmarks.md holds the predictions against it.
"""

import math
import re

import numpy as np

from benchmarks.gpu.hlo import Computation, Instruction, Program, Shape, Tally, most_trips
from vmc.kernels.cuda.launch import LaunchWork

# A small kernel in a compiled loop, and a call from Python with its wait.
LAUNCH_SECONDS, CALL_SECONDS = 5e-6, 52e-6
# What a narrow layer reaches, of the card's 3e12.
BYTES_IN_A_SECOND = 2e12
PRODUCT_FLOPS = {"f64": 62e12, "f32": 50e12, "tf32": 363e12, "f16": 682e12, "bf16": 682e12}
# cuDNN, on layers of 32 channels.
CONVOLUTION_FLOPS = {"f64": 3.3e12, "f32": 13e12, "tf32": 28e12, "f16": 39e12}
# exp, log and their kind.
FUNCTIONS_IN_A_SECOND = {"f64": 4e11, "f32": 1.6e12}
# The entries of a scatter into sorted segments, as an operator's strings would be summed.
SCATTERED_IN_A_SECOND = 1.2e9
# Between the ranks of a job. These two are assumed.
MESSAGE_SECONDS, MESSAGE_BYTES_IN_A_SECOND = 20e-6, 1e10
# Our kernels of whole networks, by their width. Wider ones are taken to be no faster.
NETWORK_FLOPS = {16: 150e12, 32: 255e12, 64: 290e12}
# Our kernels of shallow models: the warps that run at once, the entries of tables in the
# cache that all of them take in a second, and what a lane waits for the card's memory.
RESIDENT_WARPS, CACHED_STEPS_IN_A_SECOND, MEMORY_STEP_SECONDS = 4224, 1e10, 640e-9
# Assumed: half of the one read of shared memory that each of its 132 cores can begin in a cycle.
SHARED_STEPS_IN_A_SECOND = 1.15e11
# Seconds for one matrix, by its rows. A Cholesky's includes a solve, and LU is one of a batch.
FACTORISATIONS = {
    "potrf": {1024: 0.9e-3, 4096: 3e-3, 8192: 9.6e-3, 16384: 43e-3},
    "syevd": {1024: 12e-3, 4096: 128e-3},
    "getrf": {8: 6e-9, 18: 14e-9, 50: 194e-9},
}
# What an inverse adds to the LU of a matrix in a batch: two triangular solves of as many columns.
INVERSES = {8: 4e-9, 18: 31e-9, 50: 260e-9}

_TILE = 128
_FUNCTIONS = {"exponential", "log", "log-plus-one", "exponential-minus-one", "tanh", "logistic"}
_FUNCTIONS |= {"sine", "cosine", "atan2", "power"}
_READ_IN_PART = {"slice", "dynamic-slice", "gather"}
_WRITTEN_IN_PART = {"dynamic-update-slice": 1, "scatter": -1}
"""With the place of the update among their operands."""


def seconds(program: Program, wanted_share: float = 1.0) -> float:
    """Return the predicted time of one call.

    A choice takes its shortest branch, since the longer ones are checks and fallbacks. A loop that
    runs until something converges runs once.

    Args:
        wanted_share: Of an operator's matrix elements, those that are not 0.
    """

    def trips(loop: Instruction) -> float:
        return max(math.ceil(wanted_share * most_trips(loop)), 1)

    def of_launch(instruction: Instruction, within: Computation) -> float:
        return LAUNCH_SECONDS + _busy_seconds(program, instruction, within, wanted_share)

    return float(CALL_SECONDS + program.total(Tally(of_launch, min, trips, CALL_SECONDS)))


def fewest_warps(program: Program) -> int | None:
    """Return the warps of the smallest launch of our own kernels, if there is any."""
    every = (each for part in program.computations.values() for each in part.values())
    works = filter(None, map(_declared_work, every))
    return min((round(work.n_blocks * work.n_warps) for work in works), default=None)


def _declared_work(instruction: Instruction) -> LaunchWork | None:
    declared = instruction.target and instruction.find(r"work\[([^\]]*)\]")
    return LaunchWork(*map(float, declared.split(","))) if declared else None


def _busy_seconds(
    program: Program, instruction: Instruction, within: Computation, wanted_share: float
) -> float:
    operands = [shape for name in instruction.operands for shape in within[name].results]
    if instruction.operation == "fusion":
        return _of_fusion(program.computations[instruction.called("calls")[0]])
    if work := _declared_work(instruction):
        return _of_our_kernel(work, wanted_share)
    if instruction.target and (declared := instruction.find(r"message\[([^\]]*)\]")):
        return message_seconds(*map(float, declared.split(",")))
    if "triangularSolve" in instruction.target and len(operands[0].sizes) == 2:
        # It reads only a triangle.
        operands[0] = operands[0]._replace(sizes=(operands[0].sizes[0] // 2, operands[0].sizes[1]))
    # A library's further results are its workspace.
    moving = sum(shape.n_bytes for shape in (*operands, *instruction.results[:1]))
    return max(moving / BYTES_IN_A_SECOND, _of_library(instruction, operands))


def message_seconds(n_rounds: float, n_bytes: float) -> float:
    """Return the time of a collective, from its rounds and the bytes that a rank receives."""
    return n_rounds * MESSAGE_SECONDS + n_bytes / MESSAGE_BYTES_IN_A_SECOND


def _of_our_kernel(work: LaunchWork, wanted_share: float) -> float:
    share = wanted_share if work.skips_unwanted else 1.0
    rate = np.interp(work.width, [*NETWORK_FLOPS], [*NETWORK_FLOPS.values()])
    in_cache = work.n_blocks * work.cached_steps / CACHED_STEPS_IN_A_SECOND
    n_waves = math.ceil(work.n_blocks * work.n_warps / RESIDENT_WARPS)
    waiting = n_waves * work.memory_steps * MEMORY_STEP_SECONDS
    busy = work.shared_steps / SHARED_STEPS_IN_A_SECOND + work.n_bytes / BYTES_IN_A_SECOND
    return share * (work.n_blocks * (work.tensor_flops / rate + busy) + in_cache + waiting)


def _of_fusion(fused: Computation) -> float:
    every = [*fused.values()]
    in_place = [each for each in every if each.operation in _WRITTEN_IN_PART]

    def source(name: str) -> Instruction:
        return (
            source(fused[name].operands[0]) if fused[name].operation == "bitcast" else fused[name]
        )

    def read(parameter: Instruction) -> float:
        users = [
            each
            for each in every
            if each.operation != "bitcast" and parameter in map(source, each.operands)
        ]
        users = [e for e in users if not (e in in_place and source(e.operands[0]) == parameter)]
        if all(each.operation in _READ_IN_PART for each in users):
            return min(parameter.n_bytes, sum(each.n_bytes for each in users))
        return parameter.n_bytes

    written = every[-1].n_bytes
    for each in in_place:
        if source(each.operands[0]).operation == "parameter":
            written += fused[each.operands[_WRITTEN_IN_PART[each.operation]]].n_bytes - each.n_bytes
    moving = written + sum(read(each) for each in every if each.operation == "parameter")
    functions = (each.results[0] for each in every if each.operation in _FUNCTIONS)
    computing = sum(
        shape.size * _n_parts(shape) ** 2 / FUNCTIONS_IN_A_SECOND.get(_real_type(shape), math.inf)
        for shape in functions
    )
    scatters = (
        e for e in every if e.operation == "scatter" and "unique_indices" not in e.attributes
    )
    scattered = (
        fused[each.operands[-1]].results[0] for each in scatters if "are_sorted" in each.attributes
    )
    computing += sum(shape.size for shape in scattered) / SCATTERED_IN_A_SECOND
    return max(moving / BYTES_IN_A_SECOND, computing)


def _of_library(call: Instruction, operands: list[Shape]) -> float:
    if not (call.target and operands):
        return 0.0
    left, result = operands[0], call.results[0]
    dtype, factor = _real_type(left), _n_parts(left) ** 2
    if dtype == "f32" and "HIGHEST" not in call.attributes.upper():
        dtype = "tf32"
    if axes := call.find(r'"lhs_contracting_dimensions":\[([^\]]*)\]'):
        length = math.prod(left.sizes[int(axis)] for axis in re.findall(r"\d+", axes))
        n_entries = result.size
        if dtype == "f32":
            # Without the tensor cores, a product of 64 columns takes as long as one of 128.
            n_entries *= math.prod(math.ceil(n / _TILE) * _TILE / n for n in result.sizes[-2:])
        return 2 * factor * n_entries * length / PRODUCT_FLOPS[dtype]
    if "cudnn$conv" in call.target:
        # Of the input, the output and the kernel, the last is the smallest.
        kernel, image, _ = sorted((*operands[:2], result), key=lambda shape: shape.size)
        return 2 * kernel.size * image.size / max(kernel.sizes) / CONVOLUTION_FLOPS[dtype]
    n_matrices, n_rows = math.prod(left.sizes[:-2]), left.sizes[-1]
    if "triangularSolve" in call.target and n_matrices > 1:
        return factor * result.size / n_rows**2 * _between(INVERSES, n_rows) / 2
    table = next((table for name, table in FACTORISATIONS.items() if name in call.target), None)
    return factor * n_matrices * _between(table, n_rows) if table else 0.0


def _between(table: dict[int, float], n_rows: int) -> float:
    """Interpolate by powers. Below the table a time goes as the rows, and above as their cube."""
    sizes, times = np.log([*table]), np.log([*table.values()])
    beyond = 3 * max(math.log(n_rows) - sizes[-1], 0) + min(math.log(n_rows) - sizes[0], 0)
    return math.exp(np.interp(math.log(n_rows), sizes, times) + beyond)


def _n_parts(shape: Shape) -> int:
    return 2 if shape.dtype.startswith("c") else 1


def _real_type(shape: Shape) -> str:
    return {"c64": "f32", "c128": "f64"}.get(shape.dtype, shape.dtype)
