"""What each form of the QGT costs, and the choice among them."""

import dataclasses
import math
from typing import NamedTuple

import jax
from flax import struct

from vmc.errors import InputError
from vmc.kernels.backends import JaxBackend
from vmc.parallel import devices
from vmc.parallel.communicator import communicator
from vmc.parallel.costs import SPEED_OF_FLOAT16, Work, seconds
from vmc.parallel.shard import Shard
from vmc.preconditioners.dealing import Dealing
from vmc.preconditioners.gram import factored_layers
from vmc.preconditioners.layout import Tiling, group_sizes
from vmc.preconditioners.qgt import Form, Method
from vmc.preconditioners.sample_blocks import N_PASSES
from vmc.preconditioners.solvers import SolverName
from vmc.wavefunction.autodiff.capture import leaves_of
from vmc.wavefunction.autodiff.coordinates import Coordinates
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction

# Conjugate gradients take about this many products at the usual shifts. Each is a forward and
# a backward derivative, which run well below the speed of a matrix product.
_PRODUCTS_FOR_CG, _MODEL_CALLS_IN_A_PRODUCT = 300, 10
_COPIES_FOR_EIGENVECTORS = 5
# For an entry of a narrow X: itself, O in float32 and the Gram matrix's pieces; and its messages.
_BYTES_OF_A_NARROW_ENTRY, _BYTES_OF_ITS_MESSAGES = 9, 3


class Sizes(NamedTuple):
    """The dimensions of one solve."""

    rows: int
    columns: int
    item_bytes: int
    factor_columns: int
    """The summed width of the Gram matrix's structured factors."""
    plain_columns: int
    """The columns of X that no such factor covers."""
    model_flops: float
    """For one configuration."""
    backend: JaxBackend
    may_be_narrow: bool = False
    """Whether X may be held in float16."""


class Sampled(struct.PyTreeNode):
    """A wave function, with this rank's share of its samples."""

    psi: Wavefunction
    batch: Batch
    sizes: Sizes = struct.field(pytree_node=False)
    n_chains: int = struct.field(pytree_node=False)
    """Of all ranks, without padding."""
    values: jax.Array | None = None
    """This rank's local values from which the last gradient was taken."""

    def method(self, form: Form | None, solver: SolverName | None, block_size: int = 0) -> Method:
        """Return the cheapest method that fits in memory."""
        n_samples = self.n_chains * self.batch.weights.shape[2]
        blocks = blocks_of(n_samples, self.n_chains, block_size, form, solver)
        return choose_method(self.sizes, communicator().size, None, form, solver, blocks)


def blocks_of(
    n_samples: int, n_chains: int, block_size: int, form: Form | None, solver: SolverName | None
) -> tuple[int, int] | None:
    """Return a batch's chains and its blocks of samples, unless it is solved whole."""
    if block_size < 0:
        raise InputError(f"block_size is {block_size}, but it must be at least 0.")
    if block_size and (form not in (None, "sample_space") or solver in ("cg", "pinv")):
        raise InputError("A block_size needs the sample_space form, and the solver cholesky.")
    n_blocks = min(-(-n_samples // block_size), n_chains) if block_size else 1
    return (n_chains, n_blocks) if n_blocks > 1 else None


def sizes_of(psi: Wavefunction, x: jax.Array, n_samples: int, model_flops: float) -> Sizes:
    """Return the sizes for a wave function, whose parameters may be mere shapes."""
    coordinates = Coordinates(psi.params, psi.ansatz.mode)
    if psi.has_gram_factors:
        factors = jax.eval_shape(Wavefunction.gram_factors, psi, x)
        width, plain = sum(f.inputs.shape[1] + f.gradients.shape[1] for f in factors), 0
    else:
        layers = factored_layers(psi, x[0])
        width = sum(layer.n_inputs + layer.n_outputs for layer in layers)
        plain = coordinates.size - len(coordinates.columns(leaves_of(layers, coordinates)))
    rows = n_samples * (2 if psi.ansatz.mode == "complex" else 1)
    item_bytes, backend = coordinates.dtype.itemsize, psi.ansatz.backend
    return Sizes(rows, coordinates.size, item_bytes, width, plain, model_flops, backend)


def _order(method: Method, sizes: Sizes) -> int:
    return sizes.rows if method.form == "sample_space" else sizes.columns


def _tiling(method: Method, sizes: Sizes, n_ranks: int) -> Tiling:
    order = _order(method, sizes)
    return Tiling.of(order, method.group_size or group_sizes(order, n_ranks)[-1], sizes.backend)


def work(method: Method, sizes: Sizes, n_ranks: int) -> Work:
    """Estimate a solve, the building of its matrix included."""
    n, p, item = sizes.rows, sizes.columns, sizes.item_bytes
    if (dealing := method.dealing) is not None:
        of_block = work(*_of_one_block(method, sizes, dealing))
        products = (
            4 * n * p if method.keeps_rows else _MODEL_CALLS_IN_A_PRODUCT * n * sizes.model_flops
        )
        summing = _allreduce(p * item / (2 if method.is_narrow else 1), n_ranks)
        of_pass = summing._replace(matrix_flops=products / n_ranks)
        return of_block.times(dealing.own_blocks).plus(of_pass.times(N_PASSES))
    if method.is_iterative and method.form != "sample_space":
        flops = _MODEL_CALLS_IN_A_PRODUCT * n * sizes.model_flops / n_ranks
        return _allreduce(p * item, n_ranks)._replace(matrix_flops=flops).times(_PRODUCTS_FOR_CG)
    tiling, order = _tiling(method, sizes, n_ranks), _order(method, sizes)
    ranks, n_stages = tiling.group_size, len([*tiling.stages()])
    # The stages send somewhat more than a triangle.
    triangle = order**2 * item / 2 * (1 + 1 / n_stages) * (1 - 1 / ranks)
    repeated = order * tiling.width**2 / 3 if ranks > 1 else 0
    n_messages = 4 * tiling.n_panels * math.log2(ranks)
    parts = [_part(order**3 / 3 / ranks + repeated, triangle, n_messages)]
    summed, n_sums, speed = n, 1, 1
    if method.is_narrow:
        sizes, speed = sizes._replace(factor_columns=0, plain_columns=p), SPEED_OF_FLOAT16
    if method.form == "sample_space":
        summed, remote = sizes.plain_columns, 1 - 1 / n_ranks
        n_sums = math.ceil(n * summed * item / n_ranks / devices.planned().block_bytes)
        n_entries = n * (sizes.factor_columns + summed / n_ranks)
        parts.append(_part(n * n * sizes.factor_columns / ranks, n_entries * item * remote))
        parts.append(_part(0, 0, n_sums * (n_ranks - 1)))
    if summed:
        n_messages = n_sums * tiling.n_panels * (ranks - 1)
        parts.append(_part(order**2 * summed / n_ranks / speed, n_sums * triangle, n_messages))
        parts.append(_allreduce(order**2 * item / ranks, n_ranks // ranks))
    total = Work().plus(*parts)
    return total._replace(matrix_flops=total.matrix_flops * (item / 8) ** 2)


def _part(flops: float, n_bytes: float, n_messages: float = 0.0) -> Work:
    return Work(matrix_flops=flops, n_bytes=n_bytes, n_messages=n_messages)


def _of_one_block(method: Method, sizes: Sizes, dealing: Dealing) -> tuple[Method, Sizes, int]:
    """Return the method, the sizes and the ranks of a whole solve that is like one block's."""
    n_held = dealing.n_ranks * Shard(dealing.n_chains, 0, dealing.n_ranks).size
    rows = sizes.rows // n_held * dealing.own_chains * dealing.group_size
    whole = dataclasses.replace(method, dealing=None)
    return whole, sizes._replace(rows=rows), dealing.group_size


def _allreduce(n_bytes: float, n_ranks: int) -> Work:
    return _part(0, 2 * n_bytes * (1 - 1 / n_ranks), 2 * math.log2(n_ranks))


def memory(method: Method, sizes: Sizes, n_ranks: int) -> int:
    """Estimate the bytes that a solve needs on each rank."""
    n, p, item = sizes.rows, sizes.columns, sizes.item_bytes
    if (dealing := method.dealing) is not None:
        of_one = _of_one_block(method, sizes, dealing)
        n = of_one[1].rows
        # A narrow X is copied when its blocks are joined, and when its columns are scaled.
        entry_bytes = 4 if method.is_narrow else item * method.keeps_rows
        kept = dealing.own_blocks * n * (n * item + p * entry_bytes) / dealing.group_size
        return round(memory(*of_one) + kept * (dealing.own_blocks > 1 or not method.is_narrow))
    if method.form == "on_the_fly":
        return 12 * p * item
    tiling = _tiling(method, sizes, n_ranks)
    # Summing over the groups takes a copy, and a few panels are gathered at a time.
    copies = sizes.backend.copies_of_a_matrix + (tiling.group_size < n_ranks)
    gathered = 4 * tiling.width * (tiling.n_panels > 1)
    matrix = tiling.padded * (copies * tiling.padded / tiling.group_size + gathered)
    if method.solver == "pinv":
        matrix += _COPIES_FOR_EIGENVECTORS * tiling.padded**2
    if method.is_narrow:
        entry_bytes = _BYTES_OF_A_NARROW_ENTRY + _BYTES_OF_ITS_MESSAGES * (n_ranks > 1)
        return round(item * matrix + entry_bytes * n * p / n_ranks)
    if method.form != "sample_space":
        return round(item * (3 * n * p / n_ranks + (0 if method.is_iterative else matrix)))
    block = min(n * sizes.plain_columns * item // n_ranks, devices.planned().block_bytes)
    return round((matrix + 4 * sizes.factor_columns * n) * item + 5 * block)


def form_for(form: Form | None, has_shift: bool) -> Form | None:
    """Return the form to ask for. Without a shift, S has no inverse by way of the samples."""
    if form == "sample_space" and not has_shift:
        raise InputError("The sample_space form needs a diag_shift or a diag_scale.")
    return form if has_shift else form or "dense"


def _methods(form: Form, solver: SolverName | None, sizes: Sizes, n_ranks: int) -> list[Method]:
    """Return a form with each size of group. Cholesky by several ranks is called distributed."""
    plain = Method(form, solver or ("cg" if form in ("on_the_fly", "pytree") else "cholesky"))
    counts = group_sizes(_order(plain, sizes), n_ranks)
    if solver == "distributed":
        counts = counts[1:] or counts
    shared = plain if solver or plain.is_iterative else Method(form, "distributed")
    return [dataclasses.replace(shared if n > 1 else plain, group_size=n) for n in counts]


def _by_blocks(sizes: Sizes, n_chains: int, n_blocks: int, n_ranks: int) -> list[Method]:
    """Return the solve by blocks with each size of group. Structured factors need no rows."""
    return [
        Method("sample_space", "cholesky", group_size=n, dealing=dealing, keeps_rows=keeps_rows)
        for n in group_sizes(sizes.rows // n_blocks, n_ranks)
        for dealing in [Dealing(n_chains, n_blocks, n, n_ranks)]
        for keeps_rows in ([False] if sizes.factor_columns else [True, False])
    ]


def choose_method(
    sizes: Sizes,
    n_ranks: int,
    budget: float | None,
    form: Form | None = None,
    solver: SolverName | None = None,
    blocks: tuple[int, int] | None = None,
) -> Method:
    """Return the fastest method on so many ranks that fits in `budget` bytes, or else the smallest.

    Args:
        budget: By default, half of the memory of a rank's device.
        blocks: For a solve by blocks of samples: the batch's chains, and the blocks.
    """
    if budget is None:
        budget = devices.planned().memory / 2
    forms: list[Form] = [form] if form else ["dense", "sample_space", "on_the_fly"]
    if form is None and solver not in (None, "cg"):
        forms.remove("on_the_fly")

    def on_ranks(n_ranks: int) -> list[Method]:
        if blocks:
            return _by_blocks(sizes, *blocks, n_ranks)
        return [method for each in forms for method in _methods(each, solver, sizes, n_ranks)]

    def narrowed(methods: list[Method]) -> list[Method]:
        direct = (m for m in methods if m.solver in ("cholesky", "distributed"))
        return [dataclasses.replace(m, is_narrow=True, keeps_rows=True) for m in direct]

    def fastest(methods: list[Method], n_ranks: int) -> Method:
        return min(methods, key=lambda m: seconds(work(m, sizes, n_ranks), devices.planned()))

    # Float16 changes the result beyond rounding, so one rank's time decides on it.
    methods, alone = on_ranks(n_ranks), on_ranks(1)
    is_narrow = sizes.may_be_narrow and fastest(alone + narrowed(alone), 1).is_narrow
    for candidates in (narrowed(methods) if is_narrow else [], methods):
        if fitting := [each for each in candidates if memory(each, sizes, n_ranks) <= budget]:
            return fastest(fitting, n_ranks)
    return min(methods, key=lambda method: memory(method, sizes, n_ranks))
