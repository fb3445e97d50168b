"""What an objective hands to a preconditioner."""

from collections.abc import Mapping
from typing import NamedTuple

from jax import Array

from vmc.wavefunction.psi import Params

Controls = Mapping[str, float | Array]
"""This step's value of each schedule, by its name in the config."""


class Force(NamedTuple):
    """The gradient of a loss over all ranks."""

    gradient: Params
    """For a complex parameter: d/d(real part) + i d/d(imaginary part), as in NetKet."""
    residual: Array | None = None
    """This rank's centred values e, shaped like the weights, if the gradient is 2 Re <O* e>."""
    metrics: dict[str, Array] | None = None
    """What the objective has found on the way, the same on all ranks."""
