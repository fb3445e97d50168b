"""What a model costs for each configuration, and the chunks that follow from that."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.backend import backends
from jax.extend.core import Jaxpr, subjaxprs

from vmc.parallel import devices
from vmc.parallel.communicator import PyTree
from vmc.wavefunction.fast_paths import Variables

# Enough that what is computed from the parameters alone hardly counts.
_ROWS_FOR_A_PEAK = 4096
_SMALLEST_CHUNK, _LARGEST_CHUNK_ON_A_CPU, _LARGEST_CHUNK_ON_A_GPU = 2**4, 2**16, 2**20


class Footprint(NamedTuple):
    """What the model needs for one configuration.

    On a CPU, the bytes are the sum of all intermediates, since each passes through the cache. On a
    GPU, they are the most that the compiled program holds at once.
    """

    flops: float
    activation_bytes: float
    gradient_bytes: float
    """The same while the model is differentiated."""
    n_operations: int = 0
    """In the model's traced program. Compiling takes memory in proportion."""

    @property
    def default_chunk_size(self) -> int:
        """A power of two: small enough for a CPU's cache, or as large as a GPU holds."""
        return _fitting(self.activation_bytes)

    @property
    def most_gradients(self) -> int | None:
        """How many configurations a GPU can differentiate at once. A CPU has no such limit."""
        return _fitting(self.gradient_bytes) if devices.planned().is_gpu else None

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


def compiled_peaks(
    log_psi: Callable[[Variables, Array], Array], variables: Variables, one: jax.ShapeDtypeStruct
) -> tuple[float, float]:
    """Return the peak bytes for each configuration like `one`: of log psi, and of its gradient.

    They are compiled for the host, so that all ranks and a login node find the same.
    """
    host = backends().get("cpu", jax.local_devices()[0].client).local_devices()[0]
    x = jax.ShapeDtypeStruct((_ROWS_FOR_A_PEAK, *one.shape), one.dtype)

    def gradient(variables: Variables, x: Array) -> PyTree:
        value, transpose = jax.vjp(
            lambda params: log_psi(variables | {"params": params}, x), variables["params"]
        )
        return transpose(value)

    def peak(function: Callable[[Variables, Array], PyTree]) -> float:
        on_host = jax.jit(function, in_shardings=jax.sharding.SingleDeviceSharding(host))
        # The program never runs, and its buffers do not depend on its machine code.
        quickly: Any = {"xla_backend_optimization_level": 0}
        analysis: Any = on_host.lower(variables, x).compile(quickly).memory_analysis()
        return (analysis.temp_size_in_bytes + x.size * x.dtype.itemsize) / _ROWS_FOR_A_PEAK

    # NetKet, once imported, ties every program to the rank's own device.
    with jax.set_mesh(None):
        return peak(log_psi), peak(gradient)
