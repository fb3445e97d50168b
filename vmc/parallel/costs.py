"""The cost model: what a computation takes, and how fast each device does that."""

from typing import NamedTuple

from vmc.parallel.devices import Device

SPEED_OF_FLOAT16 = 10
"""On an H100, products of matrices in float16 are so many times as fast as in float64."""


class Work(NamedTuple):
    """Counts of the kinds of operation that take their own time."""

    steps: float = 0.0
    """The host's part in a step."""
    ratios: float = 0.0
    """What goes with a ratio of amplitudes beside the model: a move, or a matrix element."""
    model_flops: float = 0.0
    """The flops of a model that has no kernel."""
    dense_flops: float = 0.0
    """Such a model's flops, if nearly all are in wide dense layers."""
    derivative_flops: float = 0.0
    """Such a model's flops, where each configuration's derivatives are kept."""
    hidden_units: float = 0.0
    """The units of an RBM that a move updates."""
    window_products: float = 0.0
    activations: float = 0.0
    """The products and activations of a convolution's cells near a move."""
    fused_flops: float = 0.0
    """The flops of a network that runs in one kernel on a card."""
    library_flops: float = 0.0
    """The flops of a network that goes through cuDNN or cuBLAS."""
    tableaus: float = 0.0
    tableau_products: float = 0.0
    """The terms and products of a pair product, for all that a sample takes."""
    matrix_flops: float = 0.0
    """The flops in products of large matrices, in float64."""
    n_bytes: float = 0.0
    n_messages: float = 0.0
    """The bytes that a rank receives, and the messages that it waits for one after another."""

    def plus(self, *others: "Work") -> "Work":
        """Return the sum."""
        return Work(*map(sum, zip(self, *others, strict=True)))

    def times(self, factor: float) -> "Work":
        """Return a multiple."""
        return Work(*(factor * count for count in self))


# The seconds of each operation on one core. Its messages are those of InfiniBand.
_CORE = Work(
    ratios=1.5e-7,
    model_flops=1.5e-10,
    dense_flops=4.5e-11,
    derivative_flops=4e-10,
    hidden_units=4e-10,
    window_products=7e-11,
    activations=1e-9,
    tableaus=2.8e-6,
    tableau_products=1e-10,
    matrix_flops=2.5e-11,
    n_bytes=1e-10,
    n_messages=2e-6,
)
# Measured there, an RBM's step is 500 times as fast as on a core. A pair product's is predicted.
_H100 = _CORE.times(1 / 500)._replace(
    steps=0.002,
    fused_flops=1 / 1.5e14,
    library_flops=1 / 1e13,
    tableaus=4e-8,
    tableau_products=8.5e-13,
    # Two thirds of its peak.
    matrix_flops=1 / 4e13,
    n_bytes=_CORE.n_bytes,
    # Each message also waits for the card to fall idle.
    n_messages=2e-5,
)


def seconds(work: Work, device: Device) -> float:
    """Estimate the time of some work on one core, or on one card."""
    rates = _H100 if device.is_gpu else _CORE
    return sum(count * rate for count, rate in zip(work, rates, strict=True))
