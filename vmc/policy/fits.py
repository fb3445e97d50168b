"""The defaults of a fit to amplitudes."""

from typing import TypeVar

from vmc.config.fields import Table
from vmc.config.schema import Optimizer
from vmc.kinds.optimizers import OptimizerKind
from vmc.policy import optimizers
from vmc.policy.base import ramp
from vmc.systems.base import System

T = TypeVar("T", bound=Table)

ROWS_OF_A_RUN = 2**14
"""Drawn from another run: several for each parameter of a usual model."""
BATCH_SIZE = 512
"""Beyond this, SR's solve takes most of a step."""


def with_a_posterior(given: T) -> T:
    """Fill in a short warm-up, and a prior as wide as usual weights are large."""
    return given.filled(posterior_warm_up=200, prior_scale=1.0)


def optimizer(
    given: Optimizer, system: System, penalty: float, dropout: float, is_exact: bool
) -> tuple[Optimizer, OptimizerKind]:
    """SR is Gauss-Newton for a fit of log psi, whose whole step has the learning rate 1/2.

    S knows neither the penalty's curvature nor that of dropout, so the shift must cover them.
    """
    table, least = given.filled(kind="adam" if dropout else "sr"), penalty + dropout
    if table.kind == "sr":
        shift = ramp("exponential", 1e-2 + least, 1e-6 + least)
        table = table.filled(momentum=0.0, max_step=0.5, diag_shift=shift)
        # Exact data have no noise to average, and their heavy rows come up once in an epoch.
        table = table.filled(learning_rate=0.35 if is_exact else None)
    return optimizers.completed(table, system, energy_scale=0.3)
