"""From an `[optimizer]` table to its defaults and its parts."""

from collections.abc import Mapping
from typing import Any

import optax

from vmc.algorithms import schedules
from vmc.config import schema
from vmc.errors import InputError
from vmc.preconditioners.base import Identity, Preconditioner
from vmc.preconditioners.kfac import DECAY, KFAC, REFINEMENTS
from vmc.preconditioners.qgt import Method
from vmc.preconditioners.sr import SR


def ramp(kind: schema.Shape, start: float, end: float) -> schema.Ramp:
    """Return a schedule with round numbers."""
    return schema.Ramp(kind=kind, start=float(f"{start:.3g}"), end=float(f"{end:.3g}"))


def with_defaults(given: schema.Optimizer, energy_scale: float) -> Any:
    """Return a table that lacks only the method of its solve."""
    table, unit = given.filled(kind="sr", clip=0.0), 1 / energy_scale
    if table.kind == "gauss_newton":
        shift = ramp("exponential", 2e-3 / unit, 1e-7 / unit)
        return table.filled(
            learning_rate=ramp("cosine", 0.5, 0.1), diag_shift=shift, decay=0.8, max_step=0.2
        )
    if table.kind == "adam":
        return table.filled(learning_rate=ramp("cosine", 1e-2, 1e-4))
    if table.kind == "sgd":
        return table.filled(learning_rate=ramp("cosine", 0.05 * unit, 0.005 * unit), momentum=0.0)
    if table.kind == "kfac":
        return table.filled(
            learning_rate=ramp("cosine", 0.12 * unit, 0.02 * unit),
            diag_shift=1e-3,
            momentum=0.0,
            max_step=0.3,
            decay=DECAY,
            refinements=REFINEMENTS,
            inversion_interval=1,
        )
    if table.learning_rate is not None:
        # A learning rate means what it means in NetKet.
        table = table.filled(momentum=0.0, max_step=0.0)
    table = table.filled(momentum=0.8, max_step=0.2)
    # Steps in imaginary time turn unstable from about twice this.
    rate = 0.1 * unit
    return table.filled(
        learning_rate=ramp("cosine", rate, rate / 6), diag_shift=ramp("exponential", 1e-2, 1e-4)
    )


def for_a_fit(given: schema.Optimizer, fit: Any) -> Any:
    """SR is Gauss-Newton for a fit of log psi, whose whole step has the learning rate 1/2.

    S knows neither the penalty's curvature nor that of dropout, so the shift must cover them.
    """
    for key in ("clip", "temperature", "member_weights"):
        if getattr(given, key):
            raise InputError(f"optimizer.{key} is for an energy, and this is a fit. Remove it.")
    table, least = given.filled(kind="adam" if fit.dropout else "sr"), fit.penalty + fit.dropout
    if table.kind == "sr":
        shift = ramp("exponential", 1e-2 + least, 1e-6 + least)
        table = table.filled(momentum=0.0, max_step=0.5, diag_shift=shift)
        # Exact data have no noise to average, and their heavy rows come up once in an epoch.
        table = table.filled(learning_rate=0.35 if fit.data == "exact" else None)
    return with_defaults(table, energy_scale=0.3)


def preconditioner(table: Any) -> Preconditioner:
    """Return the preconditioner of one state."""
    if table.kind == "gauss_newton":
        raise InputError("optimizer.kind: gauss_newton is for steady states. Use sr.")
    if table.kind == "kfac":
        return KFAC(
            table.decay,
            table.momentum,
            table.max_step or None,
            table.inversion_interval,
            table.refinements,
        )
    if table.kind != "sr":
        return Identity()
    limits = table.model_dump(include={"tolerance", "max_iterations"}, exclude_none=True)
    return SR(Method(table.qgt, table.solver, **limits), table.momentum, table.max_step or None)


def build_optimizer(table: Any) -> optax.GradientTransformation:
    """Return what optax does to a direction, before the learning rate."""
    if table.kind == "adam":
        return optax.scale_by_adam()
    return (
        optax.trace(table.momentum) if table.kind == "sgd" and table.momentum else optax.identity()
    )


def build_schedules(table: schema.Optimizer) -> Mapping[str, schedules.Schedule]:
    """Return the schedules of an `[optimizer]` table, by key."""

    def schedule(value: Any) -> schedules.Schedule:
        if isinstance(value, schema.Ramp):
            return schedules.ramp(value.kind, value.start, value.end, value.steps, value.share)
        if isinstance(value, schema.InverseTime):
            return schedules.inverse_time(value.start, value.delay)
        return schedules.constant(value)

    values = {key: getattr(table, key) for key in ("learning_rate", "diag_shift", "diag_scale")}
    values["temperature"] = table.temperature or None
    return {key: schedule(value) for key, value in values.items() if value is not None}
