"""What each form of the QGT costs, and the choice among them."""

from typing import NamedTuple

import jax
from flax import struct

from vmc.errors import InputError
from vmc.parallel import devices
from vmc.parallel.communicator import communicator
from vmc.preconditioners.gram import factored_layers
from vmc.preconditioners.qgt import Form, Method
from vmc.preconditioners.solvers import SolverName
from vmc.wavefunction.autodiff.capture import leaves_of
from vmc.wavefunction.autodiff.coordinates import Coordinates
from vmc.wavefunction.batch import Batch
from vmc.wavefunction.psi import Wavefunction

# Conjugate gradients take about this many products at the usual shifts, each a forward
# and a backward derivative that run well below the speed of a matrix product.
_MODEL_CALLS_FOR_CG = 300 * 10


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


class Sampled(struct.PyTreeNode):
    """A wave function, with this rank's share of its samples."""

    psi: Wavefunction
    batch: Batch
    sizes: Sizes = struct.field(pytree_node=False)

    def method(self, form: Form | None, solver: SolverName | None) -> Method:
        """Return the cheapest method that fits in memory."""
        return choose_method(self.sizes, communicator().size, None, form, solver)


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
    return Sizes(rows, coordinates.size, coordinates.dtype.itemsize, width, plain, model_flops)


def flops(method: Method, sizes: Sizes) -> float:
    """Estimate the arithmetic of a solve, summed over the ranks."""
    n, p = sizes.rows, sizes.columns
    complex_factor = (sizes.item_bytes / 8) ** 2
    if method.form == "sample_space":
        return complex_factor * (n * n * (sizes.factor_columns + sizes.plain_columns) + n**3 / 3)
    if method.is_iterative:
        return _MODEL_CALLS_FOR_CG * n * sizes.model_flops
    return complex_factor * (n * p * p + p**3 / 3)


def memory(method: Method, sizes: Sizes, n_ranks: int) -> int:
    """Estimate the bytes that a solve needs on each rank."""
    n, p, item = sizes.rows, sizes.columns, sizes.item_bytes
    share_of_x = n * p * item // n_ranks
    # The matrix, its centred or shifted copy, the factor, and room for the fallback.
    matrices = 5
    if method.form == "on_the_fly":
        return 10 * p * item
    if method.form != "sample_space":
        return 3 * share_of_x + (0 if method.is_iterative else matrices * p * p * item)
    block = min(n * sizes.plain_columns * item // n_ranks, devices.planned().block_bytes)
    return (matrices * n + 3 * sizes.factor_columns) * n * item + 4 * block


def form_for(form: Form | None, has_shift: bool) -> Form | None:
    """Return the form to ask for. Without a shift, S has no inverse by way of the samples."""
    if form == "sample_space" and not has_shift:
        raise InputError("The sample_space form needs a diag_shift or a diag_scale.")
    return form if has_shift else form or "dense"


def choose_method(
    sizes: Sizes,
    n_ranks: int,
    budget: float | None,
    form: Form | None = None,
    solver: SolverName | None = None,
) -> Method:
    """Return the cheapest method that fits in `budget` bytes, or else the smallest.

    The cost ignores the rank count, so that the choice depends on it only through memory.
    Without a budget, a solve may take half of the memory of a rank's device.
    """
    if budget is None:
        budget = devices.planned().memory / 2
    forms: list[Form] = [form] if form else ["dense", "sample_space", "on_the_fly"]
    if form is None and solver in ("cholesky", "pinv"):
        forms.remove("on_the_fly")
    methods = [
        Method(f, solver or ("cg" if f in ("on_the_fly", "pytree") else "cholesky")) for f in forms
    ]
    fitting = [method for method in methods if memory(method, sizes, n_ranks) <= budget]
    if fitting:
        return min(fitting, key=lambda method: flops(method, sizes))
    return min(methods, key=lambda method: memory(method, sizes, n_ranks))
