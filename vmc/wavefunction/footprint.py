"""What a model costs for each configuration, and the chunks that follow from that."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, Var, jaxprs_in_params, subjaxprs

from vmc.parallel import devices

_SMALLEST_CHUNK, _LARGEST_CHUNK_ON_A_CPU, _LARGEST_CHUNK_ON_A_GPU = 2**4, 2**16, 2**20
_ROWS_FOR_A_GRADIENT = 4


class Footprint(NamedTuple):
    """What the model needs for one configuration.

    On a CPU, the bytes are the sum of all intermediates, since each passes through the cache. On a
    GPU, they are the most that the traced program holds at once.
    """

    flops: float
    activation_bytes: float
    gradient_bytes: float
    """The same while the model is differentiated."""
    n_operations: int = 0
    """In the model's traced program. Compiling takes memory in proportion."""
    parameter_bytes: float = 0

    @property
    def default_chunk_size(self) -> int:
        """A power of two: small enough for a CPU's cache, or as large as a GPU holds."""
        return _fitting(self.activation_bytes)

    @property
    def most_gradients(self) -> int | None:
        """How many configurations a GPU can differentiate at once. A CPU has no such limit."""
        # A model with very many parameters fills a card with few, and its solve needs the room.
        n_bytes = max(self.gradient_bytes, _ROWS_FOR_A_GRADIENT * self.parameter_bytes)
        return _fitting(n_bytes) if devices.planned().is_gpu else None

    def bytes_of_a_chunk(self, chunk_size: int, n_differentiated: int) -> float:
        """Return the bytes of the largest call, in a step that takes so many derivatives."""
        n_gradients = min(chunk_size, n_differentiated, self.most_gradients or chunk_size)
        return max(chunk_size * self.activation_bytes, n_gradients * self.gradient_bytes)


def _fitting(bytes_of_one: float) -> int:
    device = devices.planned()
    largest = _LARGEST_CHUNK_ON_A_GPU if device.is_gpu else _LARGEST_CHUNK_ON_A_CPU
    count = np.clip(device.activation_bytes / bytes_of_one, _SMALLEST_CHUNK, largest)
    return 2 ** int(math.log2(count))


def count_work(program: Jaxpr) -> np.ndarray:
    """Return the arithmetic of a traced function, and the bytes of all its intermediates."""
    total = np.zeros(2)
    for equation in program.eqns:
        if branches := equation.params.get("branches"):
            total += np.max([count_work(branch.jaxpr) for branch in branches], axis=0)
            continue
        inner = [getattr(value, "jaxpr", value) for value in equation.params.values()]
        inner = [value for value in inner if isinstance(value, Jaxpr)]
        if inner:
            total += equation.params.get("length", 1) * sum(map(count_work, inner))
            continue
        output: Any = equation.outvars[0].aval if equation.outvars else None
        if not hasattr(output, "dtype"):
            continue
        work = 1
        if equation.primitive.name == "dot_general":
            left: Any = equation.invars[0].aval
            work = 2 * math.prod(left.shape[i] for i in equation.params["dimension_numbers"][0][0])
        elif equation.primitive.name == "conv_general_dilated":
            kernel: Any = equation.invars[1].aval
            work = 2 * kernel.size // kernel.shape[equation.params["dimension_numbers"].rhs_spec[0]]
        is_complex = jax.dtypes.issubdtype(output.dtype, np.complexfloating)
        total += output.size * np.array([work * (4 if is_complex else 1), output.dtype.itemsize])
    return total


def count_operations(program: Jaxpr) -> int:
    """Return the operations of a traced function, with each loop's body counted once."""
    return len(program.eqns) + sum(map(count_operations, subjaxprs(program)))


def peak_bytes(program: Jaxpr, n_rows: int) -> float:
    """Return the most bytes that are in use at once, of the arrays that grow with so many rows."""
    last_uses = {
        v: k for k, each in enumerate(program.eqns) for v in each.invars if isinstance(v, Var)
    }
    alive, peak = dict[Var, float](), 0.0
    for k, equation in enumerate(program.eqns):
        for variable in equation.outvars:
            shape: Any = variable.aval
            if hasattr(shape, "dtype") and shape.size % n_rows == 0:
                alive[variable] = shape.size * shape.dtype.itemsize
        inner = (peak_bytes(each, n_rows) for each in jaxprs_in_params(equation.params))
        peak = max(peak, sum(alive.values()) + max(inner, default=0))
        alive = {v: size for v, size in alive.items() if last_uses.get(v, k) > k}
    return peak
